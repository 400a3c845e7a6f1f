// Turns a call's arrays into jobs, and has the back ends check and run them.
#include "call.h"

#include <stdio.h>

enum {
    // Costs count elements read. Less work than this is over before another thread could take the
    // GIL, and taking it back can cost milliseconds.
    LONG_WORK = 1 << 15,
    // Between pieces of this size, the call looks for Ctrl-C.
    PIECE_OF_WORK = 1 << 26,
    COST_OF_ROW = 64,
    COST_OF_TOKEN = 16, // drawn, listed or edited
};

// ---- Layout ------------------------------------------------------------------------------------

static int64_t row_stride(const Array *array, int axis) {
    return axis < array->row_axes && array->shape.length[axis] > 1 ? array->stride[axis] : 0;
}

static bool axes_merge(const Call *call, int outer, int inner) {
    for (Ids left = call->has_array; left;) {
        const Array *array = &call->arrays[pop_id(&left)];
        if ((uint64_t)row_stride(array, outer) !=
            (uint64_t)row_stride(array, inner) * (uint64_t)call->rows.length[inner])
            return false;
    }
    return true;
}

static void merge_axes(const Call *call, Axes *axes) {
    const Shape *rows = &call->rows;
    // A draft's two axes have meanings, and a map needs its axis even for one row.
    const bool as_they_are = call->entry == VERIFY_DRAFT || rows->rank == 1;
    axes->count = 0;
    if (as_they_are || !is_empty(rows)) {
        for (int axis = 0; axis < rows->rank; axis++) {
            if (!as_they_are && rows->length[axis] == 1) continue;
            if (as_they_are || axes->count == 0 ||
                !axes_merge(call, axes->source[axes->count - 1], axis))
                axes->length[axes->count++] = 1;
            axes->length[axes->count - 1] *= rows->length[axis];
            axes->source[axes->count - 1] = axis;
        }
    }
    if (axes->count > 0) return;
    axes->count = 1;
    axes->length[0] = is_empty(rows) ? 0 : 1;
    axes->source[0] = MAX_RANK; // no array moves along it
}

static void fill_operand(Call *call, int id, int64_t job_number) {
    const Array *array = &call->arrays[id];
    const Axes *axes = &call->axes;
    Operand *operand = &call->job.operands[id];
    operand->place = array_on_gpu(array) || array->pinned ? PLACE_DEVICE : PLACE_HOST;
    operand->dtype = (uint8_t)array->dtype;
    operand->data = array->data;
    for (int axis = axes->outer - 1; axis >= 0; axis--) {
        operand->data += job_number % axes->length[axis] * row_stride(array, axes->source[axis]);
        job_number /= axes->length[axis];
    }
    for (int axis = axes->outer; axis < axes->count; axis++)
        operand->stride[axis - axes->outer] = row_stride(array, axes->source[axis]);
    const int vector_axis = array->row_axes;
    operand->length =
        vector_axis < array->shape.rank ? (int32_t)array->shape.length[vector_axis] : 1;
    operand->step = operand->length > 1 ? array->stride[vector_axis] : dtypes[array->dtype].bytes;
}

static void fill_job(Call *call, int64_t job_number) {
    const Ids unused = call->top_n ? 0 : ID_BIT(OUT_TOP_IDS) | ID_BIT(OUT_TOP_LOGPROBS);
    for (Ids left = call->has_array & ~unused; left;) fill_operand(call, pop_id(&left), job_number);
    call->job.first_lane = job_number * call->axes.rows_per_job;
}

void plan_jobs(Call *call) {
    Axes *axes = &call->axes;
    merge_axes(call, axes);
    axes->outer = axes->count > JOB_AXES ? axes->count - JOB_AXES : 0;
    axes->jobs = axes->rows_per_job = 1;
    for (int axis = 0; axis < axes->outer; axis++) axes->jobs *= axes->length[axis];
    for (int axis = axes->outer; axis < axes->count; axis++)
        axes->rows_per_job *= call->job.shape[axis - axes->outer] = axes->length[axis];
    call->job.axes = axes->count - axes->outer;
    fill_job(call, 0);
}

// ---- Faults ------------------------------------------------------------------------------------

typedef struct {
    char text[96];
} RowName;

static RowName name_row(const Call *call, int64_t row) {
    RowName name;
    if (call->entry == VERIFY_DRAFT)
        (void)snprintf(name.text, sizeof name.text, "row %lld (request %lld, position %lld)",
                       (long long)row, (long long)(row / call->rows.length[1]),
                       (long long)(row % call->rows.length[1]));
    else
        (void)snprintf(name.text, sizeof name.text, "row %lld", (long long)row);
    return name;
}

static bool report_range(const Call *call, const RangeError *error) {
    const int id = error->operand;
    PyObject *value = id < FIRST_INTEGER_ARG ? PyFloat_FromDouble(error->value.real)
                                             : PyLong_FromLongLong(error->value.integer);
    if (!value) return false;
    char position[40] = "";
    char row[48] = "";
    if (error->position >= 0)
        (void)snprintf(position, sizeof position, " at position %lld", (long long)error->position);
    if (error->row >= 0 && call->arrays[id].row_axes > 0) {
        const bool by_request = call->entry == VERIFY_DRAFT;
        const int64_t number = call->job.first_lane + error->row;
        (void)snprintf(row, sizeof row, " for %s %lld", by_request ? "request" : "row",
                       (long long)(by_request ? number / call->rows.length[1] : number));
    }
    PyErr_Format(PyExc_ValueError, "%s must be %s, got %R%s%s",
                 has_array(call, id) ? call->arrays[id].name : call->parameters[id]->name,
                 error->accepted, value, position, row);
    Py_DECREF(value);
    return false;
}

bool check_ranges(Call *call) {
    for (int64_t number = 0; number < call->axes.jobs; number++) {
        if (number > 0) fill_job(call, number);
        RangeError error;
        if (!sampler_check_ranges(&call->job, &error)) return report_range(call, &error);
    }
    return true;
}

bool report_bad_row(const Call *call, BadRow bad) {
    if (bad.cause == CAUSE_NONE || is_given(call, ARG_INVALID_TOKEN)) return true;
    if (bad.cause == CAUSE_TOO_FINE)
        return value_error(
            "%s is rounded from %s to float32, which cannot tell its values apart well enough so "
            "%s 0; %s maximum first",
            name_row(call, bad.row).text, dtypes[call->arrays[ARG_LOGITS].dtype].name,
            call->job.from_logits ? "far from" : "near",
            call->job.from_logits ? "subtract each row's" : "divide each row by its");
    const char *causes[] = {
        [CAUSE_NOT_FINITE] =
            call->job.from_logits ? "holds NaN or +inf" : "holds NaN, +inf or a negative weight",
        [CAUSE_NOTHING_TO_KEEP] = call->job.from_logits
                                      ? "has nothing to keep: every token is -inf or banned"
                                      : "has nothing to keep: every weight is 0",
        [CAUSE_DRAFT_PROBS] = "has draft_probs that are NaN, infinite or negative",
        [CAUSE_OUT_OF_RANGE] = "has a setting or id out of range",
    };
    return value_error("%s %s; pass invalid_token to get that token for such rows",
                       name_row(call, bad.row).text, causes[bad.cause]);
}

// ---- Running -----------------------------------------------------------------------------------

static void keep_first(const Job *job, BadRow found, BadRow *first_bad) {
    if (first_bad->cause == CAUSE_NONE && found.cause != CAUSE_NONE)
        *first_bad = (BadRow){job->first_lane + found.row, found.cause};
}

// Of one row, or of all the positions of one request.
static int64_t unit_cost(const Call *call, const Job *job) {
    const Operand *operands = job->operands;
    const int64_t tokens = (int64_t)operands[OUT_TOKENS].length + call->top_n +
                           operands[ARG_HISTORY].length + operands[ARG_BIAS_IDS].length +
                           operands[ARG_ALLOWED_IDS].length;
    const int64_t cost = COST_OF_ROW + sampler_elements_per_row(job) + tokens * COST_OF_TOKEN;
    if (call->entry != VERIFY_DRAFT || cost > PIECE_OF_WORK) return cost;
    return cost * call->rows.length[1];
}

static bool run_in_pieces(const Call *call, const Job *job, BadRow *first_bad) {
    const int64_t units = call->entry == VERIFY_DRAFT ? job->shape[0] : call->axes.rows_per_job;
    const int64_t cost = unit_cost(call, job);
    const bool is_long = cost >= LONG_WORK || units >= LONG_WORK || cost * units >= LONG_WORK;
    const int64_t piece = is_long ? PIECE_OF_WORK / cost + sampler_cpu_threads() : units;
    for (int64_t begin = 0; begin < units; begin += piece) {
        if ((begin > 0 || job->first_draw > 0) && PyErr_CheckSignals() != 0) return false;
        BadRow found = {.cause = CAUSE_NONE};
        PyThreadState *thread = is_long ? PyEval_SaveThread() : NULL;
        const sampler_status status =
            sampler_cpu_run(job, begin, units - begin < piece ? units : begin + piece, &found);
        if (thread) PyEval_RestoreThread(thread);
        if (status != SAMPLER_OK) {
            PyErr_Format(PyExc_MemoryError, "no working memory for rows of %lld entries",
                         (long long)call->row_length);
            return false;
        }
        keep_first(job, found, first_bad);
    }
    return true;
}

// One row's draws can take many seconds, so they too come in pieces, each of which filters the row
// again. Only the last writes the dense result, which may lie over the row.
static bool run_on_cpu(Call *call, BadRow *first_bad) {
    enum { DRAWS_PER_PIECE = PIECE_OF_WORK / COST_OF_TOKEN };
    Job *job = &call->job;
    Operand *tokens = &job->operands[OUT_TOKENS];
    const uint8_t dense_place = job->operands[OUT_DENSE].place;
    job->operands[OUT_DENSE].place = PLACE_NONE;
    int32_t left = tokens->length;
    for (job->first_draw = 0; left > DRAWS_PER_PIECE; left -= DRAWS_PER_PIECE) {
        tokens->length = DRAWS_PER_PIECE;
        if (!run_in_pieces(call, job, first_bad)) return false;
        tokens->data += tokens->step * DRAWS_PER_PIECE;
        job->first_draw += DRAWS_PER_PIECE;
    }
    tokens->length = left;
    job->operands[OUT_DENSE].place = dense_place;
    return run_in_pieces(call, job, first_bad);
}

static bool run_on_gpu(Call *call, BadRow *first_bad) {
    const bool waits = !array_on_gpu(&call->arrays[ARG_LOGITS]);
    GpuOutcome outcome;
    PyThreadState *thread = waits ? PyEval_SaveThread() : NULL;
    const sampler_status status = sampler_gpu_run(&call->job, call->queue, &outcome);
    if (thread) PyEval_RestoreThread(thread);
    if (!gpu_succeeded(status)) return false;
    keep_first(&call->job, outcome.first_bad, first_bad);
    return true;
}

bool run_jobs(Call *call, BadRow *first_bad) {
    for (int64_t number = 0; number < call->axes.jobs; number++) {
        if (call->axes.jobs > 1) fill_job(call, number);
        if (number > 0 && PyErr_CheckSignals() != 0) return false;
        if (!(call->on_gpu ? run_on_gpu(call, first_bad) : run_on_cpu(call, first_bad)))
            return false;
    }
    return true;
}

#include "plan.h"

// Every operand of a function must fit in a job at once, as arrays over a draft's two axes. If
// this fails, give Job more words, and wider numbers for them.
#define IN_STEP(id, name, functions, ...)                                                          \
    +!!((functions) & IN(STEP)) // NOLINT(bugprone-macro-parentheses)
_Static_assert(FIRST_SCALAR_WORD + (OPERAND_HEAD_WORDS + 2) *
                                       (1 REAL_OPERANDS(IN_STEP) INTEGER_OPERANDS(IN_STEP)
                                            VECTOR_OPERANDS(IN_STEP) RESULTS(IN_STEP)) <=
                   JOB_WORDS,
               "step, which has the most operands, and its tokens");

// Those that fill_job adds itself: a seed and a history's length.
enum { IMPLIED_SCALARS = 2 };

static int64_t row_stride(const Argument *array, int axis) {
    return axis < array->row_axes ? array->axes[axis].stride : 0;
}

static bool axes_merge(const Call *call, int outer, int inner) {
    for (int place = 0; place < call->set_count; place++) {
        const Argument *array = set_argument(call, place);
        if (array->is_array &&
            (uint64_t)row_stride(array, outer) !=
                (uint64_t)row_stride(array, inner) * (uint64_t)call->rows.length[inner])
            return false;
    }
    return true;
}

static void merge_axes(const Call *call, Plan *plan) {
    const Shape *rows = &call->rows;
    // A draft's two axes have meanings, and a map needs its axis even for one row.
    const bool as_they_are = is_verifier(call->function) || rows->ndim == 1;
    const bool has_rows = !call->arguments[ARG_LOGITS].is_empty;
    plan->count = 0;
    for (int axis = 0; axis < rows->ndim && (as_they_are || has_rows); axis++) {
        if (!as_they_are && rows->length[axis] == 1) continue;
        if (as_they_are || plan->count == 0 ||
            !axes_merge(call, plan->source[plan->count - 1], axis))
            plan->length[plan->count++] = 1;
        plan->length[plan->count - 1] *= rows->length[axis];
        plan->source[plan->count - 1] = axis;
    }
    if (plan->count > 0) return;
    plan->count = 1;
    plan->length[0] = has_rows;
    plan->source[0] = SAMPLER_MAX_NDIM; // no array moves along it
}

static bool fits_in_job(const Call *call, int axes) {
    return FIRST_SCALAR_WORD + IMPLIED_SCALARS * SCALAR_WORDS +
               call->set_count * (OPERAND_HEAD_WORDS + axes) <=
           JOB_WORDS;
}

void plan_jobs(const Call *call, Plan *plan) {
    merge_axes(call, plan);
    int axes = smaller(plan->count, JOB_AXES);
    while (axes > 2 && !fits_in_job(call, axes)) axes--;
    plan->outer = plan->count - axes;
    plan->jobs = plan->rows_per_job = 1;
    for (int axis = 0; axis < plan->count; axis++)
        *(axis < plan->outer ? &plan->jobs : &plan->rows_per_job) *= plan->length[axis];
}

int elements_per_row(const Call *call) {
    if (call->function == FUNCTION_SHARD_SCORES) return 1;
    const bool is_dense = call->is_set[ARG_DRAFT_PROBS] || call->is_set[OUT_DENSE] ||
                          option(call, OPTION_EMIT_DIST) || option(call, OPTION_RAW) ||
                          !((DRAWING | IN(LOGPROBS) | SAVING_SHARDS) >> call->function & 1);
    if (!call->is_set[ARG_ALLOWED_IDS] || is_dense) return call->row_length;
    return (int)last_length(&call->arguments[ARG_ALLOWED_IDS]);
}

static void add_scalar(Job *job, int id, Number number) {
    job->word_of[id] = (uint8_t)job->first_array_word;
    *scalar_at(job, job->first_array_word) = (Scalar){number, id};
    job->first_array_word += SCALAR_WORDS;
}

static void add_array(Job *job, const Plan *plan, const Argument *array, int64_t job_number) {
    Operand *operand = array_at(job, job->first_data_word);
    job->word_of[id_of(array)] = (uint8_t)job->first_data_word;
    job->first_data_word += OPERAND_HEAD_WORDS + job->axes;
    operand->id = (uint8_t)id_of(array);
    operand->dtype = (uint8_t)array->dtype;
    operand->by_slot = array->by_slot;
    operand->place = array->is_in_place ? PLACE_DEVICE : PLACE_HOST;
    operand->data = array->is_in_place ? array->gpu_address : array->data;
    for (int axis = plan->outer - 1; axis >= 0; axis--) {
        operand->data += job_number % plan->length[axis] * row_stride(array, plan->source[axis]);
        job_number /= plan->length[axis];
    }
    for (int axis = 0; axis < job->axes; axis++)
        operand->stride[axis] = row_stride(array, plan->source[plan->outer + axis]);
    const Axis vector = array->row_axes < array->ndim ? array->axes[array->row_axes] : (Axis){1, 0};
    operand->length = (int32_t)vector.length;
    operand->step = vector.length > 1 ? vector.stride : element_bytes(array->dtype);
}

void fill_job(const Call *call, const Plan *plan, int64_t number, uint64_t seed, Job *job) {
    memset(job->word_of, 0, sizeof job->word_of);
    memset(job->words, 0, FIRST_SCALAR_WORD * sizeof *job->words);
    job->first_bad_row = NULL;
    job->first_draw = 0;
    job->function = (uint8_t)call->function;
    job->order = (uint8_t)option(call, OPTION_ORDER);
    job->keep_ties = option(call, OPTION_KEEP_TIES);
    job->from_logits = option(call, OPTION_FROM_LOGITS);
    job->seed_per_row = has_array(call, ARG_SEED) && call->arguments[ARG_SEED].ndim > 0;
    job->races = draws_tokens(call) && !call->is_set[ARG_UNIFORM] &&
                 !call->is_set[OPTION_NUM_SAMPLES] && !call->is_set[ARG_DRAFT_PROBS];
    job->takes_fingerprint = takes_fingerprint(call);
    job->raw = option(call, OPTION_RAW);
    job->row_length = call->row_length;
    job->elements_per_row = elements_per_row(call);
    job->first_row = option(call, OPTION_FIRST_ROW) + number * plan->rows_per_job;
    job->logit_rows = call->arguments[ARG_LOGITS].axes[0].length;
    job->slot_count = call->slot_count;
    job->axes = (uint8_t)(plan->count - plan->outer);
    for (int axis = 0; axis < job->axes; axis++)
        job->shape[axis] = plan->length[plan->outer + axis];

    job->first_array_word = FIRST_SCALAR_WORD;
    if (!call->is_set[ARG_SEED] && uses_seed(call))
        add_scalar(job, ARG_SEED, (Number){.integer = (int64_t)seed});
    if (call->is_set[ARG_HISTORY] && !call->is_set[ARG_HISTORY_LENGTH])
        add_scalar(job, ARG_HISTORY_LENGTH,
                   (Number){.integer = last_length(&call->arguments[ARG_HISTORY])});
    for (int place = 0; place < call->set_count; place++) {
        const Argument *argument = set_argument(call, place);
        if (!argument->is_array && id_of(argument) < OPERAND_COUNT)
            add_scalar(job, id_of(argument), argument->scalar);
    }
    job->first_data_word = job->first_array_word;
    for (int place = 0; place < call->set_count; place++) {
        const Argument *argument = set_argument(call, place);
        const bool is_unused =
            argument->parameter->length == LENGTH_TOP_N && option(call, OPTION_TOP_N) == 0;
        if (argument->is_array && !is_unused) add_array(job, plan, argument, number);
    }
}

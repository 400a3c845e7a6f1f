// Checks a call and has a back end run it. Nothing is written until every check has passed.
#include "edits.h"
#include "placement.h"
#include "plan.h"
#include "ranges.h"
#include "results.h"
#include "seeds.h"
#include "shapes.h"

#include "../cpu/cpu.h"
#include "../cpu/float_mode.h"
#include "../gpu.h"

#include <stdio.h>

enum {
    // Costs count elements read. This many take a few microseconds,
    SLOW_WORK = 1 << 15,
    // and this many some hundredths of a second.
    PIECE_OF_WORK = 1 << 26,
    COST_OF_ROW = 64,
    COST_OF_TOKEN = 16, // drawn, listed or edited
    DRAWS_PER_PIECE = PIECE_OF_WORK / COST_OF_TOKEN,
};

// ---- Checks ------------------------------------------------------------------------------------

static sampler_status check_presence(const Call *call) {
    for (const Parameter *const *each = signature_of(call)->in_order;
         (*each)->shown.traits & SAMPLER_REQUIRED; each++)
        if (!call->is_set[(*each)->id])
            return wrong_type("%s() needs the argument '%s', which is missing or None",
                              signature_of(call)->name, (*each)->shown.name);
    if (call->is_set[ARG_BIAS_IDS] && !call->is_set[ARG_BIAS])
        return wrong_value("bias_ids needs bias, the values for those ids");
    if (call->is_set[ARG_UNIFORM] && option(call, OPTION_NUM_SAMPLES) > 1)
        return wrong_value("uniform gives one draw a row, so num_samples must be None or 1 with "
                           "it, got %lld; use a seed for more",
                           (long long)option(call, OPTION_NUM_SAMPLES));
    return SAMPLER_OK;
}

// Out of line, as are the next two, so that no arithmetic moves across the change of float mode.
__attribute__((noinline)) static sampler_status prepare(Call *call) {
    TRY(call_failure(call));
    if (call->is_prepared) return SAMPLER_OK;
    TRY(check_presence(call));
    TRY(find_rows(call));
    TRY(place_call(call));
    if (call->is_set[ARG_BIAS]) TRY(fit_shape(call, &call->arguments[ARG_BIAS]));
    for (int place = 0; place < call->set_count; place++) {
        Argument *array = set_argument(call, place);
        if (!array->is_array || is_result(array)) continue;
        TRY(place_array(call, array));
        if (id_of(array) != ARG_LOGITS && id_of(array) != ARG_BIAS) TRY(fit_shape(call, array));
    }
    TRY(check_edits(call));
    if (call->is_captured) TRY(check_capture(call));
    call->is_prepared = true;
    return SAMPLER_OK;
}

// Leaves the call's last job filled.
static sampler_status check(Call *call, Plan *plan, uint64_t seed) {
    TRY(prepare(call));
    TRY(check_results(call));
    plan_jobs(call, plan);
    for (int64_t number = 0; number < plan->jobs; number++) {
        fill_job(call, plan, number, seed, &call->job);
        TRY(check_ranges(call, &call->job));
    }
    return SAMPLER_OK;
}

// ---- Running -----------------------------------------------------------------------------------

// Of one row, or of all the positions of one request.
static int64_t unit_cost(const Call *call) {
    const int64_t draws = option(call, OPTION_NUM_SAMPLES);
    int64_t tokens =
        (draws < DRAWS_PER_PIECE ? draws : DRAWS_PER_PIECE) + option(call, OPTION_TOP_N);
    for (int id = FIRST_VECTOR_ARG; id < FIRST_OUT; id++)
        if (!has_range(id, RANGE_ANY) && call->is_set[id])
            tokens += last_length(&call->arguments[id]);
    const int64_t cost = COST_OF_ROW + elements_per_row(call) + tokens * COST_OF_TOKEN;
    if (!is_verifier(call->function) || cost > PIECE_OF_WORK) return cost;
    return cost * call->rows.length[1];
}

bool sampler_is_slow(const sampler_call *call) {
    if (!call || !call->is_prepared) return false;
    if (call->device != SAMPLER_CPU) return !is_on_gpu(&call->arguments[ARG_LOGITS]);
    double work = (double)unit_cost(call);
    for (int axis = 0; axis < (is_verifier(call->function) ? 1 : call->rows.ndim); axis++)
        work *= (double)call->rows.length[axis];
    return work >= SLOW_WORK;
}

typedef struct {
    Call *call;
    bool has_started;
    BadRow first_bad;
} Progress;

static sampler_status start_piece(Progress *progress) {
    const Call *call = progress->call;
    if (progress->has_started && call->should_stop && call->should_stop(call->stop_context))
        return fail(SAMPLER_INTERRUPTED, "the call was interrupted");
    progress->has_started = true;
    return SAMPLER_OK;
}

static void note_bad_row(Progress *progress, BadRow found) {
    if (progress->first_bad.cause == CAUSE_NONE)
        progress->first_bad = (BadRow){progress->call->job.first_row + found.row, found.cause};
}

static sampler_status run_rows_in_pieces(Progress *progress) {
    Job *job = &progress->call->job;
    const int64_t units = is_verifier(job->function) ? job->shape[0] : job_rows(job);
    const int64_t piece =
        units > 1 ? PIECE_OF_WORK / unit_cost(progress->call) + sampler_threads() : 1;
    for (int64_t begin = 0; begin < units; begin += piece) {
        BadRow found;
        TRY(start_piece(progress));
        TRY(cpu_run(job, begin, units - begin < piece ? units : begin + piece, &found));
        note_bad_row(progress, found);
    }
    return SAMPLER_OK;
}

// One row's draws can take many seconds, so they too come in pieces, each of which filters the row
// again. Only the last writes the dense result, which may lie over the row.
static sampler_status run_on_cpu(Progress *progress) {
    Job *job = &progress->call->job;
    Operand *tokens = job_array(job, OUT_TOKENS);
    const uint8_t dense_word = job->word_of[OUT_DENSE];
    job->word_of[OUT_DENSE] = 0;
    for (int32_t left = tokens->length; left > DRAWS_PER_PIECE; tokens->length = left) {
        tokens->length = DRAWS_PER_PIECE;
        TRY(run_rows_in_pieces(progress));
        tokens->data += tokens->step * DRAWS_PER_PIECE;
        job->first_draw += DRAWS_PER_PIECE;
        left -= DRAWS_PER_PIECE;
    }
    job->word_of[OUT_DENSE] = dense_word;
    return run_rows_in_pieces(progress);
}

static sampler_status run_on_gpu(Progress *progress) {
    Call *call = progress->call;
    BadRow found = {.cause = CAUSE_NONE};
    TRY(start_piece(progress));
    TRY(gpu_run(&call->job, (sampler_queue){call->device, call->stream}, &found));
    note_bad_row(progress, found);
    return SAMPLER_OK;
}

static sampler_status report_bad_row(const Call *call, BadRow bad) {
    if (bad.cause == CAUSE_NONE || call->is_set[ARG_INVALID_TOKEN]) return SAMPLER_OK;
    const bool from_logits = call->job.from_logits;
    char row[96];
    if (is_verifier(call->function))
        (void)snprintf(row, sizeof row, "row %lld (request %lld, %s %lld)", (long long)bad.row,
                       (long long)(bad.row / call->rows.length[1]),
                       call->function == FUNCTION_VERIFY_TREE ? "node" : "position",
                       (long long)(bad.row % call->rows.length[1]));
    else
        (void)snprintf(row, sizeof row, "row %lld", (long long)bad.row);
    if (bad.cause == CAUSE_TOO_FINE)
        return fail(SAMPLER_BAD_ROW,
                    "%s is rounded from %s to float32, which cannot tell its values apart well "
                    "enough so %s 0; %s maximum first",
                    row, sampler_dtype_name(call->arguments[ARG_LOGITS].dtype),
                    from_logits ? "far from" : "near",
                    from_logits ? "subtract each row's" : "divide each row by its");
    const char *causes[] = {
        [CAUSE_NOT_FINITE] =
            from_logits ? "holds NaN or +inf" : "holds NaN, +inf or a negative weight",
        [CAUSE_NOTHING_TO_KEEP] = from_logits ? "has nothing to keep: every token is -inf or banned"
                                              : "has nothing to keep: every weight is 0",
        [CAUSE_DRAFT_PROBS] = "has draft_probs that are NaN, infinite or negative",
        [CAUSE_OUT_OF_RANGE] = "has a setting or id out of range",
    };
    return fail(SAMPLER_BAD_ROW, "%s %s; pass invalid_token to get that token for such rows", row,
                causes[bad.cause]);
}

__attribute__((noinline)) static sampler_status check_only(Call *call) {
    Plan plan;
    return check(call, &plan, 0);
}

__attribute__((noinline)) static sampler_status check_and_run(Call *call) {
    Plan plan;
    uint64_t seed = 0;
    TRY(call_failure(call));
    if (!call->is_set[ARG_SEED] && uses_seed(call)) TRY(take_fresh_seed(&seed));
    const sampler_status checked = check(call, &plan, seed);
    call->is_prepared = false; // memory and captures may have changed by the next run
    TRY(checked);
    Progress progress = {call, false, {.cause = CAUSE_NONE}};
    for (int64_t number = 0; number < plan.jobs; number++) {
        if (plan.jobs > 1) fill_job(call, &plan, number, seed, &call->job);
        TRY(call->device == SAMPLER_CPU ? run_on_cpu(&progress) : run_on_gpu(&progress));
    }
    return report_bad_row(call, progress.first_bad);
}

// Under flush-to-zero, a tiny setting would pass for 0.
static sampler_status in_default_float_mode(sampler_status (*step)(Call *), Call *call) {
    const uint64_t mode = enter_default_float_mode();
    const sampler_status status = step(call);
    leave_default_float_mode(mode);
    return status;
}

sampler_status sampler_prepare(sampler_call *call) { return in_default_float_mode(prepare, call); }
sampler_status sampler_check(sampler_call *call) { return in_default_float_mode(check_only, call); }
sampler_status sampler_run(sampler_call *call) {
    return in_default_float_mode(check_and_run, call);
}

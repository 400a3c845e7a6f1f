// The public functions for one row, composed from a back end's primitives.
#ifndef SAMPLER_COMMON_FUNCTIONS_H
#define SAMPLER_COMMON_FUNCTIONS_H

#include "filters.h"
#include "softmax.h"
#include "verdict.h"

// Philox's `draw` for verify_draft, apart from any that the draft's own sampling used.
#define DRAW_ACCEPT 0x80000000U
#define DRAW_AGAIN 0x80000001U

// A good row's filtered distribution.
typedef struct {
    Measure weights;
    Priority cut;
    Normaliser sum;
} Kept;

INLINE Randomness row_randomness(const Job *job, const Task *task, uint32_t first_draw) {
    const bool verifies = job->function == FUNCTION_VERIFY_DRAFT;
    const int64_t subsequence =
        job->first_row + (verifies ? task->index.at[0] : task->index.number);
    const Randomness random = {task->settings[ARG_SEED].fraction,
                               task->settings[ARG_OFFSET].fraction +
                                   (uint64_t)(verifies ? task->index.at[1] : 0),
                               task->settings[ARG_UNIFORM].fraction,
                               job->seed_per_row ? 0 : (uint32_t)subsequence,
                               first_draw,
                               job_has(job, ARG_UNIFORM)};
    return random;
}

INLINE Randomness draw_randomness(const Job *job, const Task *task) {
    return row_randomness(job, task, job_has(job, ARG_DRAFT_PROBS) ? DRAW_AGAIN : job->first_draw);
}

INLINE float kept_output(const Output *output, Priority cut, float logit, int id) {
    return priority_of(logit, id) >= cut ? output_value(output, logit) : output->fill;
}

INLINE void write_score(const Row *row, const Task *task, float logprob, uint64_t rank, int kept,
                        float top_padding) {
    if (row_worker(row) == 0) {
        strip_set_float(task_strip(task, OUT_LOGPROB), 0,
                        task_token(task) == IGNORED_LABEL ? 0.0F : logprob);
        strip_set_integer(task_strip(task, OUT_RANK), 0, (int64_t)rank);
        strip_set_integer(task_strip(task, OUT_COUNT), 0, kept);
    }
    const Strip *top_ids = task_strip(task, OUT_TOP_IDS);
    for (int64_t i = kept + row_worker(row); i < top_ids->length; i += row_workers(row))
        write_top_padding(task, (int)i, top_padding);
}

INLINE void score_token(Row *row, const Task *task, const Kept *kept) {
    const float temperature = weighing_temperature(task->settings[ARG_TEMPERATURE].real);
    const Output output = output_logprobs(kept->weights, kept->sum, temperature);
    const int count = (int)row_total(row, measure_count(), kept->cut, false);
    const int token = task_token(task);
    float logprob = CANONICAL_NAN;
    uint64_t rank = 0;
    if (token >= 0) {
        const float logit = row_token(row, token).logit;
        logprob = kept_output(&output, kept->cut, logit, token);
        rank = row_total(row, measure_count(), priority_of(logit, token), false);
    }
    write_score(row, task, logprob, rank, count, -INFINITY);
    const int listed = smaller(count, task_strip(task, OUT_TOP_IDS)->length);
    if (listed > 0) row_write_top(row, &output, listed);
}

// Accepts the draft token, or else leaves in `kept` what its replacement is drawn from.
INLINE bool accept_draft(Row *row, const Job *job, const Task *task, Kept *kept) {
    const int token = task_token(task);
    const Output output = output_probs(kept->weights, kept->sum);
    const TokenValues values = row_token(row, token);
    const float p = kept_output(&output, kept->cut, values.logit, token);
    const Randomness random = row_randomness(job, task, DRAW_ACCEPT);
    if ((double)random_fraction(&random, 0) * 0x1p-64 * values.draft_prob < p) {
        if (row_worker(row) == 0)
            strip_set_integer(task_strip(task, OUT_TOKENS), 0, VERDICT_ACCEPTED + token);
        return true;
    }
    kept->weights.kind = MEASURE_RESIDUAL;
    kept->weights.reciprocal = output.factor;
    kept->sum.total = row_total(row, kept->weights, kept->cut, true);
    if (kept->sum.total == 0) {
        kept->weights.kind = MEASURE_LOGITS;
        kept->sum.total = row_total(row, kept->weights, kept->cut, true);
    }
    return false;
}

INLINE void draw_tokens(Row *row, const Job *job, const Task *task, Kept kept) {
    if (weighs_draft(task) && accept_draft(row, job, task, &kept)) return;
    const Randomness random = draw_randomness(job, task);
    row_draw(row, kept.weights, kept.cut, kept.sum.total, &random);
}

// Writes all but the dense result, and returns what that holds.
INLINE Output finish_good_row(Row *row, const Job *job, const Task *task, float max, Priority cut) {
    if (job->function == FUNCTION_MASK_LOGITS) return output_constant(OUTPUT_LOGITS, -INFINITY);
    const float temperature = task->settings[ARG_TEMPERATURE].real;
    const Output unused = output_constant(OUTPUT_FILL, 0.0F);

    Kept kept = {measure_weights(job, max, weighing_temperature(temperature)), cut, {0, 0.0F}};
    if (!job_has(job, OUT_DENSE) && job_has(job, OUT_TOKENS) && !weighs_draft(task)) {
        const Randomness random = draw_randomness(job, task);
        if (row_draw_early(row, kept.weights, cut, &random)) return unused;
    }
    kept.sum.total = row_total(row, kept.weights, cut, true);
    if (is_softmax(job))
        return softmax_output(job->function, kept.weights, kept.sum.total, max, temperature,
                              task->settings[ARG_SINK].real);
    if (job->function == FUNCTION_LOGPROBS) score_token(row, task, &kept);
    if (job_has(job, OUT_TOKENS)) draw_tokens(row, job, task, kept);
    return job_has(job, OUT_DENSE) ? output_probs(kept.weights, kept.sum) : unused;
}

INLINE Output finish_bad_row(Row *row, const Job *job, const Task *task, float max, Cause cause) {
    const Strip *tokens = task_strip(task, OUT_TOKENS);
    const bool verifies = job->function == FUNCTION_VERIFY_DRAFT;
    const int64_t token =
        verifies ? verdict_of_bad_row(cause) : task->settings[ARG_INVALID_TOKEN].integer;
    for (int64_t draw = row_worker(row); draw < tokens->length; draw += row_workers(row))
        strip_set_integer(tokens, (int)draw, token);
    if ((tokens->given || cause == CAUSE_TOO_FINE) && !verifies && row_worker(row) == 0)
        report_bad_row(job, task->index.number, cause);
    if (job->function == FUNCTION_LOGPROBS)
        write_score(row, task, CANONICAL_NAN, 0, 0, CANONICAL_NAN);
    float fill = CANONICAL_NAN;
    if (cause == CAUSE_NOTHING_TO_KEEP && job->function == FUNCTION_MASK_LOGITS) fill = -INFINITY;
    if (is_softmax(job)) fill = softmax_fill(job, max, task->settings[ARG_SINK].real);
    return output_constant(OUTPUT_FILL, fill);
}

INLINE Cause judge_row(Row *row, const Job *job, const Task *task, float max) {
    if (max == (job->from_logits ? -INFINITY : 0.0F)) return CAUSE_NOTHING_TO_KEEP;
    if (!(max <= FLT_MAX))
        return bits_of(max) == OUT_OF_RANGE_BITS ? CAUSE_OUT_OF_RANGE : CAUSE_NOT_FINITE;
    if (rounding_may_matter(job_array(job, ARG_LOGITS)->dtype, job->from_logits, max)) {
        const RoundingTest test =
            rounding_test(job->from_logits, max, task->settings[ARG_TEMPERATURE].real);
        if (!rounding_is_harmless(row_rounding(row, &test), &test)) return CAUSE_TOO_FINE;
    }
    return weighs_draft(task) && !row_draft_is_sound(row) ? CAUSE_DRAFT_PROBS : CAUSE_NONE;
}

// Unless the row's settings are `in_range`, its logits are never read.
INLINE void run_row(Row *row, const Job *job, const Task *task, bool in_range) {
    start_protocol(row_protocol(row), task);
    const float max = in_range ? row_max(row) : float_of(OUT_OF_RANGE_BITS);
    const Cause cause = judge_row(row, job, task, max);
    const Priority cut = cause == CAUSE_NONE ? kept_cut(row, job, task->settings, max) : KEEP_ALL;
    const Output output = cause == CAUSE_NONE ? finish_good_row(row, job, task, max, cut)
                                              : finish_bad_row(row, job, task, max, cause);
    if (job_has(job, OUT_DENSE)) row_write(row, &output, cut);
}

#endif

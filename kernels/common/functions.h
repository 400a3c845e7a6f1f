// The public functions for one row, composed from a back end's primitives.
#ifndef SAMPLER_COMMON_FUNCTIONS_H
#define SAMPLER_COMMON_FUNCTIONS_H

#include "chain.h"
#include "fingerprint.h"
#include "nucleus_race.h"
#include "scores.h"
#include "softmax.h"
#include "verdict.h"

// Philox's `draw` for verify_draft, apart from any that the draft's own sampling used.
#define DRAW_ACCEPT 0x80000000U
#define DRAW_AGAIN 0x80000001U
// And for XTC's coin.
#define DRAW_COIN 0x80000002U

// A good row's filtered distribution.
typedef struct {
    Measure weights;
    Priority cut;
    Normaliser sum;
} Kept;

INLINE uint64_t row_offset(Row *row, const Job *job, const Task *task, float max) {
    const Filters filters = active_filters(job, task->settings);
    if (needs_fingerprint(job, &filters)) return fingerprint_of(row, max);
    return task->settings[ARG_OFFSET].fraction + (uint64_t)task->depth;
}

INLINE Randomness row_randomness(const Job *job, const Task *task, uint64_t offset,
                                 uint32_t first_draw) {
    const int64_t subsequence =
        job->first_row + (is_verifier(job->function) ? task->index.at[0] : task->index.number);
    const Randomness random = {task->settings[ARG_SEED].fraction,
                               offset,
                               task->settings[ARG_UNIFORM].fraction,
                               job->seed_per_row ? 0 : (uint32_t)subsequence,
                               first_draw,
                               job_has(job, ARG_UNIFORM)};
    return random;
}

INLINE Randomness draw_randomness(const Job *job, const Task *task, uint64_t offset) {
    return row_randomness(job, task, offset,
                          job_has(job, ARG_DRAFT_PROBS) ? DRAW_AGAIN : job->first_draw);
}

// `uniform` stands for the draw's number alone.
INLINE bool xtc_fires(const Job *job, const Task *task, uint64_t offset) {
    const float chance = task->settings[ARG_XTC_PROBABILITY].real;
    Randomness random = row_randomness(job, task, offset, DRAW_COIN);
    random.uniform_given = false;
    return chance > 0.0F && (double)random_fraction(&random, 0) * 0x1p-64 < chance;
}

INLINE Measure drawn_weights(const Job *job, const Task *task, float max) {
    return measure_weights(job, max, weighing_temperature(task->settings[ARG_TEMPERATURE].real));
}

// Only the first worker is sure to get the token back.
INLINE int race_for_token(Row *row, const Job *job, const Task *task, uint64_t offset,
                          Measure weights, Priority cut) {
    const Filters filters = active_filters(job, task->settings);
    int winner = priority_id(cut);
    if (!keeps_one_token(&filters)) {
        const Randomness random = draw_randomness(job, task, offset);
        winner = row_race(row, weights, cut, &random);
    }
    if (row_worker(row) == 0) write_token(task, 0, winner);
    return winner;
}

// Finishes a row that needs a token alone, if that can be done without top_p's cut.
INLINE bool race_without_cut(Row *row, const Job *job, const Task *task, uint64_t offset, float max,
                             Prefix prefix) {
    const Filters filters = active_filters(job, task->settings);
    if (!job->races || job_has(job, OUT_DENSE) || is_step(job->function) ||
        !top_p_weighs_whole_row(&filters))
        return false;
    // Each race may take a pass over the row, and a small top_p needs many.
    if (filters.top_k == 0 && filters.top_p < UINT64_MAX / 3) return false;
    const Nucleus nucleus = {measure_weights(job, max, filters.temperature),
                             filters.top_p,
                             filters.keep_ties,
                             {UNIT_WEIGHT, UINT64_MAX}};
    if (!row_splits(row, nucleus.weights)) return false;
    const Randomness random = draw_randomness(job, task, offset);
    const int winner =
        race_in_nucleus(row, nucleus, drawn_weights(job, task, max), prefix.cut, &random);
    if (winner != NO_WINNER && row_worker(row) == 0) write_token(task, 0, winner);
    return winner != NO_WINNER;
}

INLINE Cause judge_row(Row *row, const Job *job, const Task *task, float max, float temperature) {
    if (max == (job->from_logits ? -INFINITY : 0.0F)) return CAUSE_NOTHING_TO_KEEP;
    if (!(max <= FLT_MAX))
        return bits_of(max) == OUT_OF_RANGE_BITS ? CAUSE_OUT_OF_RANGE : CAUSE_NOT_FINITE;
    if (rounding_may_matter(job_array(job, ARG_LOGITS)->dtype, job->from_logits, max)) {
        const RoundingTest test = rounding_test(job->from_logits, max, temperature);
        if (!rounding_is_harmless(row_rounding(row, &test), &test)) return CAUSE_TOO_FINE;
    }
    return weighs_draft(task) && !row_draft_is_sound(row) ? CAUSE_DRAFT_PROBS : CAUSE_NONE;
}

INLINE void score_bad_row(const Row *row, const Job *job, const Task *task, Cause cause) {
    const Saved saved = saved_of_bad_row(cause);
    write_scores(row, job, task, task_token(task), 1.0F, &saved);
}

// The length was checked to leave room, and every block has read the history by now.
INLINE void append_to_history(const Job *job, const Task *task, int token) {
    const int64_t length = task->settings[ARG_HISTORY_LENGTH].integer;
    const Strip counter = read_strip(job, ARG_HISTORY_LENGTH, &task->index);
    strip_set_integer(task_strip(task, ARG_HISTORY), (int)length, token);
    strip_set_integer(&counter, 0, length + 1);
}

// Scores the given token, or a step's winner.
INLINE void score_token(Row *row, const Job *job, const Task *task, int token, Survivors kept) {
    if (is_step(job->function))
        token = id_within_row(task, (int)row_broadcast(row, (uint32_t)token));
    if (job->function == FUNCTION_STEP_AND_APPEND && row_worker(row) == 0)
        append_to_history(job, task, token);
    float temperature = weighing_temperature(task->settings[ARG_TEMPERATURE].real);
    if (job->raw) {
        kept = survivors_of(row_forget_edits(row) ? row_max(row) : kept.max, KEEP_ALL);
        temperature = 1.0F;
        const Cause cause = judge_row(row, job, task, kept.max, temperature);
        if (cause == CAUSE_TOO_FINE && row_worker(row) == 0)
            report_bad_row(job, task->index.number, cause);
        if (cause != CAUSE_NONE) {
            score_bad_row(row, job, task, cause);
            return;
        }
    }
    score_row(row, job, task, token, temperature, kept);
}

// Accepts the draft token, or else leaves in `kept` what its replacement is drawn from.
INLINE bool accept_draft(Row *row, const Job *job, const Task *task, uint64_t offset, Kept *kept) {
    const int token = task_token(task);
    const Output output = output_probs(kept->weights, kept->sum);
    const TokenValues values = row_token(row, token);
    const float p = kept_output(&output, kept->cut, values.logit, token);
    const Randomness random = row_randomness(job, task, offset, DRAW_ACCEPT);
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

INLINE void draw_tokens(Row *row, const Job *job, const Task *task, uint64_t offset, Kept kept) {
    if (weighs_draft(task) && accept_draft(row, job, task, offset, &kept)) return;
    const Randomness random = draw_randomness(job, task, offset);
    row_draw(row, kept.weights, kept.cut, kept.sum.total, &random);
}

// Writes all but the dense result, and returns what that holds.
INLINE Output finish_good_row(Row *row, const Job *job, const Task *task, uint64_t offset,
                              Survivors survivors) {
    if (job->function == FUNCTION_MASK_LOGITS) return output_constant(OUTPUT_LOGITS, -INFINITY);
    const float max = survivors.max;
    const Priority cut = survivors.cut;
    const float temperature = task->settings[ARG_TEMPERATURE].real;
    const Output unused = output_constant(OUTPUT_FILL, 0.0F);

    Kept kept = {drawn_weights(job, task, max), cut, {0, 0.0F}};
    const int token =
        job->races ? race_for_token(row, job, task, offset, kept.weights, cut) : task_token(task);
    if (is_scoring(job->function)) {
        score_token(row, job, task, token, survivors);
        return unused;
    }
    if (job->races) {
        if (!job_has(job, OUT_DENSE)) return unused;
    } else if (!job_has(job, OUT_DENSE) && job_has(job, OUT_TOKENS) && !weighs_draft(task)) {
        const Randomness random = draw_randomness(job, task, offset);
        if (row_draw_early(row, kept.weights, cut, &random)) return unused;
    }
    kept.sum.total = row_total(row, kept.weights, cut, true);
    if (is_softmax(job))
        return softmax_output(job->function, kept.weights, kept.sum.total, max, temperature,
                              task->settings[ARG_SINK].real);
    if (job_has(job, OUT_TOKENS) && !job->races) draw_tokens(row, job, task, offset, kept);
    return job_has(job, OUT_DENSE) ? output_probs(kept.weights, kept.sum) : unused;
}

INLINE Output finish_bad_row(Row *row, const Job *job, const Task *task, float max, Cause cause) {
    const Strip *tokens = task_strip(task, OUT_TOKENS);
    const bool verifies = is_verifier(job->function);
    const int64_t token =
        verifies ? verdict_of_bad_row(cause) : task->settings[ARG_INVALID_TOKEN].integer;
    for (int64_t draw = row_worker(row); draw < tokens->length; draw += row_workers(row))
        strip_set_integer(tokens, (int)draw, token);
    if ((tokens->given || cause == CAUSE_TOO_FINE) && !verifies && row_worker(row) == 0)
        report_bad_row(job, task->index.number, cause);
    if (is_scoring(job->function)) score_bad_row(row, job, task, cause);
    float fill = CANONICAL_NAN;
    if (cause == CAUSE_NOTHING_TO_KEEP && job->function == FUNCTION_MASK_LOGITS) fill = -INFINITY;
    if (is_softmax(job)) fill = softmax_fill(job, max, task->settings[ARG_SINK].real);
    return output_constant(OUTPUT_FILL, fill);
}

// Unless the row's settings are `in_range`, its logits are never read.
INLINE void run_row(Row *row, const Job *job, const Task *task, bool in_range) {
    start_protocol(row_protocol(row), task);
    if (job->function == FUNCTION_BACKWARD) {
        const Gradient gradient = gradient_of(job, task, in_range);
        row_write_gradient(row, &gradient);
        return;
    }
    if (job->function == FUNCTION_SHARD_SCORES) {
        score_shards(row, job, task, in_range);
        return;
    }
    const float max = in_range ? row_max(row) : float_of(OUT_OF_RANGE_BITS);
    Cause cause = judge_row(row, job, task, max, task->settings[ARG_TEMPERATURE].real);
    if (SAVING_SHARDS >> job->function & 1) {
        if (cause == CAUSE_TOO_FINE && row_worker(row) == 0)
            report_bad_row(job, task->index.number, cause);
        save_shard(row, job, task, max, cause);
        return;
    }
    Survivors kept = survivors_of(max, KEEP_ALL);
    const uint64_t offset = cause == CAUSE_NONE ? row_offset(row, job, task, max) : 0;
    if (cause == CAUSE_NONE && active_filters(job, task->settings).is_chained) {
        kept = run_chain(row, job, task, max, xtc_fires(job, task, offset));
        if (!has_maximum(job, kept.max)) cause = CAUSE_NOT_FINITE;
    } else if (cause == CAUSE_NONE) {
        const Prefix prefix = kept_prefix(row, job, task->settings, max);
        if (race_without_cut(row, job, task, offset, max, prefix)) return;
        kept.cut = kept_cut(row, job, task->settings, max, prefix);
    }
    const Output output = cause == CAUSE_NONE ? finish_good_row(row, job, task, offset, kept)
                                              : finish_bad_row(row, job, task, kept.max, cause);
    if (job_has(job, OUT_DENSE)) row_write(row, &output, kept.cut);
}

#endif

// A row's logprob, rank, entropy and top tokens: of a whole row at once, or of a row whose columns
// are spread over several calls, in three stages.
#ifndef SAMPLER_COMMON_SCORES_H
#define SAMPLER_COMMON_SCORES_H

#include "cuts.h"
#include "softmax.h"

INLINE float kept_output(const Output *output, Priority cut, float logit, int id) {
    return priority_of(logit, id) >= cut ? output_value(output, logit) : output->fill;
}

INLINE Output logprobs_of(const Saved *saved, float temperature) {
    const Normaliser sum = {saved->sums.total, 0.0F};
    return output_logprobs(measure_logits(value_of_key(saved->max), temperature), sum, temperature);
}

// Writes all but the top tokens, whose places past the kept set it pads.
INLINE void write_scores(const Row *row, const Job *job, const Task *task, int token,
                         float temperature, const Saved *saved) {
    const bool good = is_good(saved);
    const int64_t kept = good ? (int64_t)saved->sums.kept : 0;
    if (row_worker(row) == 0) {
        float logprob = CANONICAL_NAN;
        float entropy = CANONICAL_NAN;
        if (good) {
            const Output output = logprobs_of(saved, temperature);
            if (token >= 0)
                logprob = kept_output(&output, saved->cut, value_of_key(saved->logit), token);
            entropy = output.log_total + mean_depth(&saved->sums);
        }
        strip_set_float(task_strip(task, OUT_LOGPROB), 0, token == IGNORED_LABEL ? 0.0F : logprob);
        strip_set_integer(task_strip(task, OUT_RANK), 0, good ? (int64_t)saved->sums.ahead : 0);
        strip_set_integer(task_strip(task, OUT_COUNT), 0, kept);
        if (job_has(job, OUT_ENTROPY)) strip_set_float(task_strip(task, OUT_ENTROPY), 0, entropy);
        if (job_has(job, OUT_SAVED)) write_saved(task_strip(task, OUT_SAVED), saved);
    }
    const int top_n = task_strip(task, OUT_TOP_IDS)->length;
    for (int64_t i = kept + row_worker(row); job_has(job, OUT_TOP_IDS) && i < top_n;
         i += row_workers(row))
        write_top_padding(task, (int)i, good ? -INFINITY : CANONICAL_NAN);
}

// A token that is not kept is ranked by a count of its own.
INLINE Sums sums_of(Row *row, const Job *job, Measure weights, Priority cut, Priority ahead) {
    const SumsQuery query = {weights, cut, ahead >= cut ? ahead : AHEAD_OF_ALL,
                             job_has(job, OUT_ENTROPY) || job_has(job, OUT_SAVED)};
    Sums sums = row_sums(row, &query);
    if (ahead < cut) sums.ahead = row_total(row, measure_count(), ahead, false);
    return sums;
}

// For a good row. A negative token is none.
INLINE void score_row(Row *row, const Job *job, const Task *task, int token, float temperature,
                      Survivors kept) {
    Saved saved = {key_of(kept.max), 0, kept.cut, {0, 0, 0, 0}, kept.hidden};
    Priority ahead = AHEAD_OF_ALL;
    if (token >= 0) {
        const float logit = row_token(row, token).logit;
        saved.logit = key_of(logit);
        ahead = priority_of(logit, token);
    }
    saved.sums = sums_of(row, job, measure_logits(kept.max, temperature), kept.cut, ahead);
    if (saved.hidden)
        saved.sums.ahead = kept.ahead + (is_step(job->function) ? saved.sums.ahead : 0);
    write_scores(row, job, task, token, temperature, &saved);
    const int listed = smaller((int)saved.sums.kept, task_strip(task, OUT_TOP_IDS)->length);
    const Output output = logprobs_of(&saved, temperature);
    if (listed > 0) row_write_top(row, &output, listed);
}

// ---- A row in shards ---------------------------------------------------------------------------
//
// The maximum of the shards' peaks, plus the sum of their sums, is what the whole row would save.

INLINE int token_in_shard(const Task *task) {
    return task_token(task) - (int)task->settings[ARG_FIRST_ID].integer;
}

INLINE bool is_greedy(const Task *task) { return task->settings[ARG_TEMPERATURE].real == 0.0F; }

// At temperature 0 the cut is the shard's first token, and the largest of those is the row's.
INLINE Saved peaks_of_shard(Row *row, const Job *job, const Task *task, float max, Cause cause) {
    Saved saved = saved_of_bad_row(cause);
    if (cause != CAUSE_NONE && cause != CAUSE_NOTHING_TO_KEEP) return saved;
    saved.max = key_of(max);
    const int token = token_in_shard(task);
    if (token >= 0 && token < job_row_length(job))
        saved.logit = cause == CAUSE_NONE ? key_of(row_token(row, token).logit) : saved.max;
    if (cause == CAUSE_NONE && is_greedy(task))
        saved.cut = row_select(row, measure_count(), 1, KEEP_ALL, 0) -
                    (Priority)task->settings[ARG_FIRST_ID].integer;
    return saved;
}

INLINE Saved sums_of_shard(Row *row, const Job *job, const Task *task, Cause cause) {
    Saved saved = {0, 0, 0, {0, 0, 0, 0}, 0};
    if (cause != CAUSE_NONE && cause != CAUSE_NOTHING_TO_KEEP) return saved;
    Saved peaks = read_saved(task_strip(task, ARG_SAVED));
    const uint64_t keys = row_broadcast(row, (uint64_t)peaks.max << 32 | peaks.logit);
    peaks.max = (uint32_t)(keys >> 32);
    const float logit = value_of_key((uint32_t)keys);
    const int length = job_row_length(job);
    if (!is_good(&peaks)) return saved;
    if (cause == CAUSE_NOTHING_TO_KEEP) {
        if (logit == -INFINITY)
            saved.sums.ahead = (uint64_t)larger(0, smaller(token_in_shard(task) + 1, length));
        return saved;
    }
    const int first_id = (int)task->settings[ARG_FIRST_ID].integer;
    const Priority ahead = task_token(task) >= 0 && logit <= FLT_MAX
                               ? cut_within(priority_of(logit, task_token(task)), first_id, length)
                               : AHEAD_OF_ALL;
    Priority cut = KEEP_ALL;
    if (is_greedy(task)) {
        const Priority first =
            priority_of(value_of_key(peaks.max), priority_id(row_broadcast(row, peaks.cut)));
        cut = cut_within(first, first_id, length);
    }
    const float temperature = weighing_temperature(task->settings[ARG_TEMPERATURE].real);
    saved.sums =
        sums_of(row, job, measure_logits(value_of_key(peaks.max), temperature), cut, ahead);
    return saved;
}

INLINE void save_shard(Row *row, const Job *job, const Task *task, float max, Cause cause) {
    const Saved saved = job->function == FUNCTION_SHARD_PEAKS
                            ? peaks_of_shard(row, job, task, max, cause)
                            : sums_of_shard(row, job, task, cause);
    if (row_worker(row) == 0) write_saved(task_strip(task, OUT_SAVED), &saved);
}

// Reads no logit.
INLINE void score_shards(const Row *row, const Job *job, const Task *task, bool in_range) {
    const Saved saved =
        in_range ? read_saved(task_strip(task, ARG_SAVED)) : saved_of_bad_row(CAUSE_OUT_OF_RANGE);
    write_scores(row, job, task, task_token(task),
                 weighing_temperature(task->settings[ARG_TEMPERATURE].real), &saved);
}

#endif

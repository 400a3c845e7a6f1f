// Finds the tokens that DRY and the n-gram ban act on. They are few, and only they become patches.
#ifndef SAMPLER_CPU_REPEATS_H
#define SAMPLER_CPU_REPEATS_H

#include "row.h"

#include "../common/id_lists.h"
#include "../common/repeats.h"

INLINE bool is_exempt(const Row *row, int64_t id) {
    return (uint64_t)id < (uint64_t)row->length && row->exempt[id / 8] >> (id % 8) & 1;
}

INLINE void mark_exempt(int dtype, const Row *row, Strip ids) {
    uint8_t *exempt = row->exempt;
    const uint64_t length = (uint64_t)row->length;
    memset(exempt, 0, (size_t)divide_up(row->length, 8));
#pragma GCC unroll 4
    for (int i = 0; i < ids.length; i++) {
        const uint64_t id = (uint64_t)read_once(read_integer(strip_address(&ids, i), dtype));
        if (id < length) exempt[id / 8] |= (uint8_t)(1 << (id % 8));
    }
}

// The first distance from this one on at which the last token may stand again. Most of a search is
// spent here.
INLINE int skip_other_tokens(int dtype, const Task *task, const RepeatRule *rule, int distance,
                             int64_t last) {
    const Strip history = *task_strip(task, ARG_HISTORY);
    const int newest = rule->end - 1 + task->depth;
    if (distance < task->depth) return distance;
    while (distance < rule->window &&
           read_integer(strip_address(&history, newest - distance), dtype) != last)
        distance++;
    return distance;
}

// Raises each token's count to one more than the length of its repeat. Returns the largest count.
static int search_window(Row *row, RepeatRule rule) {
    const Task *task = row->task;
    const int64_t last = rule.window > 0 ? recent_token(task, rule.end, 0) : 0;
    int most = 0;
    for (Repeat repeat = empty_repeat(1); repeat.distance <= rule.farthest;
         repeat = next_repeat(task, rule.end, repeat)) {
        if (repeat.length == 0 && rule.shortest > 0)
            WITH_ID_DTYPE(task_strip(task, ARG_HISTORY)->dtype,
                          repeat.distance =
                              skip_other_tokens(dtype, task, &rule, repeat.distance, last));
        lengthen_repeat(task, &rule, &repeat);
        if (repeat.length < rule.shortest) continue;
        const int64_t id = recent_token(task, rule.end, repeat.distance - 1);
        if ((uint64_t)id >= (uint64_t)row->length) continue;
        uint32_t *count = count_in(&row->repeats, (int)id);
        *count = (uint32_t)larger((int)*count, repeat.length + 1);
        most = larger(most, repeat.length + 1);
    }
    return most;
}

// Leaves the counts at 0 for the next kind.
static void penalise_repeats(Row *row, RepeatKind kind) {
    const Task *task = row->task;
    const TokenCounts *found = &row->repeats;
    const RepeatRule rule = repeat_rule(task, kind, row->history_end);
    const int earlier = found->size;
    int longest = search_window(row, rule) - 1;
    if (longest < 0) return;
    const Strip exempt = *task_strip(task, exempt_from(kind));
    WITH_ID_DTYPE(exempt.dtype, mark_exempt(dtype, row, exempt));
    for (int back = 0; kind == REPEATS_PENALISED && back < longest; back++)
        if (is_exempt(row, recent_token(task, rule.end, back))) longest = back;
    for (int i = 0; i < found->size; i++) {
        const int length = smaller((int)found->counts[i] - 1, longest);
        if (length >= rule.shortest && !is_exempt(row, found->ids[i]))
            row->repeat_penalties[i] = repeat_penalty(task, kind, length);
        else if (i >= earlier)
            row->repeat_penalties[i] = 0.0F;
        found->counts[i] = 0;
    }
}

// Returns false for an id out of range.
static bool find_repeats(Row *row) {
    const Task *task = row->task;
    Strip history = *task_strip(task, ARG_HISTORY);
    history.length = row->history_end;
    const int first = stretch_of(task, history.length, widest_window(task)).first;
    if (first_stray_id(ARG_HISTORY, &history, first, row->length) < history.length) return false;
    for (RepeatKind kind = 0; kind < REPEAT_KINDS; kind++) {
        if (!acts_on_repeats(task, kind)) continue;
        const Strip *exempt = task_strip(task, exempt_from(kind));
        if (first_stray_id(ARG_DRY_BREAKERS, exempt, 0, row->length) < exempt->length) return false;
        penalise_repeats(row, kind);
    }
    return true;
}

#endif

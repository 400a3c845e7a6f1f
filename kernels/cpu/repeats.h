// Gives each patch its penalty from DRY and the n-gram ban.
#ifndef SAMPLER_CPU_REPEATS_H
#define SAMPLER_CPU_REPEATS_H

#include "row.h"

#include "../common/repeats.h"

enum { NO_ENTRY = -1 };

INLINE bool is_exempt(const Row *row, int64_t id) {
    return (uint64_t)id < (uint64_t)row->length && row->exempt[id / 8] >> (id % 8) & 1;
}

// Returns false for an id out of range.
INLINE bool mark_exempt(int dtype, const Row *row, Strip ids) {
    uint8_t *exempt = row->exempt;
    const int length = row->length;
    memset(exempt, 0, (size_t)divide_up(length, 8));
    for (int i = 0; i < ids.length; i++) {
        const int64_t id = read_once(read_integer(strip_address(&ids, i), dtype));
        if ((uint64_t)id < (uint64_t)length)
            exempt[id >> 3] |= (uint8_t)(1 << (id & 7));
        else if (id != -1)
            return false;
    }
    return true;
}

// NO_ENTRY for a token that is banned anyway, and for any number that is no patch's id.
INLINE int entry_of(const Row *row, int64_t id) {
    const Patches *patches = &row->patches;
    const uint64_t word = (uint64_t)id / WORD_BITS;
    if ((uint64_t)id >= (uint64_t)row->length || (row->is_all_listed && !is_written(patches, word)))
        return NO_ENTRY;
    const uint64_t up_to_here = patches->touched[word] << (~(uint64_t)id % WORD_BITS);
    if (!(up_to_here >> 63)) return NO_ENTRY;
    return patches->first_entries[word] + __builtin_popcountll(up_to_here) - 1;
}

static void penalise_repeats(const Row *row, RepeatKind kind, float *penalties) {
    const Task *task = row->task;
    RepeatRule rule = repeat_rule(task, kind, row->history_end);
    for (int back = 0; kind == REPEATS_PENALISED && back < smaller(rule.longest, rule.window);
         back++)
        if (is_exempt(row, recent_token(task, rule.end, back))) rule.longest = back;
    if (rule.longest < rule.shortest) return;
    for (Repeat repeat = empty_repeat(1); repeat.distance <= rule.farthest;
         repeat = next_repeat(task, rule.end, repeat)) {
        lengthen_repeat(task, &rule, &repeat);
        if (repeat.length < rule.shortest) continue;
        const int64_t id = recent_token(task, rule.end, repeat.distance - 1);
        const int entry = entry_of(row, id);
        if (entry == NO_ENTRY || is_exempt(row, id)) continue;
        const float penalty = repeat_penalty(task, kind, repeat.length);
        if (penalty > penalties[entry]) penalties[entry] = penalty;
    }
}

// Returns false for an id out of range.
static bool record_repeats(Row *row) {
    ASSERT(owns_scratch(row, PATCH_BITMAP));
    float *penalties = take_scratch(row, REPEAT_PENALTIES);
    memset(penalties, 0, (size_t)whole_vectors(row->patches.count) * sizeof *penalties);
    row->patches.has_repeats = true;
    for (RepeatKind kind = 0; kind < REPEAT_KINDS; kind++) {
        if (!acts_on_repeats(row->task, kind)) continue;
        const Strip ids = *task_strip(row->task, exempt_from(kind));
        if (!(ids.dtype == SAMPLER_INT64 ? mark_exempt(SAMPLER_INT64, row, ids)
                                         : mark_exempt(ids.dtype, row, ids)))
            return false;
        penalise_repeats(row, kind, penalties);
    }
    return true;
}

#endif

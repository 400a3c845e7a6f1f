// Works out the logits of the tokens that sparse biases and penalties touch, in time linear in
// their number.
#ifndef SAMPLER_CPU_PATCHES_H
#define SAMPLER_CPU_PATCHES_H

#include "../common/edits.h"
#include "row.h"

SHARED bool has_bit(const uint32_t *bits, int id) { return bits[id >> 5] >> (id & 31) & 1; }
SHARED void set_bit(uint32_t *bits, int id) { bits[id >> 5] |= 1U << (id & 31); }

// Until a token's logit is worked out, its place holds its count.
SHARED Loose32 *count_of(const Patches *patches, int id) {
    return (Loose32 *)(patches->logits + id);
}

// Repeats are common and unpredictable, so this does not branch on them.
SHARED void touch(Patches *patches, int id, uint32_t occurrences) {
    const bool seen = has_bit(patches->touched, id);
    *count_of(patches, id) = (*count_of(patches, id) & -(uint32_t)seen) + occurrences;
    set_bit(patches->touched, id);
    patches->ids[patches->count] = id;
    patches->count += !seen;
}

SHARED bool touch_each(Row *row, Strip ids, int dtype, int count, int prompt) {
    Patches patches = row->patches;
    const int length = row->length;
    for (int i = 0; i < count; i++) {
        const int64_t id = read_integer(strip_address(&ids, i), dtype);
        if ((uint64_t)id < (uint64_t)length)
            touch(&patches, (int)id, i >= prompt);
        else if (id != -1)
            return false;
    }
    row->patches.count = patches.count;
    return true;
}

static bool touch_history(Row *row, const Strip *ids, int count, int prompt) {
    if (ids->dtype == DTYPE_INT64) return touch_each(row, *ids, DTYPE_INT64, count, prompt);
    if (ids->dtype == DTYPE_INT32) return touch_each(row, *ids, DTYPE_INT32, count, prompt);
    return touch_each(row, *ids, ids->dtype, count, prompt);
}

// Going backwards lets the last of a repeated id count, and penalises it once.
static bool patch_biased(Row *row) {
    Patches *patches = &row->patches;
    const Strip *ids = task_strip(row->task, ARG_BIAS_IDS);
    for (int i = ids->length - 1; i >= 0; i--) {
        const int64_t wide_id = strip_integer(ids, i);
        if (!id_in_range(wide_id, row->length)) return false;
        const int id = (int)wide_id;
        if (id < 0 || has_bit(patches->biased, id)) continue;
        set_bit(patches->biased, id);
        const float logit =
            strip_float(&row->logits, id) + strip_float(task_strip(row->task, ARG_BIAS), i);
        const bool in_history = has_bit(patches->touched, id);
        touch(patches, id, 0);
        patches->logits[id] =
            in_history ? penalised(row->task, logit, *count_of(patches, id)) : logit;
    }
    return true;
}

static void patch_penalised(Row *row, int count) {
    const Patches patches = row->patches;
    const Strip logits = row->logits;
    const Strip *dense_bias = has_dense_bias(row->task) ? task_strip(row->task, ARG_BIAS) : NULL;
    for (int i = 0; i < count; i++) {
        const int id = patches.ids[i];
        if (has_bit(patches.biased, id)) continue;
        float logit = strip_float(&logits, id);
        if (dense_bias) logit += strip_float(dense_bias, id);
        patches.logits[id] = penalised(row->task, logit, *count_of(&patches, id));
    }
}

// Returns false for an id out of range, which the caller may have written since it was checked.
static bool build_patches(Row *row) {
    const Task *task = row->task;
    const size_t bitmap_bytes = (size_t)row->blocks * BLOCK_WORDS * sizeof(uint32_t);
    memset(row->patches.touched, 0, bitmap_bytes);
    memset(row->patches.biased, 0, bitmap_bytes);
    if (!touch_history(row, task_strip(task, ARG_HISTORY), history_length(task),
                       prompt_length(task)) ||
        !touch_history(row, task_strip(task, ARG_DRAFT_TOKENS), earlier_drafts(task), 0))
        return false;
    const int in_history = row->patches.count;
    if (!patch_biased(row)) return false;
    patch_penalised(row, in_history);
    return true;
}

#endif

// Works out the logits of the tokens that sparse biases and penalties touch, in time linear in
// their number. Repeats, bans and signs are unpredictable, so nothing here branches on them.
#ifndef SAMPLER_CPU_PATCHES_H
#define SAMPLER_CPU_PATCHES_H

#include "row.h"

#include "../common/edits.h"

enum { SPARE_ENTRIES = 16 };

typedef enum { MARK, RECORD_BIAS, RECORD_PROMPT, RECORD_GENERATED } Visit;

// Until the logits are worked out, the work arrays hold each entry's bias, and its count as
// `penalised` takes it.
SHARED float *patch_biases(const Row *row) { return row->work[0]; }
SHARED Loose32 *patch_counts(const Row *row) { return (Loose32 *)row->work[1]; }

// Returns false for an id out of range, which the caller may have written since it was checked.
SHARED bool visit_each(Visit visit, int dtype, const Row *row, Strip ids, int begin, int end) {
    const Patches patches = row->patches;
    const uint64_t length = (uint64_t)row->length;
    float *biases = patch_biases(row);
    Loose32 *counts = patch_counts(row);
    for (int i = begin; i < end; i++) {
        const uint64_t id = (uint64_t)read_integer(strip_address(&ids, i), dtype);
        if (__builtin_expect(id >= length, false)) {
            if (id != UINT64_MAX) return false;
            continue;
        }
        if (visit == MARK) {
            // By the byte, as likely tokens share a few words and would wait for each other.
            ((uint8_t *)patches.touched)[id / 8] |= (uint8_t)(1 << (id % 8));
            continue;
        }
        const int64_t up_to_here = (int64_t)(patches.touched[id / WORD_BITS] << (~id % WORD_BITS));
        const int own =
            patches.first_entries[id / WORD_BITS] + __builtin_popcountll((uint64_t)up_to_here) - 1;
        // Banned tokens take turns with the spare entries, so that none waits for the last.
        const int spare = patches.count + (i & (SPARE_ENTRIES - 1));
        const uint32_t entry = (uint32_t)(spare + ((own - spare) & (int)(up_to_here >> 63)));
        patches.ids[entry] = (int32_t)id;
        if (visit == RECORD_BIAS)
            biases[entry] = strip_float(task_strip(row->task, ARG_BIAS), i);
        else
            counts[entry] =
                visit == RECORD_PROMPT ? 0 : (uint32_t)larger((int32_t)counts[entry], 0) + 1;
    }
    return true;
}

SHARED bool visit_ids(Visit visit, const Row *row, OperandId source, int begin, int end) {
    const Strip ids = *task_strip(row->task, source);
    if (ids.dtype == DTYPE_INT64) return visit_each(visit, DTYPE_INT64, row, ids, begin, end);
    if (ids.dtype == DTYPE_INT32) return visit_each(visit, DTYPE_INT32, row, ids, begin, end);
    return visit_each(visit, ids.dtype, row, ids, begin, end);
}

static bool mark(const Row *row, OperandId source, int count) {
    return visit_ids(MARK, row, source, 0, count);
}

static void record_generated(const Row *row, OperandId source, int begin, int end) {
    visit_ids(RECORD_GENERATED, row, source, begin, end);
}

// Takes the touched tokens out of the visible ones. Returns false for an id out of range.
static bool find_patches(Row *row) {
    const Task *task = row->task;
    Patches *patches = &row->patches;
    const int words = row->blocks * BLOCK_WORDS;
    const int biased = task_strip(task, ARG_BIAS_IDS)->length;
    uint64_t *restrict touched = patches->touched;
    memset(touched, 0, (size_t)words * sizeof *touched);
    if (!mark(row, ARG_BIAS_IDS, biased) || !mark(row, ARG_HISTORY, history_length(task)) ||
        !mark(row, ARG_DRAFT_TOKENS, earlier_drafts(task)))
        return false;

    uint64_t *restrict visible = row->visible;
    for (int word = 0; word < words; word++) {
        touched[word] &= visible[word];
        visible[word] ^= touched[word];
    }
    int32_t *restrict first_entries = patches->first_entries;
    int count = 0;
#pragma GCC unroll 4
    for (int word = 0; word < words; word++) {
        first_entries[word] = count;
        count += __builtin_popcountll(touched[word]);
    }
    patches->count = first_entries[words] = count;

    for (int i = 0; i < count + SPARE_ENTRIES; i += LANES) {
        store(patch_biases(row) + i, splat(-0.0F)); // adding this changes nothing, not even -0.0
        store(patch_counts(row) + i, splat(float_of(UINT32_MAX)));
        store(patches->ids + i, splat(0.0F));
    }
    visit_ids(RECORD_BIAS, row, ARG_BIAS_IDS, 0, biased);
    visit_ids(RECORD_PROMPT, row, ARG_HISTORY, 0, prompt_length(task));
    record_generated(row, ARG_HISTORY, prompt_length(task), history_length(task));
    record_generated(row, ARG_DRAFT_TOKENS, 0, earlier_drafts(task));
    return true;
}

SHARED void fetch_patched(int dtype, Patches patches, const char *row_logits) {
#pragma GCC unroll 4
    for (int i = 0; i < patches.count; i++)
        patches.logits[i] =
            read_float(row_logits + (size_t)patches.ids[i] * (size_t)element_bytes(dtype), dtype);
}

// Pads the logits with -inf to a whole vector.
static void work_out_patches(const Row *row) {
    const Patches patches = row->patches;
    const Task task = *row->task; // stores cannot alias a copy
    const float *biases = patch_biases(row);
    const Loose32 *counts = patch_counts(row);
    WITH_FLOAT_DTYPE(row->logits.dtype, fetch_patched(dtype, patches, row->logits.data));
    store(patches.logits + patches.count, splat(0.0F));
    for (int i = 0; i < patches.count && row->has_dense_bias; i++)
        patches.logits[i] += strip_float(task_strip(&task, ARG_BIAS), patches.ids[i]);
    for (int i = 0; i < patches.count; i += LANES)
        store(patches.logits + i, penalised(&task, load(patches.logits + i) + load(biases + i),
                                            floats_from_integers(as_words(load(counts + i)))));
    store(patches.logits + patches.count, splat(-INFINITY));
}

#endif

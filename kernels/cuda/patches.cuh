// Works out the logits of a slice's tokens that sparse biases and penalties touch, in time linear
// in their number. Every block reads all the ids, so all agree on whether one is out of range.
#ifndef SAMPLER_CUDA_PATCHES_CUH
#define SAMPLER_CUDA_PATCHES_CUH

#include "collectives.cuh"

#include "../common/edits.h"

#define IN_HISTORY 0x80000000U

DEVICE Patches patches_in(uint32_t *table, int words, int capacity) {
    uint32_t *entries = table + 2 * (ptrdiff_t)words;
    return Patches{table, table + words, entries, entries + capacity,
                   entries + 2 * (ptrdiff_t)capacity};
}

// For a touched position, or the first touched one after it in its word.
DEVICE uint32_t patch_entry(const Patches *patches, int position) {
    const uint32_t earlier = patches->touched[position >> 5] & ((1U << (position & 31)) - 1);
    return patches->first_entries[position >> 5] + count_bits(earlier);
}

typedef enum { MARK_TOKENS, RECORD_EDITS } PatchStep;

// Visits the first `count` ids of the history, draft or bias. Returns false if one that this
// thread saw is out of range.
DEVICE_CALL bool visit_ids(PatchStep step, OperandId source, int count, int prompt, int positions) {
    const Patches patches = on_chip()->patches;
    const Strip ids = *strip(source);
    const Slice *slice = &on_chip()->slice;
    bool in_range = true;
    for (int64_t place = thread_index(); place < count; place += THREADS) {
        const int64_t id = strip_integer(&ids, (int)place);
        in_range &= id_in_range(id, slice->length);
        if ((uint64_t)id >= (uint64_t)slice->length) continue;
        const int position = (int)id - slice->first_id;
        if (!is_below(position, positions)) continue;
        const uint32_t bit = 1U << (position & 31);
        if (step == MARK_TOKENS) {
            atomic_or(&patches.touched[position >> 5], bit);
        } else if (!(patches.touched[position >> 5] & bit)) {
            continue; // the caller changed the ids between the two steps
        } else if (source == ARG_BIAS_IDS) {
            atomic_max(&patches.bias_ends[patch_entry(&patches, position)], (uint32_t)place + 1);
        } else {
            uint32_t *history = &patches.history[patch_entry(&patches, position)];
            atomic_or(history, IN_HISTORY);
            if (place >= prompt) atomic_add(history, 1);
        }
    }
    return in_range;
}

DEVICE bool visit_all_ids(PatchStep step, int positions) {
    const Task *task = &on_chip()->task;
    bool in_range =
        visit_ids(step, ARG_HISTORY, history_length(task), prompt_length(task), positions);
    in_range &= visit_ids(step, ARG_DRAFT_TOKENS, earlier_drafts(task), 0, positions);
    in_range &= visit_ids(step, ARG_BIAS_IDS, strip(ARG_BIAS_IDS)->length, 0, positions);
    return in_range;
}

DEVICE void assign_entries(const Patches *patches, int words) {
    for (int word = thread_index(); word < words; word += THREADS) {
        uint32_t bits = patches->touched[word];
        uint32_t entry = bits ? atomic_add(&on_chip()->patch_count, count_bits(bits)) : 0;
        patches->first_entries[word] = entry;
        for (; bits; bits &= bits - 1, entry++) {
            patches->logits[entry] = word * 32 + lowest_bit(bits);
            patches->history[entry] = 0;
            patches->bias_ends[entry] = 0;
        }
    }
}

DEVICE float fetch_from(OperandId source, int place) {
    return fetch_float(strip_address(strip(source), place), strip(source)->dtype);
}

DEVICE void work_out_logits(const Patches *patches) {
    const Task *task = &on_chip()->task;
    for (uint32_t entry = thread_index(); entry < on_chip()->patch_count; entry += THREADS) {
        const int id = on_chip()->slice.first_id + (int)patches->logits[entry];
        const int bias_end = has_dense_bias(task) ? id + 1 : (int)patches->bias_ends[entry];
        const uint32_t history = patches->history[entry];
        float logit = fetch_from(ARG_LOGITS, id);
        if (bias_end > 0) logit += fetch_from(ARG_BIAS, bias_end - 1);
        if (history) logit = penalised(task, logit, (float)(history & ~IN_HISTORY));
        patches->logits[entry] = bits_of(logit);
    }
}

// Returns false for an id out of range.
DEVICE_CALL bool build_patches(int words) {
    const Patches *patches = &on_chip()->patches;
    for (int word = thread_index(); word < words; word += THREADS) patches->touched[word] = 0;
    block_sync(); // the bitmap is clear before any bit is set
    // The total's barriers also complete the bitmap.
    if (block_total(!visit_all_ids(MARK_TOKENS, words * 32)) > 0) return false;
    assign_entries(patches, words);
    block_sync(); // entries exist before edits are recorded in them
    visit_all_ids(RECORD_EDITS, words * 32);
    block_sync(); // counts are complete before they are used
    work_out_logits(patches);
    block_sync(); // logits are complete before the row is loaded
    return true;
}

#endif

// Works out the logits of a slice's tokens that sparse biases and penalties touch, in time linear
// in their number.
#ifndef SAMPLER_CUDA_PATCHES_CUH
#define SAMPLER_CUDA_PATCHES_CUH

#include "collectives.cuh"

#include "../common/edits.h"
#include "../common/tree.h"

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

enum { IDS_AT_ONCE = 4 };

DEVICE_CALL int64_t fetch_id(const char *address, int dtype) {
    return read_integer(address, dtype);
}

// A thread's next few ids, with -1 past the end. The usual dtypes have all their loads in flight.
DEVICE void fetch_ids(const Strip *ids, uint32_t first, uint32_t count, int64_t *fetched) {
    UNROLL
    for (uint32_t i = 0, place = first; i < IDS_AT_ONCE; i++, place += THREADS) {
        const char *address = strip_address(ids, (int)(place < count ? place : first));
        if (ids->dtype == SAMPLER_INT64)
            fetched[i] = read_integer(address, SAMPLER_INT64);
        else if (ids->dtype == SAMPLER_INT32)
            fetched[i] = read_integer(address, SAMPLER_INT32);
        else
            fetched[i] = fetch_id(address, ids->dtype);
    }
    UNROLL
    for (uint32_t i = 0; i < IDS_AT_ONCE; i++)
        if (first + i * THREADS >= count) fetched[i] = -1;
}

DEVICE void record_edit(const Patches *patches, OperandId source, int position, uint32_t place,
                        int prompt) {
    // Unmarked if it is not among allowed_ids, or the caller changed the ids between the two steps.
    if (!(patches->touched[position >> 5] >> (position & 31) & 1)) return;
    const uint32_t entry = patch_entry(patches, position);
    if (source == ARG_BIAS_IDS) {
        atomic_max(&patches->logits[entry], place + 1);
        return;
    }
    atomic_or(&patches->history[entry], IN_HISTORY);
    if (place >= (uint32_t)prompt) atomic_add(&patches->history[entry], 1);
}

// Returns false for an id out of range.
DEVICE bool visit_id(PatchStep step, const Patches *patches, OperandId source, int64_t id,
                     uint32_t place, int prompt, int positions) {
    const Slice *slice = &on_chip()->slice;
    if ((uint64_t)id >= (uint64_t)slice->length) return id_in_range(source, id, slice->length);
    const int position = (int)id - slice->first_id;
    if (!is_below(position, positions)) return true;
    if (step == MARK_TOKENS)
        atomic_or(&patches->touched[position >> 5], 1U << (position & 31));
    else
        record_edit(patches, source, position, place, prompt);
    return true;
}

// Visits the first `count` ids of a list. Returns false if one that this thread saw is out of
// range.
DEVICE_CALL bool visit_ids(PatchStep step, OperandId source, int count, int prompt, int positions) {
    const Patches patches = on_chip()->patches;
    const Strip ids = *strip(source);
    bool in_range = true;
    for (uint32_t first = thread_index(); first < (uint32_t)count; first += IDS_AT_ONCE * THREADS) {
        int64_t fetched[IDS_AT_ONCE];
        fetch_ids(&ids, first, count, fetched);
        UNROLL
        for (int i = 0; i < IDS_AT_ONCE; i++)
            in_range &= visit_id(step, &patches, source, fetched[i], first + i * THREADS, prompt,
                                 positions);
    }
    return in_range;
}

// The tokens from a tree's node up to its root. The settling kernel checks their range.
DEVICE_CALL void visit_path(PatchStep step, int positions) {
    NO_UNROLL
    for (int node = (int)on_chip()->task.index.at[1]; node > 0;
         node = parent_of(strip(ARG_PARENTS), node))
        visit_id(step, &on_chip()->patches, ARG_DRAFT_TOKENS,
                 strip_integer(strip(ARG_DRAFT_TOKENS), node), 0, 0, positions);
}

DEVICE bool visit_all_ids(PatchStep step, int positions) {
    const Task *task = &on_chip()->task;
    if (step == MARK_TOKENS && is_all_patches())
        return visit_ids(step, ARG_ALLOWED_IDS, strip(ARG_ALLOWED_IDS)->length, 0, positions);
    bool in_range =
        visit_ids(step, ARG_HISTORY, history_length(task), prompt_length(task), positions);
    if (!strip(ARG_PARENTS)->given)
        in_range &= visit_ids(step, ARG_DRAFT_TOKENS, earlier_drafts(task), 0, positions);
    else if (earlier_drafts(task) > 0 && thread_index() == THREADS - 1)
        visit_path(step, positions);
    in_range &= visit_ids(step, ARG_BIAS_IDS, strip(ARG_BIAS_IDS)->length, 0, positions);
    return in_range;
}

DEVICE void assign_entries(const Patches *patches, int words) {
    for (int word = thread_index(); word < words; word += THREADS) {
        uint32_t bits = patches->touched[word];
        uint32_t entry = bits ? atomic_add(&on_chip()->patch_count, count_bits(bits)) : 0;
        patches->first_entries[word] = entry;
        for (; bits; bits &= bits - 1, entry++) {
            const int position = word * 32 + lowest_bit(bits);
            if (!strip(ARG_LOGITS)->inlined)
                prefetch(strip_address(strip(ARG_LOGITS), on_chip()->slice.first_id + position));
            patches->positions[entry] = position;
            patches->history[entry] = 0;
            patches->logits[entry] = 0;
        }
    }
}

DEVICE float fetch_from(OperandId source, int place) {
    return fetch_float(strip_address(strip(source), place), strip(source)->dtype);
}

DEVICE void work_out_logits(const Patches *patches, int vector_shift) {
    const Task *task = &on_chip()->task;
    for (uint32_t entry = thread_index(); entry < on_chip()->patch_count; entry += THREADS) {
        const int position = (int)patches->positions[entry];
        const int id = on_chip()->slice.first_id + position;
        const int bias_end = has_dense_bias(task) ? id + 1 : (int)patches->logits[entry];
        const uint32_t history = patches->history[entry];
        float logit = fetch_from(ARG_LOGITS, id);
        if (bias_end > 0) logit += fetch_from(ARG_BIAS, bias_end - 1);
        if (history) logit = penalised(task, logit, (float)(history & ~IN_HISTORY));
        if (is_all_patches()) {
            if (!mask_allows(strip(ARG_ALLOWED), id)) logit = -INFINITY;
            atomic_max(&on_chip()->tile_keys[position >> vector_shift & (TILES - 1)],
                       key_keeping_nan(logit));
        }
        patches->logits[entry] = bits_of(logit);
    }
}

// A vector holds 2^vector_shift positions. Returns false if this thread saw an id out of range.
DEVICE_CALL bool build_patches(int words, int vector_shift) {
    const Patches *patches = &on_chip()->patches;
    for (int word = thread_index(); word < words; word += THREADS) patches->touched[word] = 0;
    if (is_all_patches()) take_scratch(TILE_KEYS);
    for (int tile = thread_index(); tile < TILES && is_all_patches(); tile += THREADS)
        on_chip()->tile_keys[tile] = key_of(-INFINITY);
    block_sync(); // the bitmap is clear before any bit is set
    bool in_range = visit_all_ids(MARK_TOKENS, words * 32);
    block_sync(); // the bitmap is complete before it is counted
    assign_entries(patches, words);
    block_sync(); // entries exist before edits are recorded in them
    in_range &= visit_all_ids(RECORD_EDITS, words * 32);
    block_sync(); // counts are complete before they are used
    work_out_logits(patches, vector_shift);
    block_sync(); // logits are complete before the row is loaded
    return in_range;
}

#endif

// Works out the logits of a slice's tokens that sparse biases and penalties touch, in time linear
// in their number.
#ifndef SAMPLER_CUDA_PATCHES_CUH
#define SAMPLER_CUDA_PATCHES_CUH

#include "repeats.cuh"

#define IN_HISTORY 0x80000000U

DEVICE Patches patches_in(uint32_t *table, int words, int capacity) {
    const ptrdiff_t summary = summary_words(words, capacity);
    const ptrdiff_t stored = most_stored_words(words, capacity);
    Patches patches = {};
    patches.stored = summary ? table : NULL;
    patches.first_words = summary ? table + summary : NULL;
    patches.touched = table + 2 * summary;
    patches.first_entries = patches.touched + stored;
    patches.logits = patches.first_entries + stored;
    patches.positions = patches.logits + capacity;
    patches.history = patches.positions + capacity;
    patches.repeats = patches.history + capacity;
    return patches;
}

typedef enum { MARK_WORDS, MARK_TOKENS, RECORD_EDITS } PatchStep;

// The penalties see the ids from `counted` on, and those from `generated` on follow the prompt.
typedef struct {
    uint32_t counted;
    uint32_t generated;
} Places;

// A token has no entry if it is not among allowed_ids, or the caller changed the ids between steps.
DEVICE void record_edit(const Patches *patches, OperandId source, int entry, uint32_t place,
                        Places places) {
    if (entry == NO_ENTRY || place < places.counted) return;
    if (source == ARG_BIAS_IDS) {
        atomic_max(&patches->logits[entry], place + 1);
        return;
    }
    atomic_or(&patches->history[entry], IN_HISTORY);
    if (place >= places.generated) atomic_add(&patches->history[entry], 1);
}

// Returns false for an id out of range.
DEVICE bool visit_id(PatchStep step, const Patches *patches, OperandId source, int64_t id,
                     uint32_t place, Places places, int positions) {
    const Slice *slice = &on_chip()->slice;
    if ((uint64_t)id >= (uint64_t)slice->length) return id_in_range(source, id, slice->length);
    const int position = (int)id - slice->first_id;
    if (!is_below(position, positions)) return true;
    if (step == RECORD_EDITS) {
        record_edit(patches, source, entry_of(patches, id, positions), place, places);
    } else if (step == MARK_WORDS) {
        atomic_or(&patches->stored[position >> 10], 1U << (position >> 5 & 31));
    } else {
        const int word = stored_word(patches, position >> 5);
        if (word != NO_ENTRY) atomic_or(&patches->touched[word], 1U << (position & 31));
    }
    return true;
}

// Visits a list's ids from `begin` to `end`. Returns false if one that this thread saw is out of
// range.
DEVICE_CALL bool visit_ids(PatchStep step, OperandId source, int begin, int end, Places places,
                           int positions) {
    const Patches patches = on_chip()->patches;
    const Strip ids = *strip(source);
    bool in_range = true;
    for (uint32_t first = (uint32_t)begin + thread_index(); first < (uint32_t)end;
         first += IDS_AT_ONCE * THREADS) {
        int64_t fetched[IDS_AT_ONCE];
        fetch_ids(&ids, first, end, fetched);
        UNROLL
        for (int i = 0; i < IDS_AT_ONCE; i++)
            in_range &= visit_id(step, &patches, source, fetched[i], first + i * THREADS, places,
                                 positions);
    }
    return in_range;
}

// The same for the path to a tree's node, from the node up. The settling kernel checks its range.
DEVICE_CALL void visit_path(PatchStep step, int begin, Places places, int positions) {
    int node = (int)on_chip()->task.index.at[1];
    NO_UNROLL
    for (int place = on_chip()->task.depth - 1; place >= begin && node > 0; place--) {
        visit_id(step, &on_chip()->patches, ARG_DRAFT_TOKENS,
                 strip_integer(strip(ARG_DRAFT_TOKENS), node), place, places, positions);
        node = parent_of(strip(ARG_PARENTS), node);
    }
}

DEVICE_CALL bool visit_all_ids(PatchStep step, int positions) {
    const Task *task = &on_chip()->task;
    if (step != RECORD_EDITS && is_all_patches())
        return visit_ids(step, ARG_ALLOWED_IDS, 0, strip(ARG_ALLOWED_IDS)->length, Places{},
                         positions);
    const int end = on_chip()->patches.history_end;
    const Stretch seen = stretch_of(task, end, widest_window(task));
    const Stretch counted = stretch_of(task, end, penalty_window(task));
    const Places of_drafts = {(uint32_t)(task->depth - counted.drafts), 0};
    bool in_range =
        visit_ids(step, ARG_HISTORY, seen.first, end,
                  Places{(uint32_t)counted.first, (uint32_t)prompt_length(task)}, positions);
    if (seen.drafts > 0 && !strip(ARG_PARENTS)->given)
        in_range &= visit_ids(step, ARG_DRAFT_TOKENS, task->depth - seen.drafts, task->depth,
                              of_drafts, positions);
    else if (seen.drafts > 0 && thread_index() == THREADS - 1)
        visit_path(step, task->depth - seen.drafts, of_drafts, positions);
    in_range &= visit_ids(step, ARG_BIAS_IDS, 0, strip(ARG_BIAS_IDS)->length, Places{}, positions);
    return in_range;
}

// Finds the words that a bitmap of two levels must store, and clears them.
DEVICE void assign_words(Patches *patches, int words) {
    visit_all_ids(MARK_WORDS, words * 32);
    block_sync(); // the upper level is complete before it is counted
    for (int summary = thread_index(); summary * 32 < words; summary += THREADS) {
        const uint32_t count = count_bits(patches->stored[summary]);
        const uint32_t first = count ? atomic_add(&patches->stored_words, count) : 0;
        patches->first_words[summary] = first;
        for (uint32_t word = first; word < first + count; word++) patches->touched[word] = 0;
    }
    block_sync(); // the words exist before any bit is set in them
}

DEVICE void assign_entries(const Patches *patches, int words) {
    for (int word = thread_index(); word < words; word += THREADS) {
        const int stored = stored_word(patches, word);
        if (stored == NO_ENTRY) continue;
        uint32_t bits = patches->touched[stored];
        uint32_t entry = bits ? atomic_add(&on_chip()->patch_count, count_bits(bits)) : 0;
        patches->first_entries[stored] = entry;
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

DEVICE_CALL float cap_logit(float logit) { return softcapped(logit, softcap_of(&on_chip()->task)); }

DEVICE void work_out_logits(const Patches *patches) {
    const Task *task = &on_chip()->task;
    for (uint32_t entry = thread_index(); entry < on_chip()->patch_count; entry += THREADS) {
        const int id = on_chip()->slice.first_id + (int)patches->positions[entry];
        const int bias_end = has_dense_bias(task) ? id + 1 : (int)patches->logits[entry];
        const uint32_t history = patches->history[entry];
        const float count = history ? (float)(history & ~IN_HISTORY) : -1.0F;
        float capped = fetch_from(ARG_LOGITS, id);
        if (has_softcap(task)) capped = cap_logit(capped);
        const float biased = bias_end > 0 ? capped + fetch_from(ARG_BIAS, bias_end - 1) : capped;
        patches->logits[entry] = bits_of(history ? penalised(task, biased, count) : biased);
        if (strip(ARG_SAVED)->given)
            patches->history[entry] = bits_of(patch_slopes(task, capped, biased, count));
    }
}

// Under allowed_ids the patches give the tiles' maxima. A barrier must come between these two.
DEVICE void clear_tile_keys() {
    take_scratch(TILE_KEYS);
    for (int tile = thread_index(); tile < TILES; tile += THREADS)
        on_chip()->tile_keys[tile] = key_of(-INFINITY);
}

// Also bans what the mask does, and what is hidden. A vector holds 2^vector_shift positions.
DEVICE_CALL void raise_tile_keys(int vector_shift) {
    const Patches *patches = &on_chip()->patches;
    for (uint32_t entry = thread_index(); entry < on_chip()->patch_count; entry += THREADS) {
        const int position = (int)patches->positions[entry];
        const int id = on_chip()->slice.first_id + position;
        float logit = float_of(patches->logits[entry]);
        if (!mask_allows(strip(ARG_ALLOWED), id) ||
            (patches->hidden && priority_of(logit, id) >= patches->hidden))
            logit = -INFINITY;
        atomic_max(&on_chip()->tile_keys[position >> vector_shift & (TILES - 1)],
                   key_keeping_nan(logit));
        patches->logits[entry] = bits_of(logit);
    }
}

// Returns false if this thread saw an id out of range.
DEVICE_CALL bool build_patches(int words, int vector_shift) {
    Patches *patches = &on_chip()->patches;
    const Task *task = &on_chip()->task;
    int end = history_length(task);
    if (end > 0 && minds_padding(task))
        end = (int)block_max(unpadded_length(task, thread_index(), THREADS));
    if (thread_index() == 0) patches->history_end = end;
    uint32_t *top_level = patches->stored ? patches->stored : patches->touched;
    const int top_words = patches->stored ? divide_up(words, 32) : words;
    for (int word = thread_index(); word < top_words; word += THREADS) top_level[word] = 0;
    if (is_all_patches()) clear_tile_keys();
    block_sync(); // the bitmap is clear before any bit is set
    if (patches->stored) assign_words(patches, words);
    bool in_range = visit_all_ids(MARK_TOKENS, words * 32);
    block_sync(); // the bitmap is complete before it is counted
    assign_entries(patches, words);
    block_sync(); // entries exist before edits are recorded in them
    in_range &= visit_all_ids(RECORD_EDITS, words * 32);
    block_sync(); // counts are complete before they are used
    work_out_logits(patches);
    NO_UNROLL
    for (int kind = 0; kind < REPEAT_KINDS; kind++)
        if (acts_on_repeats(task, (RepeatKind)kind))
            in_range &= penalise_repeats((RepeatKind)kind, words * 32);
    if (is_all_patches()) raise_tile_keys(vector_shift);
    block_sync(); // logits are complete before the row is loaded
    return in_range;
}

#endif

// Works out the logits of the tokens that sparse biases and penalties touch, in time linear in
// their number. Repeats, bans and signs are unpredictable, so nothing here branches on them.
#ifndef SAMPLER_CPU_PATCHES_H
#define SAMPLER_CPU_PATCHES_H

#include "repeats.h"

#include "../common/edits.h"

// Entries past the last patch, which take the edits of banned tokens. They are used in turn, so
// that one store need not wait for the one before.
enum { SPARE_ENTRIES = 16 };

typedef enum {
    MARK_TOKENS,
    RECORD_REPEAT,
    RECORD_BIAS,
    RECORD_PROMPT,
    RECORD_GENERATED,
    RECORD_DRAFTED
} PatchStep;

INLINE bool is_written(const Patches *patches, uint64_t word) {
    return patches->written[word / WORD_BITS] >> (word % WORD_BITS) & 1;
}

// Returns false for an id out of range, which the caller may have written since it was checked.
INLINE bool visit_each(PatchStep step, int dtype, const Row *row, OperandId source, Strip ids,
                       int begin, int end) {
    const Patches patches = row->patches;
    const uint64_t length = (uint64_t)row->length;
    const bool is_all_listed = row->is_all_listed;
    ASSERT(owns_scratch(row, source == ARG_ALLOWED_IDS ? ALLOWED_BITMAP : PATCH_BITMAP));
    float *biases = step == MARK_TOKENS ? NULL : owned_scratch(row, PATCH_BIASES);
    Loose32 *counts = step == MARK_TOKENS ? NULL : owned_scratch(row, PATCH_COUNTS);
    for (int i = begin; i < end; i++) {
        const uint64_t id = (uint64_t)read_once(read_integer(strip_address(&ids, i), dtype));
        if (__builtin_expect(id >= length, false)) {
            if (!id_in_range(source, (int64_t)id, row->length)) return false;
            continue;
        }
        if (step == MARK_TOKENS) {
            // A byte at a time: likely tokens lie in a few words, and updates of one word wait for
            // each other.
            ((uint8_t *)patches.touched)[id / 8] |= (uint8_t)(1 << (id % 8));
            continue;
        }
        if (is_all_listed && !is_written(&patches, id / WORD_BITS)) continue;
        const int64_t up_to_here = (int64_t)(patches.touched[id / WORD_BITS] << (~id % WORD_BITS));
        const int own =
            patches.first_entries[id / WORD_BITS] + __builtin_popcountll((uint64_t)up_to_here) - 1;
        // The token's own bit is the sign of `up_to_here`. It is clear if the token is banned.
        const int spare = patches.count + (i & (SPARE_ENTRIES - 1));
        const uint32_t entry = (uint32_t)(spare + ((own - spare) & (int)(up_to_here >> 63)));
        patches.ids[entry] = (int32_t)id;
        const uint32_t times = step == RECORD_DRAFTED ? row->drafts.counts[i] : 1;
        if (step == RECORD_BIAS)
            biases[entry] = strip_float(task_strip(row->task, ARG_BIAS), i);
        else if (step == RECORD_REPEAT)
            ((float *)owned_scratch(row, REPEAT_PENALTIES))[entry] = row->repeat_penalties[i];
        else
            counts[entry] =
                step == RECORD_PROMPT ? 0 : (uint32_t)larger((int32_t)counts[entry], 0) + times;
    }
    return true;
}

INLINE bool visit_ids(PatchStep step, const Row *row, OperandId source, int begin, int end) {
    const Strip ids = *task_strip(row->task, source);
    bool in_range = false;
    WITH_ID_DTYPE(ids.dtype, in_range = visit_each(step, dtype, row, source, ids, begin, end));
    return in_range;
}

INLINE void visit_counted(PatchStep step, const Row *row, const TokenCounts *tokens) {
    const Strip ids = {
        (char *)tokens->ids, sizeof(int32_t), tokens->size, SAMPLER_INT32, true, false};
    visit_each(step, SAMPLER_INT32, row, ARG_DRAFT_TOKENS, ids, 0, tokens->size);
}

// Visits the last `count` draft tokens.
INLINE void visit_drafts(PatchStep step, const Row *row, int count) {
    if (count > 0 && count == row->task->depth) {
        visit_counted(step, row, &row->drafts);
        return;
    }
    for (int back = 0; back < count; back++) {
        int64_t id = recent_token(row->task, row->history_end, back);
        const Strip one = {(char *)&id, sizeof id, 1, SAMPLER_INT64, true, false};
        visit_each(step == RECORD_DRAFTED ? RECORD_GENERATED : step, SAMPLER_INT64, row,
                   ARG_DRAFT_TOKENS, one, 0, 1);
    }
}

static bool mark(const Row *row, OperandId source, int begin, int end) {
    return visit_ids(MARK_TOKENS, row, source, begin, end);
}

// Comes before the patches are entered. Returns false for an id out of range.
INLINE bool read_history(Row *row) {
    const Task *task = row->task;
    row->history_end = history_length(task);
    if (row->history_end > 0 && minds_padding(task)) row->history_end = unpadded_length(task, 0, 1);
    return !seeks_repeats(task) || find_repeats(row);
}

INLINE bool has_patches(const Row *row) {
    const Task *task = row->task;
    return task_strip(task, ARG_BIAS_IDS)->length > 0 || row->repeats.size > 0 ||
           ((row->history_end > 0 || task->depth > 0) && penalty_window(task) > 0);
}

// Gives an entry to each token that an edit names, and takes it out of the visible ones. Returns
// false for an id out of range.
static bool enter_edited(Row *row) {
    const Task *task = row->task;
    Patches *patches = &row->patches;
    const int words = row->chunks * CHUNK_WORDS;
    uint64_t *restrict touched = take_scratch(row, PATCH_BITMAP);
    memset(touched, 0, (size_t)words * sizeof *touched);
    const Stretch seen = stretch_of(task, row->history_end, penalty_window(task));
    if (!mark(row, ARG_BIAS_IDS, 0, task_strip(task, ARG_BIAS_IDS)->length) ||
        !mark(row, ARG_HISTORY, seen.first, row->history_end))
        return false;
    visit_drafts(MARK_TOKENS, row, seen.drafts);
    visit_counted(MARK_TOKENS, row, &row->repeats);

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
    // record_edits gives each entry its id. If the caller changes the ids first, it may miss one,
    // which must still be in range.
    memset(patches->ids, 0, (size_t)count * sizeof *patches->ids);
    return true;
}

// Returns false for an id out of range.
static bool record_edits(Row *row) {
    const Task *task = row->task;
    float *biases = take_scratch(row, PATCH_BIASES);
    Loose32 *counts = take_scratch(row, PATCH_COUNTS);
    for (int i = 0; i < row->patches.count + SPARE_ENTRIES; i += LANES) {
        store(biases + i, splat(-0.0F)); // adding this changes nothing, not even -0.0
        store(counts + i, splat(float_of(UINT32_MAX)));
    }
    if (!has_patches(row)) return true;
    if (row->repeats.size > 0) {
        memset(take_scratch(row, REPEAT_PENALTIES), 0,
               (size_t)whole_vectors(row->patches.count) * sizeof(float));
        visit_counted(RECORD_REPEAT, row, &row->repeats);
    }
    const int end = row->history_end;
    const Stretch seen = stretch_of(task, end, penalty_window(task));
    const int prompt = larger(seen.first, smaller(prompt_length(task), end));
    const bool in_range =
        visit_ids(RECORD_BIAS, row, ARG_BIAS_IDS, 0, task_strip(task, ARG_BIAS_IDS)->length) &&
        visit_ids(RECORD_PROMPT, row, ARG_HISTORY, seen.first, prompt) &&
        visit_ids(RECORD_GENERATED, row, ARG_HISTORY, prompt, end);
    visit_drafts(RECORD_DRAFTED, row, seen.drafts);
    return in_range;
}

INLINE void fetch_patched(int dtype, Patches patches, const char *row_logits) {
#pragma GCC unroll 4
    for (int i = 0; i < patches.count; i++)
        patches.logits[i] =
            read_float(row_logits + (size_t)patches.ids[i] * (size_t)element_bytes(dtype), dtype);
}

// After any softcap, which only a row that is all listed has yet to get.
static void fetch_patches(const Row *row) {
    const Patches patches = row->patches;
    if (is_packed_floats(&row->logits))
        WITH_FLOAT_DTYPE(row->logits.dtype, fetch_patched(dtype, patches, row->logits.data));
    else
        for (int i = 0; i < patches.count; i++)
            patches.logits[i] = strip_float(&row->logits, patches.ids[i]);
    store(patches.logits + patches.count, splat(0.0F));
    if (row->is_all_listed && has_softcap(row->task))
        for (int i = 0; i < patches.count; i += LANES)
            store(patches.logits + i, softcapped(load(patches.logits + i), softcap_of(row->task)));
}

// Pads the logits with -inf to a whole vector.
INLINE void work_out_patches(Row *row, bool with_slopes) {
    const Patches patches = row->patches;
    const Task *task = row->task;
    float *biases = owned_scratch(row, PATCH_BIASES);
    const Loose32 *all_counts = owned_scratch(row, PATCH_COUNTS);
    float *slopes = with_slopes ? take_scratch(row, PATCH_SLOPES) : NULL;
    fetch_patches(row);
    for (int i = 0; i < patches.count && row->has_dense_bias; i++)
        biases[i] = strip_float(task_strip(task, ARG_BIAS), patches.ids[i]);
    for (int i = 0; i < patches.count; i += LANES) {
        const Floats capped = load(patches.logits + i);
        const Floats biased = capped + load(biases + i);
        const Floats counts = floats_from_integers(as_words(load(all_counts + i)));
        store(patches.logits + i, penalised(task, biased, counts));
        if (with_slopes) store(slopes + i, patch_slopes(task, capped, biased, counts));
    }
    for (int i = 0; i < patches.count && row->repeats.size > 0; i += LANES) {
        const float *penalties = owned_scratch(row, REPEAT_PENALTIES);
        store(patches.logits + i,
              less_repeat_penalty(load(patches.logits + i), load(penalties + i)));
    }
    store(patches.logits + patches.count, splat(-INFINITY));
}

#endif

// The one loader: chunks of a row as floats, after its edits.
#ifndef SAMPLER_CPU_LOAD_H
#define SAMPLER_CPU_LOAD_H

#include "allowed_ids.h"

static void pack_booleans(Strip mask, int words, Loose32 *bits) {
    int word = 0;
    if (mask.step == 1)
        for (; word < mask.length / 32; word++)
            bits[word] = bits_of_booleans(mask.data + (ptrdiff_t)word * 32);
    for (; word < words; word++) {
        char booleans[32] = {0};
        for (int i = 0; i < smaller(32, mask.length - word * 32); i++)
            booleans[i] = *strip_address(&mask, word * 32 + i);
        bits[word] = bits_of_booleans(booleans);
    }
}

static void copy_mask(Row *row) {
    const Strip *mask = task_strip(row->task, ARG_ALLOWED);
    const int words = row->chunks * CHUNK / 32;
    Loose32 *visible = (Loose32 *)row->visible;
    if (!mask->given) {
        memset(visible, 0xFF, (size_t)words * sizeof *visible);
        return;
    }
    if (mask->dtype == SAMPLER_BOOL) {
        pack_booleans(*mask, words, visible);
        return;
    }
    const int copied = mask->step == sizeof *visible ? smaller(mask->length, words) : 0;
    if (copied > 0) memcpy(visible, mask->data, (size_t)copied * sizeof *visible);
    for (int word = copied; word < words; word++) visible[word] = allowed_word(mask, word);
}

// For allowed_ids so many that a mask is quicker than a list. Returns false for one out of range.
static bool hide_unlisted(Row *row) {
    const int words = row->chunks * CHUNK_WORDS;
    uint64_t *listed = take_scratch(row, ALLOWED_BITMAP);
    uint64_t *restrict visible = row->visible;
    memset(listed, 0, (size_t)words * sizeof *listed);
    if (!mark(row, ARG_ALLOWED_IDS, 0, task_strip(row->task, ARG_ALLOWED_IDS)->length))
        return false;
    for (int word = 0; word < words; word++) visible[word] &= listed[word];
    return true;
}

INLINE void reset_row(Row *row) {
    disown_rooms(&row->owners);
    row->logits = *task_strip(row->task, ARG_LOGITS);
    row->list.floor = NOTHING_LISTED;
    row->patches.count = 0;
    row->repeats.size = 0;
    row->stored_weights = NULL;
    row->has_dense_bias = has_dense_bias(row->task) && !row->ignores_edits;
    row->is_all_listed = row->has_few_ids && !row->ignores_edits;
}

static void copy_logits(Row *row) {
    const float cap = softcap_of(row->task);
    if (row->logits.step != element_bytes(row->logits.dtype)) row->upcoming_bytes = 0;
    if (cap == 0.0F) read_span(&row->logits, 0, row->length, -INFINITY, row->packed);
    for (int first = 0; cap != 0.0F && first < row->length; first += CHUNK) {
        const int count = smaller(CHUNK, row->length - first);
        float *copy = row->packed + first;
        const Span span = view_span(&row->logits, first, count, -INFINITY, copy);
        for (int i = 0; i < count; i += LANES) store(copy + i, softcapped(span_load(span, i), cap));
    }
    row->logits =
        (Strip){(char *)row->packed, sizeof(float), row->length, SAMPLER_FLOAT32, true, false};
}

// Readies the loader. Returns false if an id is out of range.
INLINE bool open_row(Row *row) {
    const Task *task = row->task;
    // Elements with gaps between them are slow to read, and so is a softcap, so that is done once.
    if (row->logits.step != element_bytes(row->logits.dtype) || has_softcap(task)) copy_logits(row);
    row->is_buffered = row->has_dense_bias || !is_packed_floats(&row->logits);
    row->hides_tokens = false;
    if (row->ignores_edits) return true;
    if (!read_history(row)) return false;
    const bool sparse = has_patches(row);
    const bool has_ids = task_strip(task, ARG_ALLOWED_IDS)->given;
    row->hides_tokens = sparse || has_ids || task_strip(task, ARG_ALLOWED)->given;
    if (row->hides_tokens) copy_mask(row);
    if (has_ids && !hide_unlisted(row)) return false;
    return !sparse || (enter_edited(row) && record_edits(row));
}

// The row as it lies in memory, for the passes that read every chunk. Patched tokens are at -inf,
// and it must not be buffered.
INLINE Source row_source(int dtype, const Row *row, bool hides_tokens, ptrdiff_t first) {
    return (Source){row->logits.data + first * element_bytes(dtype), dtype, hides_tokens,
                    (const uint8_t *)row->visible + (first >> 3), (int)(first & 7)};
}

// Runs `call` with the constants `dtype` and `hides_tokens` in scope.
#define WITH_ROW_LAYOUT(row, call)                                                                 \
    do {                                                                                           \
        if ((row)->hides_tokens) {                                                                 \
            const bool hides_tokens = true;                                                        \
            WITH_FLOAT_DTYPE((row)->logits.dtype, call);                                           \
        } else {                                                                                   \
            const bool hides_tokens = false;                                                       \
            WITH_FLOAT_DTYPE((row)->logits.dtype, call);                                           \
        }                                                                                          \
    } while (0)

INLINE void copy_source(Source source, int count, float *buffer) {
#pragma GCC unroll 16
    for (int i = 0; i < count; i += LANES) store(buffer + i, source_load(&source, i));
}

// A span before its patches, whose tokens are left at -inf.
static Span load_unpatched(const Row *row, int first, int count, float *buffer) {
    Span span = view_span(&row->logits, first, count, -INFINITY, buffer);
    if (row->has_dense_bias) {
        _Alignas(64) float bias_buffer[CHUNK];
        const Span bias =
            view_span(task_strip(row->task, ARG_BIAS), first, count, 0.0F, bias_buffer);
        for (int i = 0; i < count; i += LANES)
            store(buffer + i, span_load(span, i) + span_load(bias, i));
        span = (Span)buffer;
    }
    if (!row->hides_tokens) return span;
    const Source source = {span, SAMPLER_FLOAT32, true, (const uint8_t *)row->visible + first / 8,
                           0};
    if (count == CHUNK)
        copy_source(source, CHUNK, buffer);
    else
        copy_source(source, count, buffer);
    return (Span)buffer;
}

INLINE void apply_patches(Patches patches, int first, int count, float *buffer) {
    const int end = patches.first_entries[divide_up(first + count, WORD_BITS)];
    for (int entry = patches.first_entries[first / WORD_BITS]; entry < end; entry++)
        buffer[(uint32_t)(patches.ids[entry] - first) % CHUNK] = patches.logits[entry];
}

// Whether the row differs from the floats that lie in memory.
INLINE bool is_edited(const Row *row) { return row->hides_tokens || row->is_buffered; }

// At most a chunk, from a multiple of WORD_BITS and up to another or to the row's end. Padded with
// -inf to a whole vector. An edited span is always in the buffer.
INLINE Span load_span(const Row *row, int first, int count, float *buffer) {
    ASSERT(first % WORD_BITS == 0 && count <= CHUNK && first + count <= row->length);
    ASSERT(!row->is_all_listed);
    if (!is_edited(row)) return view_span(&row->logits, first, count, -INFINITY, buffer);
    const Span span = load_unpatched(row, first, count, buffer);
    if (row->patches.count > 0) apply_patches(row->patches, first, count, buffer);
    return span;
}

static float lone_logit(const Row *row, int id) {
    if (row->is_all_listed) return listed_logit(&row->list, id);
    if (!row->hides_tokens && !row->has_dense_bias) return strip_float(&row->logits, id);
    _Alignas(64) float buffer[CHUNK];
    const int first = id & -WORD_BITS;
    const Span span = load_span(row, first, smaller(WORD_BITS, row->length - first), buffer);
    return span_value(span, id - first);
}

INLINE TokenValues backend_token(Row *row, int id) {
    const Strip *draft = task_strip(row->task, ARG_DRAFT_PROBS);
    return (TokenValues){lone_logit(row, id),
                         weighs_draft(row->task) ? strip_float(draft, id) : 0.0F};
}

#endif

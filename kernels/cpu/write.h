// The write primitives: a dense result, and the list of the top tokens.
#ifndef SAMPLER_CPU_WRITE_H
#define SAMPLER_CPU_WRITE_H

#include "select.h"

#include <stdlib.h>

// Tuned: writing one token by itself costs about as much as writing this many in a chunk.
enum { TOKENS_PER_SCATTERED = 6 };

INLINE void output_each(int kind, Output output, Span values, int count, char *to) {
    for (int i = 0; i < count; i += LANES)
        store(to + (ptrdiff_t)i * 4, output_of(&output, kind, span_load(values, i)));
}

// As if every token were kept.
INLINE void output_span(const Output *output, Span values, int count, char *to) {
    switch (output->kind) {
    case OUTPUT_PROBS: store_weights(&output->measure, values, count, output->factor, to); break;
    case OUTPUT_GIVEN_PROBS: output_each(OUTPUT_GIVEN_PROBS, *output, values, count, to); break;
    case OUTPUT_LOGPROBS: output_each(OUTPUT_LOGPROBS, *output, values, count, to); break;
    default: output_each(OUTPUT_LOGITS, *output, values, count, to);
    }
}

static void output_chunk(const Output *output, const Traversal *traversal, Priority cut, int index,
                         char *to) {
    _Alignas(64) float buffer[CHUNK];
    _Alignas(64) float unfiltered[CHUNK];
    const Chunk chunk = traversal_chunk(traversal, index, buffer);
    if (cut == KEEP_ALL) {
        output_span(output, chunk.values, chunk.count, to);
        return;
    }
    Span results = chunk.values;
    if (output->kind != OUTPUT_LOGITS) {
        output_span(output, chunk.values, chunk.count, (char *)unfiltered);
        results = (Span)unfiltered;
    }
    const Sieve sieve = sieve_of(traversal, &chunk);
    const Floats fill = splat(output->fill);
    for (int i = 0; i < sieve.count; i += LANES)
        store(to + (ptrdiff_t)i * 4, choose(kept_lanes(&sieve, i), span_load(results, i), fill));
}

// For at least a vector. Stores that straddle cache lines take twice as long, so only the first and
// last do.
INLINE void fill_packed(int dtype, bool is_cached, char *data, int count, Floats fill) {
    const ptrdiff_t size = element_bytes(dtype);
    store_as(dtype, data, fill);
    store_as(dtype, data + (count - LANES) * size, fill);
#ifdef __x86_64__
    // A string instruction writes whole cache lines without first reading them. It is slow to
    // start, and the length that repays that is tuned.
    if (LANES > 1 && !is_cached && count >= 4 * CHUNK) {
        const uint32_t word = *(const Loose32 *)data;
        size_t words = (size_t)(count * size) / sizeof word;
        __asm__ volatile("rep stosl" : "+D"(data), "+c"(words) : "a"(word) : "memory");
        return;
    }
#endif
    (void)is_cached;
#pragma GCC unroll 4
    for (int i = aligned_start(dtype, data); i < count - LANES; i += LANES)
        store_as(dtype, data + i * size, fill);
}

static void fill_dense(const Row *row, Strip dense, float fill) {
    if (!is_packed_floats(&dense) || dense.length < LANES)
        for (int id = 0; id < dense.length; id++) strip_set_float(&dense, id, fill);
    else
        WITH_FLOAT_DTYPE(dense.dtype, fill_packed(dtype, row->fits_cache, dense.data, dense.length,
                                                  splat(fill)));
}

INLINE void scatter(int dtype, Strip dense, const float *ids, const float *results, int count) {
    dense.dtype = (uint8_t)dtype;
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) strip_set_float(&dense, (int)ids[i], results[i]);
}

static void scatter_list(const Row *row, const Output *output, Priority cut, Strip dense) {
    _Alignas(64) float results[CHUNK];
    const Traversal traversal = traversal_of(row, cut, true);
    fill_dense(row, dense, output->fill);
    for (int index = 0; index < traversal.chunks; index++) {
        output_chunk(output, &traversal, cut, index, (char *)results);
        WITH_FLOAT_DTYPE(dense.dtype,
                         scatter(dtype, dense, row->list.ids + (ptrdiff_t)index * CHUNK, results,
                                 chunk_length(traversal.length, index)));
    }
}

// Probabilities from stored weights, or log-probabilities from logits. The result may lie over its
// source, so the unaligned ends are read before anything is written.
INLINE void map_packed(int kind, int dtype, Output output, const char *from, int count, char *to) {
    const Source source = {from, kind == OUTPUT_PROBS ? SAMPLER_FLOAT32 : dtype, false, NULL, 0};
    const ptrdiff_t size = element_bytes(dtype);
    const Floats first = finish_output(&output, kind, source_load(&source, 0));
    const Floats last = finish_output(&output, kind, source_load(&source, count - LANES));
    for (int i = aligned_start(dtype, to); i < count - LANES; i += LANES)
        store_as(dtype, to + i * size, finish_output(&output, kind, source_load(&source, i)));
    store_as(dtype, to, first);
    store_as(dtype, to + (count - LANES) * size, last);
}

// The quick ways to write an unfiltered row's whole chunks. Returns how many it wrote.
static int write_unfiltered(const Row *row, const Output *output, Strip dense) {
    const int chunks = row->length / CHUNK;
    const int count = chunks * CHUNK;
    if (chunks == 0 || !is_packed_floats(&dense)) return 0;
    const bool is_plain = !is_edited(row) && dense.dtype == row->logits.dtype;
    if (row->stored_weights) {
        ASSERT(row->stored_weights == dense.data || owns_scratch(row, STORED_WEIGHTS));
        WITH_FLOAT_DTYPE(dense.dtype, map_packed(OUTPUT_PROBS, dtype, *output, row->stored_weights,
                                                 count, dense.data));
    } else if (is_plain && output->kind == OUTPUT_LOGITS) {
        if (dense.data != row->logits.data)
            memcpy(dense.data, row->logits.data, (size_t)count * (size_t)dense.step);
    } else if (is_plain && output->kind == OUTPUT_LOGPROBS) {
        WITH_FLOAT_DTYPE(dense.dtype, map_packed(OUTPUT_LOGPROBS, dtype, *output, row->logits.data,
                                                 count, dense.data));
    } else {
        return 0;
    }
    return chunks;
}

static void write_chunks(const Row *row, const Output *output, Priority cut, Strip dense) {
    _Alignas(64) float results[CHUNK];
    const Traversal traversal = traversal_of(row, cut, false);
    for (int index = cut == KEEP_ALL ? write_unfiltered(row, output, dense) : 0;
         index < traversal.chunks; index++) {
        const int count = chunk_length(traversal.length, index);
        const bool direct = is_direct(&dense, count);
        char *to = direct ? strip_address(&dense, index * CHUNK) : (char *)results;
        if (is_cold(&traversal, index)) {
            const Floats fill = splat(output->fill);
            for (int i = 0; i < count; i += LANES) store(to + (ptrdiff_t)i * 4, fill);
        } else {
            output_chunk(output, &traversal, cut, index, to);
        }
        if (!direct) write_span(&dense, index * CHUNK, count, results);
    }
}

INLINE void backend_write(Row *row, const Output *output, Priority cut) {
    const Strip dense = *task_strip(row->task, OUT_DENSE);
    if (output->kind == OUTPUT_FILL)
        fill_dense(row, dense, output->fill);
    else if (row->is_all_listed ||
             (is_listed(row, cut) && row->list.length < row->length / TOKENS_PER_SCATTERED))
        scatter_list(row, output, cut, dense);
    else
        write_chunks(row, output, cut, dense);
}

static int higher_priority_first(const void *a, const void *b) {
    const Priority first = *(const Loose64 *)a;
    const Priority second = *(const Loose64 *)b;
    return (first < second) - (first > second);
}

INLINE void backend_write_top(Row *row, const Output *output, int count) {
    const Priority cut = row_select(row, measure_count(), (uint64_t)count, KEEP_ALL, 0);
    ASSERT(owns_scratch(row, SHORTLIST));
    Loose64 *priorities = take_scratch(row, TOP_TOKENS);
    int found = 0;
    for (int i = 0; i < row->list.length; i++) {
        priorities[found] = priority_of(row->list.values[i], (int)row->list.ids[i]);
        found += priorities[found] >= cut;
    }
    qsort(priorities, (size_t)found, sizeof *priorities, higher_priority_first);
    for (int place = 0; place < smaller(found, count); place++)
        write_top_token(row->task, output, place, priorities[place]);
    for (int place = found; place < count; place++) write_top_padding(row->task, place, -INFINITY);
}

#endif

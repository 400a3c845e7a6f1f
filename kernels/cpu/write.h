// The write primitives: a dense result, and the list of the top tokens.
#ifndef SAMPLER_CPU_WRITE_H
#define SAMPLER_CPU_WRITE_H

#include "select.h"

#include <stdlib.h>

// Writing one token by itself costs about as much as writing this many in a block.
enum { TOKENS_PER_SCATTERED = 16 };

SHARED void output_each(int kind, Output output, Span values, int count, char *to) {
    for (int i = 0; i < count; i += LANES)
        store(to + (ptrdiff_t)i * 4, output_of(&output, kind, span_load(values, i)));
}

// As if every token were kept.
SHARED void output_span(const Output *output, Span values, int count, char *to) {
    switch (output->kind) {
    case OUTPUT_PROBS: store_weights(&output->measure, values, count, output->factor, to); break;
    case OUTPUT_GIVEN_PROBS: output_each(OUTPUT_GIVEN_PROBS, *output, values, count, to); break;
    case OUTPUT_LOGPROBS: output_each(OUTPUT_LOGPROBS, *output, values, count, to); break;
    default: output_each(OUTPUT_LOGITS, *output, values, count, to);
    }
}

static void output_block(const Output *output, const Walk *walk, Rank cut, int index, char *to) {
    _Alignas(64) float buffer[BLOCK];
    _Alignas(64) float unfiltered[BLOCK];
    const Block block = walk_block(walk, index, buffer);
    if (cut == KEEP_ALL) {
        output_span(output, block.values, block.count, to);
        return;
    }
    Span results = block.values;
    if (output->kind != OUTPUT_LOGITS) {
        output_span(output, block.values, block.count, (char *)unfiltered);
        results = (Span)unfiltered;
    }
    const Sieve sieve = sieve_of(walk, &block);
    const Floats fill = splat(output->fill);
    for (int i = 0; i < sieve.count; i += LANES)
        store(to + (ptrdiff_t)i * 4, choose(kept_lanes(&sieve, i), span_load(results, i), fill));
}

static void fill_dense(Strip dense, float fill) {
    _Alignas(64) float fills[BLOCK];
    if (fill == 0.0F && is_packed_floats(&dense)) {
        memset(dense.data, 0, (size_t)dense.length * (size_t)dense.step);
        return;
    }
    for (int i = 0; i < BLOCK; i += LANES) store(fills + i, splat(fill));
    for (int first = 0; first < dense.length; first += BLOCK)
        write_span(&dense, first, smaller(BLOCK, dense.length - first), fills);
}

// For a short list, which also frees the result from the row that it may overwrite.
static void scatter_list(const Row *row, const Output *output, Rank cut, Strip dense) {
    _Alignas(64) float results[BLOCK];
    const Walk walk = walk_of(row, cut, true);
    fill_dense(dense, output->fill);
    for (int index = 0; index < walk.blocks; index++) {
        output_block(output, &walk, cut, index, (char *)results);
        const float *ids = row->list.ids + (ptrdiff_t)index * BLOCK;
        for (int i = 0; i < block_length(walk.length, index); i++)
            strip_set_float(&dense, (int)ids[i], results[i]);
    }
}

static void write_blocks(const Row *row, const Output *output, Rank cut, Strip dense) {
    _Alignas(64) float results[BLOCK];
    const Walk walk = walk_of(row, cut, false);
    for (int index = 0; index < walk.blocks; index++) {
        const int count = block_length(walk.length, index);
        const bool direct = is_direct(&dense, count);
        char *to = direct ? strip_address(&dense, index * BLOCK) : (char *)results;
        if (is_cold(&walk, index)) {
            const Floats fill = splat(output->fill);
            for (int i = 0; i < count; i += LANES) store(to + (ptrdiff_t)i * 4, fill);
        } else {
            output_block(output, &walk, cut, index, to);
        }
        if (!direct) write_span(&dense, index * BLOCK, count, results);
    }
}

SHARED void row_write(Row *row, const Output *output, Rank cut) {
    const Strip dense = *task_strip(row->task, OUT_DENSE);
    if (output->kind == OUTPUT_FILL)
        fill_dense(dense, output->fill);
    else if (is_listed(row, cut) && row->list.length < row->length / TOKENS_PER_SCATTERED)
        scatter_list(row, output, cut, dense);
    else
        write_blocks(row, output, cut, dense);
}

static int earlier_rank_first(const void *a, const void *b) {
    const Rank first = *(const Loose64 *)a;
    const Rank second = *(const Loose64 *)b;
    return (first < second) - (first > second);
}

SHARED void row_write_top(Row *row, const Output *output, int count) {
    const Rank cut = row_select(row, measure_count(), (uint64_t)count, KEEP_ALL, 0);
    Loose64 *ranks = (Loose64 *)row->work[0];
    int found = 0;
    for (int i = 0; i < row->list.length; i++) {
        ranks[found] = rank_of(row->list.values[i], (int)row->list.ids[i]);
        found += ranks[found] >= cut;
    }
    qsort(ranks, (size_t)found, sizeof *ranks, earlier_rank_first);
    for (int place = 0; place < smaller(found, count); place++)
        write_top_token(row->task, output, place, ranks[place]);
}

#endif

// The write primitives: a dense result, and the list of the top tokens.
#ifndef SAMPLER_CPU_WRITE_H
#define SAMPLER_CPU_WRITE_H

#include "select.h"

#include <stdlib.h>

SHARED void output_block(int kind, const Output *output, const Walk *walk, bool all_kept,
                         const Block *block, char *to) {
    for (int i = 0; i < block->count; i += LANES) {
        const Floats values = span_load(block->values, i);
        Floats results = output_of(output, kind, values);
        if (!all_kept)
            results = choose(kept_lanes(walk, block, i, values), results, splat(output->fill));
        store(to + (ptrdiff_t)i * 4, results);
    }
}

static void write_dense(const Row *row, Output output, Rank cut, Strip dense) {
    _Alignas(64) float buffer[BLOCK];
    _Alignas(64) float results[BLOCK];
    const Walk walk = walk_of(row, cut, false);
    const bool all_kept = cut == KEEP_ALL;
    for (int index = 0; index < walk.blocks; index++) {
        const int count = block_length(walk.length, index);
        const bool direct = is_direct(&dense, count);
        char *to = direct ? strip_address(&dense, index * BLOCK) : (char *)results;
        if (output.kind == OUTPUT_FILL || is_cold(&walk, index)) {
            for (int i = 0; i < count; i += LANES) store(to + (ptrdiff_t)i * 4, splat(output.fill));
        } else {
            const Block block = walk_block(&walk, index, buffer);
            switch (output.kind) {
            case OUTPUT_PROBS:
                output_block(OUTPUT_PROBS, &output, &walk, all_kept, &block, to);
                break;
            case OUTPUT_LOGPROBS:
                output_block(OUTPUT_LOGPROBS, &output, &walk, all_kept, &block, to);
                break;
            case OUTPUT_LOGITS:
                output_block(OUTPUT_LOGITS, &output, &walk, all_kept, &block, to);
                break;
            default: output_block(OUTPUT_GIVEN_PROBS, &output, &walk, all_kept, &block, to);
            }
        }
        if (!direct) write_span(&dense, index * BLOCK, count, results);
    }
}

SHARED void row_write(Row *row, const Output *output, Rank cut) {
    write_dense(row, *output, cut, *task_strip(row->task, OUT_DENSE));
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

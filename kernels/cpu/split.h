// Bounds on the weight of a cut and of the whole row, with as little reading as will do.
#ifndef SAMPLER_CPU_SPLIT_H
#define SAMPLER_CPU_SPLIT_H

#include "total.h"

// Tuned: listing the tokens of more than one tile in this many costs about as much as a rough pass.
enum { TILES_PER_LISTED = 8 };

// The maxima of tiles are different tokens, and those under `value` are not ahead of any at it.
static uint64_t weigh_tiles_below(const Row *row, Measure measure, float value) {
    const int tiles = row->chunks * LANES;
    uint64_t total = 0;
    for (int first = 0; first < tiles; first += TALLY_CAPACITY) {
        const int count = smaller(TALLY_CAPACITY, tiles - first);
        Tally tally = empty_tally();
#pragma GCC unroll 4
        for (int i = first; i < first + count; i += LANES) {
            const Floats maxima = load(row->tile_maxima + i);
            tally_add(&tally, or_zero(above(splat(value), maxima), logit_weight(&measure, maxima)));
        }
        total += tally_total(tally, count);
    }
    return total;
}

// One pass gives both. The chunk in which the cut's ties end is weighed exactly, as a partial one
// is.
__attribute__((noinline)) static Split split_roughly(Row *row, Measure measure, Priority cut) {
    _Alignas(64) float buffer[CHUNK];
    const RoughMeasure rough = rough_measure(&measure);
    const Traversal traversal = traversal_of(row, cut, false);
    RoughTotals sums = {0, 0};
    for (int index = 0; index < traversal.chunks; index++) {
        const Chunk chunk = traversal_chunk(&traversal, index, buffer);
        prefetch_upcoming(row, CHUNK * element_bytes(row->logits.dtype));
        const RoughTotals own =
            chunk.count < CHUNK || index == traversal.last_id / CHUNK
                ? (RoughTotals){chunk_total(&traversal, &measure, KEEP_ALL, &chunk),
                                chunk_total(&traversal, &measure, cut, &chunk)}
                : rough_totals(&rough, span_source(chunk.values), CHUNK, true,
                               lowest_kept_in(&traversal, index));
        sums = (RoughTotals){sums.all + own.all, sums.part + own.part};
    }
    return (Split){rough_bounds(row, sums.part), rough_bounds(row, sums.all)};
}

static Split find_split(Row *row, Measure measure, Priority cut, Effort effort) {
    Split split = {UNKNOWN_BOUNDS, UNKNOWN_BOUNDS};
    if (effort == EFFORT_LIST && !is_listed(row, cut))
        gather_within(row, cut, row->chunks * LANES / TILES_PER_LISTED);
    if (!is_listed(row, cut))
        return effort == EFFORT_PASS ? split_roughly(row, measure, cut) : split;
    if (effort == EFFORT_PASS)
        return (Split){UNKNOWN_BOUNDS, rough_bounds(row, rough_unfiltered_total(row, &measure))};
    split.whole.low = sum_weights(&measure, (Span)row->list.values, (int)row->list.length);
    if (effort == EFFORT_LIST)
        split.part.low = split.part.high = find_total(row, measure, cut, false);
    else
        split.whole.low += weigh_tiles_below(row, measure, priority_value(row->list.floor));
    return split;
}

INLINE bool backend_splits(const Row *row, Measure measure) {
    return repays_rough_total(row, &measure);
}

INLINE Split backend_split(Row *row, Measure measure, Priority cut, Effort effort) {
    return find_split(row, measure, cut, effort);
}

#endif

// The moments of a row's logits, in one pass.
#ifndef SAMPLER_CPU_MOMENTS_H
#define SAMPLER_CPU_MOMENTS_H

#include "shortlist.h"

static Moments find_moments(Row *row, float scale) {
    _Alignas(64) float buffer[CHUNK];
    const Traversal traversal = traversal_of(row, KEEP_ALL, row->is_all_listed);
    const float max = row->max;
    Moments moments = {0, 0, 0, 0.0F};
    Floats lowest = splat(max);
    for (int index = 0; index < traversal.chunks; index++) {
        const Chunk chunk = traversal_chunk(&traversal, index, buffer);
        MomentTallies tallies = no_moments();
        tallies.lowest = lowest;
        prefetch_upcoming(row, 512);
        for (int i = 0; i < chunk.count; i += LANES)
            tally_moments(&tallies, span_load(chunk.values, i), max, scale);
        moments.count += sum_of_lanes(tallies.count);
        moments.depths += tally_total(tallies.depths, chunk.count);
        moments.squares += tally_total(tallies.squares, chunk.count);
        lowest = tallies.lowest;
    }
    moments.lowest = -max_of_lanes(-lowest);
    return moments;
}

INLINE Moments backend_moments(Row *row, float scale) { return find_moments(row, scale); }

#endif

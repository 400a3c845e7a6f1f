// The measure of a cut, from the shortlist or from the row, and bounds on the whole row's.
#ifndef SAMPLER_CPU_TOTAL_H
#define SAMPLER_CPU_TOTAL_H

#include "unfiltered.h"

// All tuned, and only for speed.
enum {
    SHORTEST_ROUGH_ROW = 4096,
    // A tail is heavy if so many tiles, or seven in eight, hold a weight of 2^this or more.
    HEAVY_TAIL_TILES = 2800,
    HEAVY_TAIL_EXPONENT = -14,
};

INLINE Traversal traversal_to_weigh(const Row *row, Priority cut) {
    return traversal_of(row, cut, is_listed(row, cut));
}

// The draft probabilities of a chunk's tokens, padded with 0.
INLINE Span draft_beside(const Traversal *traversal, const Chunk *chunk, float *buffer) {
    const Strip *draft = task_strip(traversal->row->task, ARG_DRAFT_PROBS);
    if (!traversal->listed) return view_span(draft, chunk->first_id, chunk->count, 0.0F, buffer);
    for (int i = 0; i < whole_vectors(chunk->count); i++)
        buffer[i] = i < chunk->count ? strip_float(draft, chunk_id(chunk, i)) : 0.0F;
    return (Span)buffer;
}

// Stores what each of a chunk's tokens adds to a total, and returns their sum.
static uint64_t weigh_chunk(const Traversal *traversal, const Measure *measure, const Chunk *chunk,
                            float *weights) {
    store_weights(measure, chunk->values, chunk->count, 1.0F, weights);
    if (measure->kind == MEASURE_RESIDUAL) {
        _Alignas(64) float buffer[CHUNK];
        const Span draft = draft_beside(traversal, chunk, buffer);
        for (int i = 0; i < chunk->count; i += LANES)
            store(weights + i, residual_weight(measure, load(weights + i), span_load(draft, i)));
    }
    const Sieve sieve = sieve_of(traversal, chunk);
    Tally tally = empty_tally();
    for (int i = 0; i < sieve.count; i += LANES) {
        const Floats kept = or_zero(kept_lanes(&sieve, i), load(weights + i));
        store(weights + i, kept);
        tally_add(&tally, kept);
    }
    return tally_total(tally, sieve.count);
}

INLINE uint64_t chunk_total(const Traversal *traversal, const Measure *measure, Priority cut,
                            const Chunk *chunk) {
    if (measure->kind == MEASURE_COUNT) {
        const Sieve sieve = sieve_of(traversal, chunk);
        int count = 0;
        for (int i = 0; i < sieve.count; i += LANES) count += count_flags(kept_lanes(&sieve, i));
        return (uint64_t)count;
    }
    if (cut == KEEP_ALL && measure->kind != MEASURE_RESIDUAL)
        return sum_weights(measure, chunk->values, chunk->count);
    _Alignas(64) float weights[CHUNK];
    return weigh_chunk(traversal, measure, chunk, weights);
}

static uint64_t find_total(Row *row, Measure measure, Priority cut, bool is_kept_set) {
    _Alignas(64) float buffer[CHUNK];
    if (row->is_all_listed && cut < KEEP_ALL)
        return count_up_to_unlisted(&row->list, priority_id(cut));
    gather_if_sparse(row, cut);
    if (can_weigh_unfiltered(row, &measure, cut))
        return exact_unfiltered_total(row, &measure, is_kept_set && row->writes_probs);
    const Traversal traversal = traversal_to_weigh(row, cut);
    uint64_t total = 0;
    for (int index = 0; index < traversal.chunks; index++) {
        if (!is_cold(&traversal, index)) {
            const Chunk chunk = traversal_chunk(&traversal, index, buffer);
            total += chunk_total(&traversal, &measure, cut, &chunk);
        }
        row->running_totals[index] = total;
    }
    return total;
}

INLINE uint64_t backend_total(Row *row, Measure measure, Priority cut, bool is_kept_set) {
    return find_total(row, measure, cut, is_kept_set);
}

// Whether a rough total of the whole row is quicker than the exact one.
INLINE bool repays_rough_total(const Row *row, const Measure *measure) {
    return LANES > 1 && row->length >= SHORTEST_ROUGH_ROW &&
           can_weigh_unfiltered(row, measure, KEEP_ALL);
}

// Where thousands of tokens have some weight, a cut may fall among tokens that each weigh less than
// the bounds are apart.
INLINE bool has_heavy_tail(Row *row, const Measure *measure) {
    const Heat heat = find_hot_chunks(
        row, row->max + first_lane(gap_of_weight(measure, HEAVY_TAIL_EXPONENT)), 0, row->chunks);
    return heat.tiles > smaller(HEAVY_TAIL_TILES, row->chunks * LANES / 8 * 7);
}

INLINE Bounds rough_bounds(const Row *row, uint64_t total) {
    const uint64_t error = rough_error(row, total);
    return (Bounds){total > error ? total - error : 0, total + error};
}

INLINE Bounds backend_estimate(Row *row, Measure measure, uint64_t share, Priority within) {
    (void)share;
    if (!repays_rough_total(row, &measure) ||
        (!is_listed(row, within) && has_heavy_tail(row, &measure)))
        return (Bounds){0, 0};
    return rough_bounds(row, rough_unfiltered_total(row, &measure));
}

#endif

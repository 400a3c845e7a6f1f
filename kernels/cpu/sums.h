// All the sums that score a row, in one pass over its kept tokens.
#ifndef SAMPLER_CPU_SUMS_H
#define SAMPLER_CPU_SUMS_H

#include "total.h"

enum {
    // Under 2^this, -w log2(w) is a light weight too.
    LIGHT_SPREAD_EXPONENT = -21,
    // Under 2^this, both a weight and its spread round to 0.
    NO_SPREAD_EXPONENT = -46,
    // Two tallies leave room in the registers for so many vectors at once.
    SUMMED_AT_ONCE = 4,
};

typedef enum { WEIGHTLESS, LIGHT, HEAVY } Heft;

INLINE uint64_t count_from(Source values, int count, float lowest) {
    int found = 0;
#pragma GCC unroll 16
    for (int i = 0; i < count; i += LANES)
        found += count_flags(at_least(source_load(&values, i), splat(lowest)));
    return (uint64_t)found;
}

// For a multiple of SUMMED_AT_ONCE vectors. Returns whether no value is -inf, as far as their sum
// shows that, which is cheaper than a count.
INLINE bool weigh_for_sums(Heft heft, bool with_spread, Measure measure, Source values, int count,
                           Sums *sums) {
    Tally total = empty_tally();
    Tally spread = empty_tally();
    Floats probe = splat(0.0F);
    for (int i = 0; i < count; i += SUMMED_AT_ONCE * LANES) {
        Floats gaps[SUMMED_AT_ONCE];
        Floats weights[SUMMED_AT_ONCE];
        for (int v = 0; v < SUMMED_AT_ONCE; v++)
            weights[v] = gaps[v] = logit_gap(&measure, source_load(&values, i + v * LANES));
        probe += (gaps[0] + gaps[1]) + (gaps[2] + gaps[3]);
        exp2_of_products(weights, SUMMED_AT_ONCE, splat(measure.scale));
        for (int v = 0; v < SUMMED_AT_ONCE; v++) {
            use_weights(heft == LIGHT ? SUM_LIGHT_WEIGHTS : SUM_WEIGHTS, weights[v], splat(1.0F),
                        NULL, 0, &total);
            const Floats logs = log2_weight(&measure, gaps[v]);
            if (with_spread && heft == LIGHT)
                spread.low +=
                    as_words(fused(-weights[v], logs, splat(power_of_two(LIGHT_EXPONENT))));
            else if (with_spread)
                tally_add_spread(&spread, weights[v], logs);
        }
    }
    sums->total += heft == LIGHT ? light_tally_total(total, count) : tally_total(total, count);
    if (with_spread)
        sums->spread +=
            heft == LIGHT ? light_tally_total(spread, count) : tally_total(spread, count);
    return bits_of_flags(above(probe, splat(-INFINITY))) == ALL_FLAGS;
}

// Every value above -inf is kept.
INLINE void sum_source(const SumsQuery *query, Heft heft, Source values, int count, Sums *sums) {
    const Measure measure = query->weights;
    bool keeps_all = false;
    if (heft == HEAVY)
        keeps_all = query->with_spread ? weigh_for_sums(HEAVY, true, measure, values, count, sums)
                                       : weigh_for_sums(HEAVY, false, measure, values, count, sums);
    else if (heft == LIGHT)
        keeps_all = query->with_spread ? weigh_for_sums(LIGHT, true, measure, values, count, sums)
                                       : weigh_for_sums(LIGHT, false, measure, values, count, sums);
    sums->kept += keeps_all ? (uint64_t)count : count_from(values, count, -FLT_MAX);
}

INLINE Heft heft_of(const Row *row, const SumsQuery *query, int chunk) {
    const Measure *measure = &query->weights;
    const int none = query->with_spread ? NO_SPREAD_EXPONENT : -FRACTION_BITS - 1;
    const int light = query->with_spread ? LIGHT_SPREAD_EXPONENT : LIGHT_EXPONENT;
    if (measure->prescale != 1.0F ||
        !lies_below(row, measure, chunk, gap_of_weight(measure, light)))
        return HEAVY;
    return lies_below(row, measure, chunk, gap_of_weight(measure, none)) ? WEIGHTLESS : LIGHT;
}

// For any chunk, of the list or the row.
__attribute__((noinline)) static void sum_chunk(const SumsQuery *query, const Traversal *kept,
                                                const Traversal *ahead, int index, Sums *sums) {
    _Alignas(64) float buffer[CHUNK];
    _Alignas(64) float sieved[CHUNK];
    const Chunk chunk = traversal_chunk(kept, index, buffer);
    const Measure count = measure_count();
    if (!is_cold(ahead, index)) sums->ahead += chunk_total(ahead, &count, query->ahead, &chunk);
    const int padded = divide_up(chunk.count, SUMMED_AT_ONCE * LANES) * SUMMED_AT_ONCE * LANES;
    Span values = chunk.values;
    if (query->cut != KEEP_ALL || chunk.count < CHUNK) {
        const Sieve sieve = sieve_of(kept, &chunk);
        for (int i = 0; i < padded; i += LANES)
            store(sieved + i, i < chunk.count ? choose(kept_lanes(&sieve, i), span_load(values, i),
                                                       splat(-INFINITY))
                                              : splat(-INFINITY));
        values = (Span)sieved;
    }
    sum_source(query, kept->listed ? HEAVY : heft_of(kept->row, query, index), span_source(values),
               padded, sums);
}

// Where a trainer's rows spend their time: whole chunks as they lie, with no filter.
INLINE void sum_plain_chunks(int dtype, Row *row, SumsQuery query, const Traversal *ahead,
                             Sums *result) {
    Sums sums = *result;
    for (ptrdiff_t chunk = 0; chunk < row->length / CHUNK; chunk++) {
        if (chunk == ahead->last_id / CHUNK) continue;
        const Source values = in_any_order(row_source(dtype, row, false, chunk * CHUNK));
        prefetch_upcoming(row, CHUNK * element_bytes(dtype));
        sum_source(&query, heft_of(row, &query, (int)chunk), values, CHUNK, &sums);
        if (!is_cold(ahead, (int)chunk))
            sums.ahead += count_from(values, CHUNK, lowest_kept_in(ahead, (int)chunk));
    }
    *result = sums;
}

__attribute__((noinline)) static Sums find_sums(Row *row, const SumsQuery *query) {
    if (query->cut > KEEP_ALL) gather_if_sparse(row, query->cut);
    const Traversal kept = traversal_to_weigh(row, query->cut);
    const Traversal ahead = traversal_of(row, query->ahead, kept.listed);
    const bool is_plain = query->cut == KEEP_ALL && !kept.listed && !is_edited(row);
    Sums sums = {0, 0, 0, 0};
    if (is_plain)
        WITH_FLOAT_DTYPE(row->logits.dtype, sum_plain_chunks(dtype, row, *query, &ahead, &sums));
    for (int index = 0; index < kept.chunks; index++) {
        const bool is_done =
            is_plain && index < row->length / CHUNK && index != ahead.last_id / CHUNK;
        if (!is_done && !is_cold(&kept, index)) sum_chunk(query, &kept, &ahead, index, &sums);
    }
    return sums;
}

INLINE Sums backend_sums(Row *row, const SumsQuery *query) { return find_sums(row, query); }

#endif

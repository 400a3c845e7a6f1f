// The quick way to weigh all of a row's logits, exactly or roughly: straight from memory, with
// patched tokens added afterwards.
#ifndef SAMPLER_CPU_UNFILTERED_H
#define SAMPLER_CPU_UNFILTERED_H

#include "rough_weight.h"
#include "shortlist.h"

INLINE bool can_weigh_unfiltered(const Row *row, const Measure *measure, Priority cut) {
    return cut == KEEP_ALL && measure->kind == MEASURE_LOGITS && measure->prescale == 1.0F &&
           !is_listed(row, cut) && row->length > CHUNK;
}

// The gap below which every weight is under 2^exponent, with a margin of 0.001 in the exponent,
// which is over a hundred times what rounding and the polynomial can add.
INLINE Floats gap_of_weight(const Measure *measure, int exponent) {
    return splat(((float)exponent - 0.001F) / measure->scale);
}

INLINE bool lies_below(const Row *row, const Measure *measure, int chunk, Floats gap) {
    return bits_of_flags(at_least(chunk_maxima(row, chunk) + splat(measure->shift), gap)) == 0;
}

// How much of the dense result to prefetch with each chunk. In a batch the result is seldom in the
// cache, but fetching it early only helps if it fits there beside this row and the next.
INLINE ptrdiff_t result_bytes_to_prefetch(const Row *row) {
    const Strip *dense = task_strip(row->task, OUT_DENSE);
    if (row->upcoming_bytes == 0 || !is_packed_floats(dense)) return 0;
    return (2 * row->logits.step + dense->step) * row->length <= USABLE_CACHE_BYTES
               ? CHUNK * dense->step
               : 0;
}

INLINE uint64_t weigh_whole_chunk(int uses, Measure measure, Source source, char *to) {
    Tally tally = empty_tally();
    weigh_span(uses, measure, uses & STORE_WEIGHTS ? source : in_any_order(source), CHUNK, 1.0F, to,
               &tally);
    return uses & SUM_LIGHT_WEIGHTS ? light_tally_total(tally, CHUNK) : tally_total(tally, CHUNK);
}

// Chunks are read where they lie, unless they are `buffered`.
INLINE void weigh_whole_chunks(int dtype, bool hides_tokens, bool buffered, Row *row,
                               Measure measure, bool roughly) {
    _Alignas(64) float buffer[CHUNK];
    const int chunks = row->length / CHUNK;
    uint64_t *totals = row->running_totals;
    char *stored = row->stored_weights;
    const char *result = task_strip(row->task, OUT_DENSE)->data;
    const ptrdiff_t result_bytes = result_bytes_to_prefetch(row);
    // The loop is bound by its FMAs. With these as constants, one of them becomes an addition.
    measure.kind = MEASURE_LOGITS;
    measure.prescale = 1.0F;
    const RoughMeasure rough = rough_measure(&measure);
    const Floats weightless = gap_of_weight(&measure, -FRACTION_BITS - 1);
    const Floats light = gap_of_weight(&measure, LIGHT_EXPONENT);
    for (ptrdiff_t chunk = 0; chunk < chunks; chunk++) {
        prefetch_upcoming(row, CHUNK * element_bytes(dtype));
        for (ptrdiff_t byte = 0; byte < result_bytes; byte += 64)
            __builtin_prefetch(result + chunk * result_bytes + byte, 1, 2);
        const Source source =
            buffered ? span_source(load_unpatched(row, (int)chunk * CHUNK, CHUNK, buffer))
                     : row_source(dtype, row, hides_tokens, chunk * CHUNK);
        const bool is_light =
            !roughly && !hides_tokens && lies_below(row, &measure, (int)chunk, light);
        if (stored && !roughly) {
            char *to = stored + chunk * CHUNK * 4;
            totals[chunk] =
                is_light ? weigh_whole_chunk(SUM_LIGHT_WEIGHTS | STORE_WEIGHTS, measure, source, to)
                         : weigh_whole_chunk(SUM_WEIGHTS | STORE_WEIGHTS, measure, source, to);
        } else if (lies_below(row, &measure, (int)chunk, weightless)) {
            totals[chunk] = 0;
        } else if (roughly) {
            totals[chunk] = rough_total(&rough, in_any_order(source), CHUNK);
        } else {
            totals[chunk] = is_light ? weigh_whole_chunk(SUM_LIGHT_WEIGHTS, measure, source, NULL)
                                     : weigh_whole_chunk(SUM_WEIGHTS, measure, source, NULL);
        }
    }
}

// Three functions, as these loops run up to a quarter slower when compiled as one.
__attribute__((noinline)) static void weigh_chunks_exactly(Row *row, const Measure *measure) {
    WITH_ROW_LAYOUT(row, weigh_whole_chunks(dtype, hides_tokens, false, row, *measure, false));
}

__attribute__((noinline)) static void weigh_chunks_roughly(Row *row, const Measure *measure) {
    WITH_ROW_LAYOUT(row, weigh_whole_chunks(dtype, hides_tokens, false, row, *measure, true));
}

__attribute__((noinline)) static void weigh_buffered_chunks(Row *row, const Measure *measure,
                                                            bool roughly) {
    weigh_whole_chunks(SAMPLER_FLOAT32, false, true, row, *measure, roughly);
}

INLINE void weigh_chunks(Row *row, const Measure *measure, bool roughly) {
    if (row->is_buffered)
        weigh_buffered_chunks(row, measure, roughly);
    else if (roughly)
        weigh_chunks_roughly(row, measure);
    else
        weigh_chunks_exactly(row, measure);
}

// Turns the totals of the whole chunks into running totals, with their patched tokens, and adds a
// last, partial chunk. Returns the row's total.
static uint64_t complete_totals(Row *row, const Measure *measure) {
    _Alignas(64) float buffer[CHUNK];
    const Patches patches = row->patches;
    const int chunks = row->length / CHUNK;
    float *weights = take_scratch(row, PATCH_WEIGHTS);
    uint64_t *totals = row->running_totals;
    store_weights(measure, (Span)patches.logits, patches.count, 1.0F, weights);
    for (int i = 0; i < patches.count && patches.ids[i] < chunks * CHUNK; i++) {
        totals[(size_t)patches.ids[i] / CHUNK] += fixed_point(weights[i]);
        if (row->stored_weights)
            ((Loose32 *)row->stored_weights)[patches.ids[i]] = bits_of(weights[i]);
    }
    const int rest = row->length % CHUNK;
    if (rest > 0)
        totals[chunks] = sum_weights(measure, load_span(row, chunks * CHUNK, rest, buffer), rest);
    uint64_t total = 0;
    for (int chunk = 0; chunk < row->chunks; chunk++) totals[chunk] = total += totals[chunk];
    return total;
}

// Weights can wait in the result itself, unless a draw must still read the row from there.
INLINE char *room_for_weights(Row *row) {
    const Strip *dense = task_strip(row->task, OUT_DENSE);
    return strip_is_packed(dense, SAMPLER_FLOAT32) && dense->data != row->logits.data
               ? dense->data
               : take_scratch(row, STORED_WEIGHTS);
}

// Each of these leaves the chunks' running totals.
INLINE uint64_t exact_unfiltered_total(Row *row, const Measure *measure, bool stores_weights) {
    if (stores_weights) row->stored_weights = room_for_weights(row);
    weigh_chunks(row, measure, false);
    return complete_totals(row, measure);
}

INLINE uint64_t rough_unfiltered_total(Row *row, const Measure *measure) {
    weigh_chunks(row, measure, true);
    return complete_totals(row, measure);
}

// How far a rough total of some of the row's chunks may be from the exact one. Beside the relative
// error, rounding to fixed point moves each exact weight and each rough chunk by up to half a step.
INLINE uint64_t rough_error(const Row *row, uint64_t total) {
    return (total >> ROUGH_BITS) + (uint64_t)row->chunks * (CHUNK / 2 + 1);
}

#endif

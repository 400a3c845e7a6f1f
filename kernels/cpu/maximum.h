// The first pass: the maximum of each tile and of the row, and whether the row is sound.
#ifndef SAMPLER_CPU_MAXIMUM_H
#define SAMPLER_CPU_MAXIMUM_H

#include "load.h"
#include "scan.h"

// Tuned: bytes to prefetch ahead. A batch's rows come from main memory, and the hardware alone does
// not fetch far enough ahead.
enum { FIRST_PASS_LEAD = 4096 };

typedef struct {
    Floats max;
    Findings findings;
} Extremes;

// The loop that most calls spend most of their time in, for chunks with a vector of the row on
// either side. Loads that straddle cache lines would take half as long again, so it loads aligned
// vectors, and joins the two that reach out of the chunk.
INLINE void scan_inner_chunks(int dtype, bool hides_tokens, Row *row, int end, Extremes *extremes) {
    const bool in_pairs =
        dtype == SAMPLER_BFLOAT16 && !hides_tokens; // half the loads, so not aligned
    const int skew = in_pairs ? 0 : aligned_start(dtype, row->logits.data);
    const Flags leading = flags_of_bits(ALL_FLAGS << (LANES - skew));
    Source source = row_source(dtype, row, hides_tokens, CHUNK + skew);
    float *tile_maxima = row->tile_maxima;
    Floats before = source_load(&source, -LANES);
    for (ptrdiff_t chunk = 1; chunk < end; chunk++) {
        if (row->upcoming_bytes > 0)
            for (int byte = 0; byte < CHUNK * element_bytes(dtype); byte += 64)
                __builtin_prefetch(source.data + FIRST_PASS_LEAD + byte);
        const Floats after = source_load(&source, CHUNK - LANES);
        const Floats maxima =
            in_pairs
                ? lane_maxima(in_any_order(source), CHUNK, splat(-INFINITY), &extremes->findings)
                : lane_maxima(source, CHUNK - LANES, choose(leading, before, after),
                              &extremes->findings);
        store(tile_maxima + chunk * LANES, maxima);
        extremes->max = maximum(extremes->max, maxima);
        before = after;
        source.data += (ptrdiff_t)CHUNK * element_bytes(dtype);
        source.visible += CHUNK / 8;
    }
}

// For whole chunks of another dtype. Converting many at a time, within the first cache, is twice as
// quick as one by one.
INLINE void scan_converted_chunks(bool hides_tokens, Row *row, int end, Extremes *extremes) {
    for (int first = 1; first < end; first += BUFFER_CHUNKS) {
        const int count = smaller(BUFFER_CHUNKS, end - first);
        read_span(&row->logits, first * CHUNK, count * CHUNK, 0.0F,
                  take_scratch(row, CONVERTED_CHUNKS));
        for (ptrdiff_t i = 0; i < count; i++) {
            const float *converted = owned_scratch(row, CONVERTED_CHUNKS);
            const Source source = {(Span)(converted + i * CHUNK), SAMPLER_FLOAT32, hides_tokens,
                                   (const uint8_t *)(row->visible + (first + i) * CHUNK_WORDS), 0};
            const Floats maxima = lane_maxima(source, CHUNK, splat(-INFINITY), &extremes->findings);
            store(row->tile_maxima + (first + i) * LANES, maxima);
            extremes->max = maximum(extremes->max, maxima);
        }
    }
}

INLINE void scan_chunk(Row *row, int chunk, Extremes *extremes) {
    _Alignas(64) float buffer[CHUNK];
    const int count = chunk_length(row->length, chunk);
    const Span span = load_unpatched(row, chunk * CHUNK, count, buffer);
    const Floats maxima =
        lane_maxima(span_source(span), count, splat(-INFINITY), &extremes->findings);
    store(row->tile_maxima + (ptrdiff_t)chunk * LANES, maxima);
    extremes->max = maximum(extremes->max, maxima);
}

// Works out the patches, now that the first pass has brought the row into the cache, and raises a
// tile's maximum for each. Any tile of the token's chunk will do.
INLINE void merge_patches(Row *row, Extremes *extremes) {
    const Patches patches = row->patches;
    float *tile_maxima = row->tile_maxima;
    work_out_patches(row, false);
#pragma GCC unroll 4
    for (size_t i = 0; i < (size_t)patches.count; i++) {
        float *tile = &tile_maxima[(size_t)patches.ids[i] / CHUNK * LANES + i % LANES];
        *tile = patches.logits[i] > *tile ? patches.logits[i] : *tile;
    }
    extremes->max =
        maximum(extremes->max, lane_maxima(span_source((Span)patches.logits), patches.count,
                                           splat(-INFINITY), &extremes->findings));
}

// Whether the elements from `begin` to `end` are finite and at least 0.
static bool are_weights(const Strip *strip, int begin, int end) {
    _Alignas(64) float buffer[CHUNK];
    Flags sound = flags_of_bits(ALL_FLAGS);
    Floats max = splat(0.0F);
    for (int first = begin; first < end; first += CHUNK) {
        const int count = smaller(CHUNK, end - first);
        const Span span = view_span(strip, first, count, 0.0F, buffer);
        Floats largest = splat(0.0F);
        Flags in_order = flags_of_bits(ALL_FLAGS);
        for (int i = 0; i < count; i += LANES) {
            in_order = both(in_order, at_least(span_load(span, i), splat(0.0F)));
            largest = maximum(largest, span_load(span, i));
        }
        sound = both(sound, in_order);
        max = maximum(max, largest);
    }
    return bits_of_flags(sound) == ALL_FLAGS && max_of_lanes(max) <= FLT_MAX;
}

INLINE void scan_inner_logits(Row *row, int end, Extremes *extremes) {
    if (!row->is_buffered)
        WITH_ROW_LAYOUT(row, scan_inner_chunks(dtype, hides_tokens, row, end, extremes));
    else if (row->hides_tokens)
        scan_converted_chunks(true, row, end, extremes);
    else
        scan_converted_chunks(false, row, end, extremes);
}

// Returns false for NaN or a negative weight. It starts new findings for two reasons. The -inf that
// pads a last chunk must not count as negative. And where nobody reads the signs, as with logits,
// the compiler drops the work of collecting them.
INLINE bool scan_inner_weights(Row *row, int end, Extremes *extremes) {
    Extremes inner = {extremes->max, no_findings()};
    if (row->is_buffered)
        scan_converted_chunks(false, row, end, &inner);
    else
        WITH_FLOAT_DTYPE(row->logits.dtype, scan_inner_chunks(dtype, false, row, end, &inner));
    extremes->max = inner.max;
    // A sign may be that of -0.0.
    const bool has_signs = sum_of_lanes(inner.findings.signs >> 31) > 0;
    return bits_of_flags(inner.findings.sound) == ALL_FLAGS &&
           (!has_signs || are_weights(&row->logits, CHUNK, end * CHUNK));
}

static float find_max(Row *row) {
    if (!open_row(row)) return float_of(OUT_OF_RANGE_BITS);
    Extremes extremes = {splat(-INFINITY), no_findings()};
    const int inner_end = row->has_dense_bias ? 1 : larger(1, (row->length - LANES) / CHUNK);
    bool sound = row->from_logits || (are_weights(&row->logits, 0, chunk_length(row->length, 0)) &&
                                      are_weights(&row->logits, inner_end * CHUNK, row->length));
    scan_chunk(row, 0, &extremes);
    if (inner_end > 1 && row->from_logits)
        scan_inner_logits(row, inner_end, &extremes);
    else if (inner_end > 1)
        sound &= scan_inner_weights(row, inner_end, &extremes);
    for (int chunk = inner_end; chunk < row->chunks; chunk++) scan_chunk(row, chunk, &extremes);
    if (row->patches.count > 0) merge_patches(row, &extremes);
    sound &= bits_of_flags(extremes.findings.sound) == ALL_FLAGS;
    return sound ? max_of_lanes(extremes.max) : CANONICAL_NAN;
}

INLINE float backend_max(Row *row) {
    reset_row(row);
    row->max = row->is_all_listed ? list_allowed(row) : find_max(row);
    row->ignores_edits = false;
    return row->max;
}

INLINE bool backend_forget_edits(Row *row) {
    return row->ignores_edits = row->is_all_listed || row->hides_tokens || row->has_dense_bias;
}

INLINE RoundingErrors backend_rounding(Row *row, const RoundingTest *test) {
    return find_rounding_errors(*task_strip(row->task, ARG_LOGITS), *test);
}

INLINE bool backend_draft_is_sound(Row *row) {
    const Strip *draft = task_strip(row->task, ARG_DRAFT_PROBS);
    return are_weights(draft, 0, draft->length);
}

#endif

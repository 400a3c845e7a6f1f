// The maxima of a source's lanes, and what else shows on the way.
#ifndef SAMPLER_CPU_SCAN_H
#define SAMPLER_CPU_SCAN_H

#include "spans.h"

#include "../common/rounding.h"

// GCC would otherwise load a vector again for each instruction that uses it.
INLINE Floats in_register(Floats values) {
#ifdef __x86_64__
    __asm__("" : "+v"(values));
#endif
    return values;
}

// What a scan notices beside maxima.
typedef struct {
    Flags sound; // no NaN
    Words signs; // in the top bits, of any value
} Findings;

INLINE Findings no_findings(void) {
    return (Findings){flags_of_bits(ALL_FLAGS), as_words(splat(0.0F))};
}

// Raises `maxima` to the maximum of each lane. The findings cover its first values too. Four
// vectors are merged with each other first, as each update of the result waits for the one before.
INLINE Floats lane_maxima(Source source, int count, Floats maxima, Findings *findings) {
    Words signs = as_words(maxima);
    // AVX-512 makes flags slowly, so there NaN is found by a sum of squares, which is NaN only if a
    // term is. Starting from 1 keeps it from being subnormal, which is slow.
    const bool by_squares = LANES == 16;
    Floats squares[4] = {fused(maxima, maxima, splat(1.0F)), splat(1.0F), splat(1.0F), splat(1.0F)};
    Flags ordered = neither_nan(maxima, maxima);
#pragma GCC unroll 8
    for (int i = 0; i < count; i += 4 * LANES) {
        Floats four[4];
        for (int v = 0; v < 4; v++) {
            four[v] =
                i + v * LANES < count ? in_register(source_load(&source, i + v * LANES)) : four[0];
            squares[v] = fused(four[v], four[v], squares[v]);
        }
        signs |= as_words(four[0]) | as_words(four[1]) | as_words(four[2]) | as_words(four[3]);
        ordered = both(ordered, both(neither_nan(four[0], four[1]), neither_nan(four[2], four[3])));
        maxima = maximum(maxima, maximum(maximum(four[0], four[1]), maximum(four[2], four[3])));
    }
    if (by_squares) ordered = neither_nan(squares[0] + squares[1], squares[2] + squares[3]);
    findings->sound = both(findings->sound, ordered);
    findings->signs |= signs;
    return maxima;
}

static RoundingErrors find_rounding_errors(Strip values, RoundingTest test) {
    RoundingErrors errors = {0, 0};
    if (strip_is_packed(&values, SAMPLER_FLOAT64)) // the usual case, in a loop that vectorises
        for (ptrdiff_t i = 0; i < values.length; i++)
            note_rounding(&errors, &test, values.data + i * sizeof(double), SAMPLER_FLOAT64);
    else
        for (int i = 0; i < values.length; i++)
            note_rounding(&errors, &test, strip_address(&values, i), values.dtype);
    return errors;
}

#endif

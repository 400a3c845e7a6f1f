// The first token of short rows, as of a classifier or a policy.
#ifndef SAMPLER_CPU_SHORT_GREEDY_H
#define SAMPLER_CPU_SHORT_GREEDY_H

#include "short_batch.h"

#include "../common/priority.h"

#include <float.h>

// Neither search branches on a logit, as the winner's place is unpredictable.
INLINE int first_among_few(int dtype, const char *logits, int length, float *max) {
    Priority first = 0;
    bool sound = true;
    for (int id = 0; id < length; id++) {
        const float logit = read_float(logits + (ptrdiff_t)id * element_bytes(dtype), dtype);
        first = shorter_cut(first, priority_of(logit, id));
        sound &= logit == logit;
    }
    *max = sound ? priority_value(first) : CANONICAL_NAN;
    return priority_id(first);
}

INLINE int first_among_vectors(Source source, int length, float max) {
    int first = 0;
    for (int position = length - LANES; position > -LANES; position -= LANES) {
        const int start = larger(position, 0);
        const uint32_t hits = bits_of_flags(at_least(source_load(&source, start), splat(max)));
        const int found = start + __builtin_ctz(hits | 1U << LANES);
        first ^= (first ^ found) & -(int)(hits != 0);
    }
    return first;
}

// Returns the rows done: a bad one is left to the general path.
INLINE int greedy_packed(int dtype, ShortBatch batch, Strip tokens) {
    for (int row = 0; row < batch.rows; row++, tokens.data += batch.results_stride) {
        const Source source = short_row(dtype, &batch, row);
        float *max = &batch.maxima[row];
        int token = 0;
        if (batch.length < LANES) {
            token = first_among_few(dtype, source.data, batch.length, max);
        } else {
            *max = short_row_max(source, batch.length);
            token = first_among_vectors(source, batch.length, *max);
        }
        if (!(fabsf(*max) <= FLT_MAX)) return row;
        strip_set_integer(&tokens, 0, token);
    }
    return batch.rows;
}

static int greedy_batch(int actual_dtype, const ShortBatch *batch, Strip tokens) {
    int rows = 0;
    WITH_FLOAT_DTYPE(actual_dtype, rows = greedy_packed(dtype, *batch, tokens));
    return rows;
}

#endif

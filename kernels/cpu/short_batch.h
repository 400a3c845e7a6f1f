// A few rows so short that the general path's bookkeeping would take longer than their arithmetic.
#ifndef SAMPLER_CPU_SHORT_BATCH_H
#define SAMPLER_CPU_SHORT_BATCH_H

#include "scan.h"
#include "weigh.h"

// One tally sums a short row. The number of rows is tuned.
enum { LONGEST_SHORT_ROW = TALLY_CAPACITY, SHORT_ROWS_AT_ONCE = 32 };

typedef struct {
    float temperature;
    float sink;
} ShortSettings;

// Evenly spaced, packed rows.
typedef struct {
    const char *logits;
    char *results;
    int64_t logits_stride;
    int64_t results_stride;
    int rows;
    int length;
    const ShortSettings *settings;
    bool settings_vary; // if not, the first row's serve all
    float *maxima;      // of each row, or NaN
    float *weights;     // room for LONGEST_SHORT_ROW
} ShortBatch;

INLINE ShortSettings short_settings(const ShortBatch *batch, int row) {
    return batch->settings[batch->settings_vary ? row : 0];
}

INLINE Source short_row(int dtype, const ShortBatch *batch, int row) {
    return (Source){batch->logits + row * batch->logits_stride, dtype, false, NULL, 0};
}

// For a row of at least a vector, whose last vector may overlap the one before. NaN if it holds
// one.
INLINE float short_row_max(Source source, int length) {
    Findings findings = no_findings();
    const float max = max_of_lanes(lane_maxima(source, whole_vectors(length - LANES),
                                               source_load(&source, length - LANES), &findings));
    return bits_of_flags(findings.sound) == ALL_FLAGS ? max : CANONICAL_NAN;
}

#endif

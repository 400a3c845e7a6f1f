// Softmax of short rows, as in attention. Each step runs over several rows, so that the processor
// overlaps the waits for their maxima and totals.
#ifndef SAMPLER_CPU_SHORT_SOFTMAX_H
#define SAMPLER_CPU_SHORT_SOFTMAX_H

#include "short_greedy.h"

#include "../common/softmax.h"

INLINE bool has_weights(float max, float temperature) {
    return fabsf(max) <= FLT_MAX && temperature > 0.0F;
}

INLINE int softmax_function(const Job *job) {
    return job->function == FUNCTION_LOG_SOFTMAX ? FUNCTION_LOG_SOFTMAX : FUNCTION_SOFTMAX;
}

// Rows that need no weights. A bad row is filled with one value. At temperature 0 a row is filled
// too, and then its first token is written.
static void write_unweighed(const Job *job, Source source, Strip dense, float max,
                            ShortSettings settings) {
    const bool is_good = fabsf(max) <= FLT_MAX;
    Output output = output_constant(OUTPUT_FILL, softmax_fill(job, max, settings.sink));
    if (is_good)
        output = softmax_output(softmax_function(job), measure_logits(max, 1.0F), UNIT_WEIGHT, max,
                                0.0F, settings.sink);
    const int first = is_good ? first_among_vectors(source, dense.length, max) : 0;
    for (int i = 0; i < dense.length; i += LANES)
        store_as(dense.dtype, strip_address(&dense, smaller(i, dense.length - LANES)),
                 splat(output.fill));
    if (is_good) strip_set_float(&dense, first, output_value(&output, max));
}

// For rows of at least a vector, with results of the same dtype. Returns the rows done: those that
// need a prescale are left to the general path.
INLINE int softmax_packed(int kind, int dtype, const Job *job, ShortBatch batch) {
    float *weights = batch.weights;
    float *maxima = batch.maxima;
    uint64_t totals[SHORT_ROWS_AT_ONCE];
    const ptrdiff_t size = element_bytes(dtype);
    const int last = batch.length - LANES;
    const int body = whole_vectors(last);
    const Flags unweighed = flags_of_bits(ALL_FLAGS << (body - last));

    int rows = 0;
    for (; rows < batch.rows; rows++) {
        maxima[rows] = short_row_max(short_row(dtype, &batch, rows), batch.length);
        const float temperature = weighing_temperature(short_settings(&batch, rows).temperature);
        if (prescale_for(maxima[rows], temperature) != 1.0F) break;
    }
    Measure measure = measure_logits(0.0F, batch.settings->temperature);
    measure.prescale = 1.0F; // as it is at these sizes, but now a constant
    for (int row = 0; row < rows; row++) {
        const float temperature = short_settings(&batch, row).temperature;
        if (!has_weights(maxima[row], temperature)) continue;
        if (batch.settings_vary) measure.scale = measure_logits(0.0F, temperature).scale;
        const Source source = short_row(dtype, &batch, row);
        float *stored = weights + (ptrdiff_t)row * (body + LANES);
        measure.shift = shift_for(maxima[row], 1.0F);
        const Floats end = logit_weight(&measure, source_load(&source, last));
        store(stored + body, end);
        Tally tally = empty_tally();
        tally_add(&tally, or_zero(unweighed, end));
        const int uses = kind == OUTPUT_PROBS ? SUM_WEIGHTS | STORE_WEIGHTS : SUM_WEIGHTS;
        weigh_span(uses, measure, source, body, 1.0F, (char *)stored, &tally);
        totals[row] = tally_total(tally, batch.length);
    }
    for (int row = 0; row < rows; row++) {
        const char *stored = (const char *)(weights + (ptrdiff_t)row * (body + LANES));
        const Source source =
            kind == OUTPUT_PROBS ? span_source(stored) : short_row(dtype, &batch, row);
        char *dense = batch.results + row * batch.results_stride;
        const ShortSettings settings = short_settings(&batch, row);
        if (!has_weights(maxima[row], settings.temperature)) {
            const Strip strip = {dense, size, batch.length, (uint8_t)dtype, true, false};
            write_unweighed(job, short_row(dtype, &batch, row), strip, maxima[row], settings);
            continue;
        }
        measure.shift = shift_for(maxima[row], 1.0F);
        const Output output =
            softmax_output(kind == OUTPUT_PROBS ? FUNCTION_SOFTMAX : FUNCTION_LOG_SOFTMAX, measure,
                           totals[row], maxima[row], settings.temperature, settings.sink);
        // Read first, as the result may be the input.
        const Floats end =
            finish_output(&output, kind, source_load(&source, kind == OUTPUT_PROBS ? body : last));
        for (int i = 0; i < body; i += LANES)
            store_as(dtype, dense + i * size,
                     finish_output(&output, kind, source_load(&source, i)));
        store_as(dtype, dense + last * size, end);
    }
    return rows;
}

static int softmax_batch(const Job *job, int actual_dtype, const ShortBatch *batch) {
    int rows = 0;
    if (softmax_function(job) == FUNCTION_LOG_SOFTMAX)
        WITH_FLOAT_DTYPE(actual_dtype, rows = softmax_packed(OUTPUT_LOGPROBS, dtype, job, *batch));
    else
        WITH_FLOAT_DTYPE(actual_dtype, rows = softmax_packed(OUTPUT_PROBS, dtype, job, *batch));
    return rows;
}

#endif

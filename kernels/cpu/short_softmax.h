// Softmax for attention scores: rows so short that the general path's bookkeeping, and the wait
// for each row's maximum and total, would take longer than the arithmetic. Each step runs over
// several rows, so that the processor overlaps those waits.
#ifndef SAMPLER_CPU_SHORT_SOFTMAX_H
#define SAMPLER_CPU_SHORT_SOFTMAX_H

#include "scan.h"
#include "weigh.h"

#include "../common/softmax.h"

enum { LONGEST_SHORT_ROW = TALLY_CAPACITY, SHORT_ROWS_AT_ONCE = 32 };

// Evenly spaced rows that share their settings.
typedef struct {
    const char *logits;
    char *dense;
    int64_t logits_stride;
    int64_t dense_stride;
    int rows;
    int length;
    float temperature;
    float sink;
} ShortBatch;

// For packed rows of at least a vector, with results of the same dtype. A row's last vector may
// overlap the one before. Returns the rows done: unusual ones are left to the general path.
SHARED int softmax_packed(int kind, int dtype, ShortBatch batch) {
    _Alignas(64) float weights[LONGEST_SHORT_ROW];
    float maxima[SHORT_ROWS_AT_ONCE];
    uint64_t totals[SHORT_ROWS_AT_ONCE];
    const ptrdiff_t size = element_bytes(dtype);
    const int last = batch.length - LANES;
    const int body = whole_vectors(last);
    const Flags unweighed = flags_of_bits(ALL_FLAGS << (body - last));

    int rows = 0;
    for (; rows < batch.rows; rows++) {
        const Source source = {batch.logits + rows * batch.logits_stride, dtype, false, NULL, 0};
        const Floats end = source_load(&source, last);
        Findings findings = no_findings();
        maxima[rows] = max_of_lanes(lane_maxima(source, body, end, &findings));
        if (bits_of_flags(findings.sound) != ALL_FLAGS || !(fabsf(maxima[rows]) < 0x1p100F)) break;
    }
    Measure measure = measure_logits(0.0F, batch.temperature);
    measure.prescale = 1.0F; // as it is at these sizes, but now a constant
    for (int row = 0; row < rows; row++) {
        const Source source = {batch.logits + row * batch.logits_stride, dtype, false, NULL, 0};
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
            kind == OUTPUT_PROBS
                ? span_source(stored)
                : (Source){batch.logits + row * batch.logits_stride, dtype, false, NULL, 0};
        char *dense = batch.dense + row * batch.dense_stride;
        measure.shift = shift_for(maxima[row], 1.0F);
        const Output output =
            softmax_output(kind == OUTPUT_PROBS ? FUNCTION_SOFTMAX : FUNCTION_LOG_SOFTMAX, measure,
                           totals[row], maxima[row], batch.temperature, batch.sink);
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
    if (job->function == FUNCTION_SOFTMAX)
        WITH_FLOAT_DTYPE(actual_dtype, rows = softmax_packed(OUTPUT_PROBS, dtype, *batch));
    else
        WITH_FLOAT_DTYPE(actual_dtype, rows = softmax_packed(OUTPUT_LOGPROBS, dtype, *batch));
    return rows;
}

// Any other rows go through a packed float32 copy.
static int softmax_copied(const Job *job, Strip logits, Strip dense, const ShortBatch *batch) {
    _Alignas(64) float copy[LONGEST_SHORT_ROW];
    ShortBatch copied = *batch;
    copied.logits = copied.dense = (char *)copy;
    copied.length = whole_vectors(batch->length);
    copied.logits_stride = copied.dense_stride = copied.length * (int64_t)sizeof(float);
    for (ptrdiff_t row = 0; row < batch->rows; row++, logits.data += batch->logits_stride)
        read_span(&logits, 0, batch->length, -INFINITY, copy + row * copied.length);
    const int rows = softmax_batch(job, DTYPE_FLOAT32, &copied);
    for (ptrdiff_t row = 0; row < rows; row++, dense.data += batch->dense_stride)
        write_span(&dense, 0, batch->length, copy + row * copied.length);
    return rows;
}

// Returns the first row that it did not do.
static int64_t run_short_rows(const Job *job, int64_t number, int64_t end) {
    const int axis = job->axes - 1;
    const int length = job_row_length(job);
    const bool settings_vary = job->operands[ARG_TEMPERATURE].stride[axis] != 0 ||
                               job->operands[ARG_SINK].stride[axis] != 0;
    const int at_once =
        settings_vary
            ? 1
            : larger(1, smaller(SHORT_ROWS_AT_ONCE, LONGEST_SHORT_ROW / whole_vectors(length)));
    while (number < end) {
        const RowIndex index = unmapped_row(job, number);
        const Number sink = read_number(job, ARG_SINK, &index);
        const float temperature = (float)read_number(job, ARG_TEMPERATURE, &index).real;
        if (!(temperature >= 0x1p-100F && temperature <= 0x1p100F) ||
            !number_in_range(job, ARG_SINK, sink))
            break;

        const Strip logits = read_strip(job, ARG_LOGITS, &index);
        const Strip dense = read_strip(job, OUT_DENSE, &index);
        const int64_t along_axis = job->shape[axis] - index.at[axis];
        const int64_t left = end - number < along_axis ? end - number : along_axis;
        const ShortBatch batch = {logits.data,
                                  dense.data,
                                  job->operands[ARG_LOGITS].stride[axis],
                                  job->operands[OUT_DENSE].stride[axis],
                                  left < at_once ? (int)left : at_once,
                                  length,
                                  temperature,
                                  (float)sink.real};
        const bool packed =
            length >= LANES && is_packed_floats(&logits) && strip_is_packed(&dense, logits.dtype);
        const int done = packed ? softmax_batch(job, logits.dtype, &batch)
                                : softmax_copied(job, logits, dense, &batch);
        number += done;
        if (done < batch.rows) break;
    }
    return number;
}

#endif

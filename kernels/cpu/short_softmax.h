// Softmax for attention scores: rows so short that the general path's bookkeeping, and the wait
// for each row's maximum and total, would take longer than the arithmetic. Each step runs over
// several rows, so that the processor overlaps those waits.
#ifndef SAMPLER_CPU_SHORT_SOFTMAX_H
#define SAMPLER_CPU_SHORT_SOFTMAX_H

#include "weigh.h"

#include "../common/softmax.h"

enum { LONGEST_SHORT_ROW = 8192, SHORT_ROWS_AT_ONCE = 16, SHORT_BATCH_ELEMENTS = 2048 };

typedef struct {
    Span logits;
    Strip dense;
    float *buffer;
    float temperature;
    float sink;
    float max;
    Measure weights;
    uint64_t total;
} ShortRow;

// Temperature 0 and settings out of range are left to the general path.
SHARED bool open_short_row(ShortRow *row, const Job *job, const RowIndex *index) {
    const Number temperature = read_number(job, ARG_TEMPERATURE, index);
    const Number sink = read_number(job, ARG_SINK, index);
    row->temperature = (float)temperature.real;
    row->sink = (float)sink.real;
    if (row->temperature == 0.0F || !number_in_range(job, ARG_TEMPERATURE, temperature) ||
        !number_in_range(job, ARG_SINK, sink))
        return false;
    const Strip logits = read_strip(job, ARG_LOGITS, index);
    row->dense = read_strip(job, OUT_DENSE, index);
    row->logits = view_span(&logits, 0, logits.length, -INFINITY, row->buffer);
    Flags sound = flags_of_bits(ALL_FLAGS);
    row->max = max_of_lanes(
        lane_maxima(span_source(row->logits), logits.length, splat(-INFINITY), &sound));
    return bits_of_flags(sound) == ALL_FLAGS && fabsf(row->max) <= FLT_MAX;
}

// With `keeps_weights`, leaves the weights in the row's buffer.
SHARED void weigh_short_row(ShortRow *row, int length, bool keeps_weights) {
    row->weights = measure_logits(row->max, row->temperature);
    const int uses = keeps_weights ? SUM_WEIGHTS | STORE_WEIGHTS : SUM_WEIGHTS;
    row->total = weigh_span(uses, &row->weights, span_source(row->logits), length, 1.0F,
                            (char *)row->buffer);
}

SHARED void write_short_row(const ShortRow *row, int function, int length) {
    const Output output =
        softmax_output(function, row->weights, row->total, row->max, row->temperature, row->sink);
    const Span logits = row->logits;
    float *buffer = row->buffer;
    const bool direct = is_direct(&row->dense, length);
    char *to = direct ? row->dense.data : (char *)buffer;
    for (int i = 0; i < length; i += LANES)
        store(to + (ptrdiff_t)i * 4,
              function == FUNCTION_SOFTMAX
                  ? probability_of(&output, load(buffer + i))
                  : output_of(&output, OUTPUT_LOGPROBS, span_load(logits, i)));
    if (!direct) write_span(&row->dense, 0, length, buffer);
}

SHARED int64_t run_short_rows_as(int function, const Job *job, int64_t begin, int64_t end) {
    _Alignas(64) float buffers[LONGEST_SHORT_ROW];
    ShortRow rows[SHORT_ROWS_AT_ONCE];
    const int length = job_row_length(job);
    const int at_once =
        larger(1, smaller(SHORT_ROWS_AT_ONCE, SHORT_BATCH_ELEMENTS / whole_vectors(length)));
    for (int i = 0; i < at_once; i++)
        rows[i].buffer = buffers + (ptrdiff_t)i * whole_vectors(length);

    RowIndex index = unmapped_row(job, begin);
    int count = at_once;
    while (count == at_once) {
        for (count = 0; count < at_once && index.number < end; count++) {
            if (!open_short_row(&rows[count], job, &index)) break;
            advance_row(job, &index);
        }
        for (int i = 0; i < count; i++)
            weigh_short_row(&rows[i], length, function == FUNCTION_SOFTMAX);
        for (int i = 0; i < count; i++) write_short_row(&rows[i], function, length);
    }
    return index.number;
}

// Returns the first row that it did not do.
static int64_t run_short_rows(const Job *job, int64_t begin, int64_t end) {
    if (job->function == FUNCTION_SOFTMAX)
        return run_short_rows_as(FUNCTION_SOFTMAX, job, begin, end);
    return run_short_rows_as(FUNCTION_LOG_SOFTMAX, job, begin, end);
}

#endif

// Finds the jobs that the loops for short rows can serve, and feeds their rows to them.
#ifndef SAMPLER_CPU_SHORT_ROWS_H
#define SAMPLER_CPU_SHORT_ROWS_H

#include "row.h"
#include "short_greedy.h"
#include "short_softmax.h"

#include "../common/active_filters.h"

_Static_assert(2 * LONGEST_SHORT_ROW <= BUFFER_CHUNKS * CHUNK, "weights and a copy share a buffer");

// The loops for short rows serve the softmaxes, a distribution with no filter, and one greedy
// token.
INLINE bool takes_short_rows(const Job *job) {
    if (job_row_length(job) > LONGEST_SHORT_ROW) return false;
    if (is_softmax(job)) return true;
    const Filters filters = filters_of_all_rows(job);
    const bool is_greedy = job->function == FUNCTION_SAMPLE && keeps_one_token(&filters) &&
                           job_array(job, OUT_TOKENS)->length == 1 && !job_has(job, OUT_DENSE) &&
                           !job_has_array(job, ARG_TYPICAL_P) &&
                           !job_has_array(job, ARG_XTC_PROBABILITY);
    const bool is_unfiltered = job->function == FUNCTION_MASKED_PROBS &&
                               keeps_every_token(&filters) && !job_has_array_with(job, IS_FILTER);
    return (is_greedy || is_unfiltered) && job->from_logits &&
           !job_may_use(job, SAMPLER_EDIT | IS_MAP);
}

INLINE bool varies_along(const Job *job, int id, int axis) {
    return job_has_array(job, id) && job_array(job, id)->stride[axis] != 0;
}

// How many of the first `rows` lose nothing by being rounded to float32.
static int rows_that_round_well(Strip logits, const ShortBatch *batch, int rows) {
    for (int row = 0; row < rows; row++, logits.data += batch->logits_stride) {
        const float max = batch->maxima[row];
        if (!rounding_may_matter(logits.dtype, true, max) || !(fabsf(max) <= FLT_MAX)) continue;
        const RoundingTest test = rounding_test(true, max, short_settings(batch, row).temperature);
        if (!rounding_is_harmless(find_rounding_errors(logits, test), &test)) return row;
    }
    return rows;
}

// Rows that are not packed, and their dense results, go through a float32 copy.
static int run_copied(const Job *job, Strip logits, Strip results, const ShortBatch *batch) {
    float *copy = batch->weights + LONGEST_SHORT_ROW;
    const bool is_greedy = job_has(job, OUT_TOKENS);
    ShortBatch copied = *batch;
    copied.logits = (char *)copy;
    copied.length = whole_vectors(batch->length);
    copied.logits_stride = copied.length * (int64_t)sizeof(float);
    Strip each = logits;
    for (ptrdiff_t row = 0; row < batch->rows; row++, each.data += batch->logits_stride)
        read_span(&each, 0, batch->length, -INFINITY, copy + row * copied.length);
    if (is_greedy)
        return rows_that_round_well(logits, batch, greedy_batch(SAMPLER_FLOAT32, &copied, results));

    copied.results = (char *)copy;
    copied.results_stride = copied.logits_stride;
    const int rows =
        rows_that_round_well(logits, batch, softmax_batch(job, SAMPLER_FLOAT32, &copied));
    for (ptrdiff_t row = 0; row < rows; row++, results.data += batch->results_stride)
        write_span(&results, 0, batch->length, copy + row * copied.length);
    return rows;
}

INLINE int run_batch(const Job *job, Strip logits, Strip results, const ShortBatch *batch) {
    if (!is_packed_floats(&logits)) return run_copied(job, logits, results, batch);
    if (job_has(job, OUT_TOKENS)) return greedy_batch(logits.dtype, batch, results);
    return batch->length >= LANES && strip_is_packed(&results, logits.dtype)
               ? softmax_batch(job, logits.dtype, batch)
               : run_copied(job, logits, results, batch);
}

// Of `count` rows from `index` on. Returns false if one is out of range.
INLINE bool read_short_settings(const Job *job, RowIndex index, int count,
                                ShortSettings *settings) {
    for (int row = 0; row < count; row++, advance_row(job, &index)) {
        const Number temperature = read_number(job, ARG_TEMPERATURE, &index);
        const Number sink = read_number(job, ARG_SINK, &index);
        if (!number_in_range(job, ARG_TEMPERATURE, temperature) ||
            !number_in_range(job, ARG_SINK, sink))
            return false;
        settings[row] = (ShortSettings){setting_of(ARG_TEMPERATURE, temperature).real,
                                        setting_of(ARG_SINK, sink).real};
    }
    return true;
}

// Returns the first row that it did not do.
static int64_t run_short_rows(Row *row, const Job *job, int64_t number, int64_t end) {
    ShortSettings settings[SHORT_ROWS_AT_ONCE];
    float maxima[SHORT_ROWS_AT_ONCE];
    const int axis = job->axes - 1;
    const int result = job_has(job, OUT_TOKENS) ? OUT_TOKENS : OUT_DENSE;
    const int at_once = smaller(SHORT_ROWS_AT_ONCE, LONGEST_SHORT_ROW / whole_vectors(row->length));
    ShortBatch batch = {.logits_stride = job_array(job, ARG_LOGITS)->stride[axis],
                        .results_stride = job_array(job, result)->stride[axis],
                        .length = row->length,
                        .settings = settings,
                        .settings_vary = varies_along(job, ARG_TEMPERATURE, axis) ||
                                         varies_along(job, ARG_SINK, axis),
                        .maxima = maxima,
                        .weights = take_scratch(row, SHORT_ROW_WEIGHTS)};
    while (number < end) {
        const RowIndex index = unmapped_row(job, number);
        const int64_t along_axis = job->shape[axis] - index.at[axis];
        const int64_t left = end - number < along_axis ? end - number : along_axis;
        batch.rows = left < at_once ? (int)left : at_once;
        if (!read_short_settings(job, index, batch.settings_vary ? batch.rows : 1, settings)) break;

        const Strip logits = read_strip(job, ARG_LOGITS, &index);
        const Strip results = read_strip(job, result, &index);
        batch.logits = logits.data;
        batch.results = results.data;
        const int done = run_batch(job, logits, results, &batch);
        number += done;
        if (done < batch.rows) break;
    }
    return number;
}

#endif

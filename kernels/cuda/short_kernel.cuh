// Softmax for attention scores: a team of 1 to THREADS threads holds a short row in registers, so
// that it is read once, weighed once and written once.
#ifndef SAMPLER_CUDA_SHORT_KERNEL_CUH
#define SAMPLER_CUDA_SHORT_KERNEL_CUH

#include "maximum.cuh"

#include "../common/softmax.h"
#include "../common/verdict.h"

// The short kernel's shared memory: one value a warp, for each of its reductions.
typedef struct {
    uint64_t by_warp[4][WARPS];
} TeamExchange;

// Sums, or takes the maximum of values that fit in 32 bits.
DEVICE uint64_t warp_reduce(uint64_t value, bool takes_max) {
    return takes_max ? warp_max((uint32_t)value) : warp_total(value);
}

DEVICE uint64_t team_reduce(uint64_t value, bool takes_max, int team, int turn) {
    if (team < WARP_LANES) {
        NO_UNROLL
        for (int distance = 1; distance < team; distance *= 2) {
            const uint64_t other = warp_shuffle_wide(value, lane_index() ^ distance);
            value = takes_max ? larger_key((uint32_t)value, (uint32_t)other) : value + other;
        }
        return value;
    }
    value = warp_reduce(value, takes_max);
    if (team == WARP_LANES) return value;
    uint64_t *by_warp = ((TeamExchange *)block_memory())->by_warp[turn];
    if (lane_index() == 0) by_warp[warp_index()] = value;
    block_sync(); // all are written before any is read
    return warp_reduce(lane_index() < team / WARP_LANES ? by_warp[warp_index() ^ lane_index()] : 0,
                       takes_max);
}

// For rows that are rounded to float32. Every thread of the block makes the call.
DEVICE_CALL bool is_too_fine(Strip logits, float max, float temperature, int team) {
    const RoundingTest test = rounding_test(true, max, temperature);
    RoundingErrors errors = {0, 0};
    const int end =
        rounding_may_matter(logits.dtype, true, max) && fabsf(max) <= FLT_MAX ? logits.length : 0;
    NO_UNROLL
    for (int id = thread_index() & (team - 1); id < end; id += team)
        note_rounding(&errors, &test, strip_address(&logits, id), logits.dtype);
    errors.up = (uint32_t)team_reduce(errors.up, true, team, 2);
    errors.down = (uint32_t)team_reduce(errors.down, true, team, 3);
    return !rounding_is_harmless(errors, &test);
}

template <int DTYPE>
KERNEL(THREADS, SHORT_BLOCKS_PER_SM)
void short_softmax_kernel(KERNEL_PARAMETER Launch launch) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    constexpr int VECTORS = SHORT_ELEMENTS / SIZE;
    const Job *job = &launch.job;
    await_earlier_launch();
    const int team = 1 << launch.team_shift;
    const int member = thread_index() & (team - 1);
    const int64_t number =
        launch.first_row +
        (((int64_t)block_index() * THREADS + thread_index()) >> launch.team_shift);
    // Teams past the last row hold padding, and run only because every thread must join the
    // reductions.
    const bool has_row = number < launch.end_row;
    const RowIndex index = unmapped_row(job, has_row ? number : launch.first_row);
    Strip logits = read_strip(job, ARG_LOGITS, &index);
    if (!has_row) logits.length = 0;
    const Slice slice = slice_of<DTYPE>(&logits, 0, team * VECTORS);

    uint4 raw[VECTORS];
    UNROLL
    for (int v = 0; v < VECTORS; v++)
        raw[v] = member + v * team < slice.vectors ? fetch<DTYPE>(&slice, member + v * team)
                                                   : padding_vector<DTYPE>();
    const Number temperature_given = read_number(job, ARG_TEMPERATURE, &index);
    const Number sink_given = read_number(job, ARG_SINK, &index);
    const bool settings_in_range = number_in_range(job, ARG_TEMPERATURE, temperature_given) &&
                                   number_in_range(job, ARG_SINK, sink_given);
    // A team's lanes must agree on which reduction they make, even if the setting changes
    // meanwhile.
    const float temperature = float_of(warp_shuffle(
        bits_of(setting_of(ARG_TEMPERATURE, temperature_given).real), lane_index() & -team));
    const float sink = setting_of(ARG_SINK, sink_given).real;
    const Strip dense = read_strip(job, OUT_DENSE, &index);
    const int first_id = vector_id<DTYPE>(&slice, member);

    Vector<DTYPE> values[VECTORS];
    float max = settings_in_range ? -INFINITY : CANONICAL_NAN;
    UNROLL
    for (int v = 0; v < VECTORS; v++) {
        values[v] = unpack<DTYPE>(raw[v]);
        UNROLL
        for (int i = 0; i < SIZE; i++) max = max_keeping_nan(max, values[v].at[i]);
    }
    max = value_of_key((uint32_t)team_reduce(key_keeping_nan(max), true, team, 0));
    if (DTYPE == SAMPLER_FLOAT32 && is_wider_than_float32(logits.dtype) &&
        is_too_fine(logits, max, temperature, team)) {
        if (member == 0) report_bad_row(job, number, CAUSE_TOO_FINE);
        max = CANONICAL_NAN;
    }

    // At temperature 0, the second reduction finds the first token instead of the total.
    const bool greedy = temperature == 0.0F;
    const bool gives_probs = job->function == FUNCTION_SOFTMAX;
    const Measure weights = measure_logits(max, weighing_temperature(temperature));
    uint64_t first_token = 0;
    if (greedy) {
        UNROLL
        for (int e = SHORT_ELEMENTS - 1; e >= 0; e--)
            if (values[e / SIZE].at[e % SIZE] == max)
                first_token = LAST_ID - (first_id + e / SIZE * team * SIZE + e % SIZE);
    }
    Tally tally = empty_tally();
    UNROLL
    for (int e = 0; e < SHORT_ELEMENTS; e++) {
        const float weight = logit_weight(&weights, values[e / SIZE].at[e % SIZE]);
        tally_add(&tally, weight);
        if (gives_probs) values[e / SIZE].at[e % SIZE] = weight;
    }
    const uint64_t reduced = team_reduce(
        greedy ? first_token : tally_value(tally.high, tally.low, SHORT_ELEMENTS), greedy, team, 1);

    if (!has_row) return;
    if (!(fabsf(max) <= FLT_MAX)) {
        // Only what this thread read: the result may be the input, and shuffles order no memory.
        const float fill = softmax_fill(job, max, sink);
        NO_UNROLL
        for (int i = 0; i < SIZE; i++) fill_dense(dense, fill, first_id + i, team * SIZE);
        return;
    }
    const Output output = softmax_output(job->function, weights, greedy ? UNIT_WEIGHT : reduced,
                                         max, temperature, sink);
    UNROLL
    for (int v = 0; v < VECTORS; v++) {
        const int id = first_id + v * team * SIZE;
        if (id >= dense.length) break;
        UNROLL
        for (int i = 0; i < SIZE; i++) {
            values[v].at[i] = finish_output(&output, output.kind, values[v].at[i]);
            if (greedy && id + i != priority_id(reduced)) values[v].at[i] = output.fill;
        }
        store_vector(&dense, id, values[v]);
    }
}

#endif

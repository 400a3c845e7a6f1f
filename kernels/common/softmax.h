// How softmax and log_softmax turn a row's maximum and total into its result. The paths for short
// rows share this with the general one.
#ifndef SAMPLER_COMMON_SOFTMAX_H
#define SAMPLER_COMMON_SOFTMAX_H

#include "output.h"
#include "task.h"

HOST_INLINE bool is_softmax(const Job *job) {
    return job->function == FUNCTION_SOFTMAX || job->function == FUNCTION_LOG_SOFTMAX;
}

// At temperature 0 only one token is kept. It has all the weight at any temperature, so 1 will do.
INLINE float weighing_temperature(float temperature) {
    return temperature == 0.0F ? 1.0F : temperature;
}

INLINE Output softmax_output(int function, Measure weights, uint64_t total, float max,
                             float temperature, float sink) {
    const Normaliser normaliser = normaliser_with_sink(total, max, temperature, sink);
    if (function == FUNCTION_SOFTMAX) return output_probs(weights, normaliser);
    return output_logprobs(weights, normaliser, weighing_temperature(temperature));
}

// For a row with no finite maximum. Where it is all -inf, a sink takes all the probability.
INLINE float softmax_fill(const Job *job, float max, float sink) {
    if (max != -INFINITY || sink == -INFINITY) return CANONICAL_NAN;
    return job->function == FUNCTION_SOFTMAX ? 0.0F : -INFINITY;
}

#endif

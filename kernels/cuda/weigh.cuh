// The weights of a vector of logits, and their exact sums.
#ifndef SAMPLER_CUDA_WEIGH_CUH
#define SAMPLER_CUDA_WEIGH_CUH

#include "load.cuh"

template <int DTYPE>
DEVICE Vector<DTYPE> weights_as(int kind, const Measure *measure, Vector<DTYPE> values) {
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        values.at[i] = weight_of(measure, kind, values.at[i]);
    return values;
}

template <int DTYPE>
DEVICE Vector<DTYPE> weights_of(const Measure *measure, Vector<DTYPE> logits) {
    if (measure->kind == MEASURE_COUNT) return weights_as(MEASURE_COUNT, measure, logits);
    if (measure->kind == MEASURE_GIVEN) return weights_as(MEASURE_GIVEN, measure, logits);
    return weights_as(MEASURE_LOGITS, measure, logits);
}

template <int DTYPE>
DEVICE void tally_vector(Tally *tally, Vector<DTYPE> weights) {
    UNROLL
    for (float weight : weights.at) tally_add(tally, weight);
}

template <int DTYPE>
DEVICE uint64_t vector_total(Vector<DTYPE> weights) {
    Tally tally = empty_tally();
    tally_vector(&tally, weights);
    return tally_value(tally.high, tally.low, Vector<DTYPE>::SIZE);
}

// The first element at which the running weight reaches a target that the whole vector reaches.
template <int DTYPE>
DEVICE int element_reaching(Vector<DTYPE> weights, uint64_t target) {
    uint64_t running = 0;
    int element = 0;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE - 1; i++) {
        running += fixed_point(weights.at[i]);
        element += running < target;
    }
    return element;
}

#endif

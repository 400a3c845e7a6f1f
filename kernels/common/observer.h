// Estimates never show in a result, so tests watch them here. The emulator's build defines
// SAMPLER_OBSERVED and sampler_observe, for both back ends.
#ifndef SAMPLER_COMMON_OBSERVER_H
#define SAMPLER_COMMON_OBSERVER_H

#include <stdint.h>

typedef enum {
    OBSERVED_LOW_BOUND, // on the weight of a whole row
    OBSERVED_HIGH_BOUND,
    OBSERVED_WHOLE_TOTAL, // the same, summed exactly
    OBSERVED_EARLY_DRAW,
} Observation;

#ifdef __cplusplus
extern "C"
#endif
    void sampler_observe(Observation what, uint64_t value);

// Every thread that shares a row makes the same observations, so only the first tells of them.
#ifdef SAMPLER_OBSERVED
#define OBSERVE(row, what, value) (row_worker(row) == 0 ? sampler_observe(what, value) : (void)0)
#else
#define OBSERVE(row, what, value) (void)0
#endif

#endif

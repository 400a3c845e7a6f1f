// The seed of a call that was given none.
#ifndef SAMPLER_API_SEEDS_H
#define SAMPLER_API_SEEDS_H

#include "../include/sampler.h"

// Differs between calls, and between forked processes.
sampler_status take_fresh_seed(uint64_t *seed);

#endif

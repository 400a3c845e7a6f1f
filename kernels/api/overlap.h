// Refuses a result that shares memory with itself or with another array.
#ifndef SAMPLER_API_OVERLAP_H
#define SAMPLER_API_OVERLAP_H

#include "call.h"

// Compares the result with every array that has a lower id.
sampler_status check_overlaps(const Call *call, const Argument *result);

#endif

// Checks on the host, before anything is written, what the kernels could only call a bad row.
#ifndef SAMPLER_API_RANGES_H
#define SAMPLER_API_RANGES_H

#include "call.h"

// Checks every setting and id of one of the call's jobs that is a scalar or in PLACE_HOST, and that
// some row will use. Comes in the default float mode.
sampler_status check_ranges(const Call *call, const Job *job);

#endif

// Where a call runs, and whether its arrays can be reached from there.
#ifndef SAMPLER_API_PLACEMENT_H
#define SAMPLER_API_PLACEMENT_H

#include "call.h"

// Finds the call's device, and whether its stream is being captured.
sampler_status place_call(Call *call);

// Finds whether the working GPU can use the array in place. Comes after place_call.
sampler_status place_array(const Call *call, Argument *array);

// For a call that is captured, once its arrays are placed.
sampler_status check_capture(const Call *call);

#endif

// What the host code shares: each device's cached state, visits to it, and CUDA's errors.
#ifndef SAMPLER_CUDA_DEVICE_H
#define SAMPLER_CUDA_DEVICE_H

#include "launch.h"

#include "../errors.h"

// While a visit lasts its device is current, and the thread's calls cannot break a capture of some
// other stream. All CUDA work happens inside one.
typedef struct {
    const Card *card;
    void *previous_context;
    bool switched;
    enum cudaStreamCaptureMode previous_mode;
} Visit;

// A visit that failed to begin is not ended.
sampler_status begin_visit(int device, Visit *visit);
// Returns the status for `error`, the outcome of the visit's work.
sampler_status end_visit(Visit *visit, cudaError_t error);

cudaError_t stream_is_capturing(cudaStream_t stream, bool *capturing);

#endif

// What the host code shares: each device's cached state, the scope of work on it, and CUDA's
// errors.
#ifndef SAMPLER_CUDA_DEVICE_H
#define SAMPLER_CUDA_DEVICE_H

#include "launch.h"

#include "../errors.h"

// While a scope lasts its device is current. All CUDA work happens inside one.
typedef struct {
    const Card *card;
    void *previous_context;
    bool switched;
    bool is_relaxed;
    enum cudaStreamCaptureMode previous_mode;
} DeviceScope;

// A scope that failed to begin is not ended. This one may only ask and launch.
sampler_status visit_device(int device, DeviceScope *scope);
// From here on, allocating and waiting cannot break a capture of some other stream.
cudaError_t relax_capture(DeviceScope *scope);
// Both at once.
sampler_status enter_device(int device, DeviceScope *scope);
// Returns the status for `error`, the outcome of the scope's work.
sampler_status leave_device(DeviceScope *scope, cudaError_t error);

cudaError_t stream_is_capturing(cudaStream_t stream, bool *capturing);

#endif

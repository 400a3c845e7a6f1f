// Orders streams, waits for them, and marks points in them.
#include "device.h"

#include <stdlib.h>

struct sampler_mark {
    int device;
    cudaEvent_t event;
};

cudaError_t stream_is_capturing(cudaStream_t stream, bool *capturing) {
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaError_t error = cudaStreamIsCapturing(stream, &status);
    *capturing = !error && status != cudaStreamCaptureStatusNone;
    return error;
}

sampler_status sampler_gpu_is_capturing(sampler_queue queue, bool *capturing) {
    DeviceScope scope;
    sampler_status status = visit_device(queue.device, &scope);
    if (status != SAMPLER_OK) return status;
    return leave_device(&scope, stream_is_capturing(queue.stream, capturing));
}

static cudaError_t record_new_event(cudaStream_t stream, cudaEvent_t *event) {
    cudaError_t error = cudaEventCreateWithFlags(event, cudaEventDisableTiming);
    if (error) return error;
    error = cudaEventRecord(*event, stream);
    if (error) cudaEventDestroy(*event);
    return error;
}

static cudaError_t order_streams(cudaStream_t later, cudaStream_t earlier) {
    bool later_captured = false;
    bool earlier_captured = false;
    cudaError_t error = stream_is_capturing(later, &later_captured);
    cudaError_t earlier_error = stream_is_capturing(earlier, &earlier_captured);
    if (!error) error = earlier_error;
    // The legacy stream is never captured, but gives this answer while a blocking stream is.
    if (error == cudaErrorStreamCaptureImplicit && (later_captured || earlier_captured))
        return cudaSuccess;
    // Captured work runs when its graph is launched, so it has no order with live work. Linking the
    // two would break the capture, or draw the live stream into it.
    if (error || later_captured != earlier_captured) return error;

    cudaEvent_t event = NULL;
    error = record_new_event(earlier, &event);
    if (error) return error;
    error = cudaStreamWaitEvent(later, event, 0);
    cudaEventDestroy(event); // CUDA keeps it until the wait is over
    return error;
}

static cudaStream_t canonical(void *stream) { return stream ? stream : cudaStreamLegacy; }

sampler_status sampler_gpu_order(sampler_queue later, void *earlier) {
    if (canonical(later.stream) == canonical(earlier)) return SAMPLER_OK;
    DeviceScope scope;
    sampler_status status = enter_device(later.device, &scope);
    if (status != SAMPLER_OK) return status;
    return leave_device(&scope, order_streams(later.stream, earlier));
}

sampler_status sampler_gpu_wait(sampler_queue queue) {
    DeviceScope scope;
    sampler_status status = enter_device(queue.device, &scope);
    if (status != SAMPLER_OK) return status;
    return leave_device(&scope, cudaStreamSynchronize(queue.stream));
}

sampler_status sampler_gpu_mark(sampler_queue queue, sampler_mark **mark) {
    DeviceScope scope;
    sampler_status status = enter_device(queue.device, &scope);
    if (status != SAMPLER_OK) return status;
    *mark = malloc(sizeof **mark);
    if (!*mark) return leave_device(&scope, cudaErrorMemoryAllocation);
    (*mark)->device = queue.device;
    cudaError_t error = record_new_event(queue.stream, &(*mark)->event);
    if (error) {
        free(*mark);
        *mark = NULL;
    }
    return leave_device(&scope, error);
}

bool sampler_gpu_retire_mark(sampler_mark *mark) {
    bool passed = true;
    DeviceScope scope;
    if (enter_device(mark->device, &scope) == SAMPLER_OK) {
        passed = cudaEventQuery(mark->event) != cudaErrorNotReady;
        if (passed) cudaEventDestroy(mark->event);
        leave_device(&scope, cudaSuccess);
    }
    if (passed) free(mark);
    return passed;
}

// Finds out where memory is, and allocates and frees it in stream order.
#include "device.h"

#include <pthread.h>
#include <stdlib.h>

static sampler_memory kind_of(enum cudaMemoryType type) {
    switch (type) {
    case cudaMemoryTypeHost: return SAMPLER_HOST;
    case cudaMemoryTypeManaged: return SAMPLER_MANAGED;
    case cudaMemoryTypeDevice: return SAMPLER_DEVICE;
    default: return SAMPLER_PAGEABLE;
    }
}

sampler_status sampler_gpu_locate(int device, const void *pointer, sampler_memory *memory,
                                  void **address) {
    DeviceScope scope;
    sampler_status status = visit_device(device, &scope);
    if (status != SAMPLER_OK) return status;
    struct cudaPointerAttributes found = {0};
    cudaError_t error = cudaPointerGetAttributes(&found, pointer);
    *memory = kind_of(found.type);
    // Memory that is pinned but not mapped for this device has to be copied like any other.
    if (*memory == SAMPLER_HOST && !found.devicePointer) *memory = SAMPLER_PAGEABLE;
    *address = *memory == SAMPLER_PAGEABLE ? NULL : found.devicePointer;
    return leave_device(&scope, error);
}

// A garbage collector may free a result at any time, but a stream that is being captured can free
// only what the graph allocated. Such memory waits here for the next use of its stream.
typedef struct Postponed {
    struct Postponed *next;
    sampler_queue queue;
    void *pointer;
} Postponed;

static Postponed *postponed;
static pthread_mutex_t postponed_lock = PTHREAD_MUTEX_INITIALIZER;

static void postpone_free(sampler_queue queue, void *pointer) {
    Postponed *entry = malloc(sizeof *entry);
    if (!entry) return;
    pthread_mutex_lock(&postponed_lock);
    *entry = (Postponed){postponed, queue, pointer};
    postponed = entry;
    pthread_mutex_unlock(&postponed_lock);
}

static void free_postponed(sampler_queue queue) {
    pthread_mutex_lock(&postponed_lock);
    for (Postponed **link = &postponed; *link;) {
        Postponed *entry = *link;
        if (entry->queue.device == queue.device && entry->queue.stream == queue.stream) {
            cudaFreeAsync(entry->pointer, queue.stream);
            *link = entry->next;
            free(entry);
        } else {
            link = &entry->next;
        }
    }
    pthread_mutex_unlock(&postponed_lock);
}

sampler_status sampler_gpu_allocate(sampler_queue queue, size_t bytes, void **pointer) {
    DeviceScope scope;
    sampler_status status = enter_device(queue.device, &scope);
    if (status != SAMPLER_OK) return status;
    bool capturing = false;
    cudaError_t error = stream_is_capturing(queue.stream, &capturing);
    if (!error && !capturing) {
        free_postponed(queue);
        error = cudaMallocFromPoolAsync(pointer, bytes ? bytes : 1, scope.card->pool, queue.stream);
    }
    status = leave_device(&scope, error);
    if (status != SAMPLER_OK || !capturing) return status;
    return fail(SAMPLER_WRONG_VALUE, "a result for this kind of array cannot be allocated during "
                                     "a CUDA graph capture; pass `out`");
}

void sampler_gpu_free(sampler_queue queue, void *pointer) {
    DeviceScope scope;
    if (enter_device(queue.device, &scope) != SAMPLER_OK) return;
    bool capturing = false;
    cudaError_t error = stream_is_capturing(queue.stream, &capturing);
    if (capturing || error == cudaErrorStreamCaptureImplicit) {
        postpone_free(queue, pointer);
    } else {
        free_postponed(queue);
        cudaFreeAsync(pointer, queue.stream);
    }
    // Nobody could act on a failure here, and it must not replace the text of one being reported.
    leave_device(&scope, cudaSuccess);
}

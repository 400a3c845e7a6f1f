// Reusable pinned buffers, from which a copy to the GPU can be queued without waiting. A copy from
// pageable memory may wait for the stream.
#ifndef SAMPLER_CUDA_PINNED_H
#define SAMPLER_CUDA_PINNED_H

#include <cuda_runtime_api.h>
#include <stddef.h>

typedef struct PinnedBuffer {
    char *data;
    size_t capacity;
    int device;
    cudaEvent_t last_read;
    struct PinnedBuffer *next;
} PinnedBuffer;

// Both run inside the device's scope.
cudaError_t take_pinned(int device, size_t bytes, PinnedBuffer **buffer);
// The buffer can be taken again once the stream has passed this point.
cudaError_t return_pinned(PinnedBuffer *buffer, cudaStream_t stream);

#endif

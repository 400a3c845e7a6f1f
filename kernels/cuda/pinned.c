#include "pinned.h"

#include <pthread.h>
#include <stdlib.h>

enum { SMALLEST_CAPACITY = 16 << 10 };

// Oldest first, so the first that fits is the likeliest to be idle. Buffers are never freed,
// because cudaFreeHost waits for the whole GPU.
static PinnedBuffer *returned;
static PinnedBuffer **returned_end = &returned;
static pthread_mutex_t returned_lock = PTHREAD_MUTEX_INITIALIZER;

static PinnedBuffer *take_idle(int device, size_t capacity) {
    pthread_mutex_lock(&returned_lock);
    PinnedBuffer **link = &returned;
    while (*link && ((*link)->device != device || (*link)->capacity != capacity ||
                     cudaEventQuery((*link)->last_read) != cudaSuccess))
        link = &(*link)->next;
    PinnedBuffer *buffer = *link;
    if (buffer) {
        *link = buffer->next;
        if (!*link) returned_end = link;
    }
    pthread_mutex_unlock(&returned_lock);
    return buffer;
}

static cudaError_t create(int device, size_t capacity, PinnedBuffer **created) {
    PinnedBuffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return cudaErrorMemoryAllocation;
    *buffer = (PinnedBuffer){.capacity = capacity, .device = device};
    cudaError_t error = cudaEventCreateWithFlags(&buffer->last_read, cudaEventDisableTiming);
    if (!error) {
        error = cudaHostAlloc((void **)&buffer->data, capacity, cudaHostAllocDefault);
        if (error) cudaEventDestroy(buffer->last_read);
    }
    if (error)
        free(buffer);
    else
        *created = buffer;
    return error;
}

cudaError_t take_pinned(int device, size_t bytes, PinnedBuffer **buffer) {
    size_t capacity = SMALLEST_CAPACITY;
    while (capacity < bytes) capacity *= 2;
    *buffer = take_idle(device, capacity);
    return *buffer ? cudaSuccess : create(device, capacity, buffer);
}

cudaError_t return_pinned(PinnedBuffer *buffer, cudaStream_t stream) {
    cudaError_t error = cudaEventRecord(buffer->last_read, stream);
    buffer->next = NULL;
    pthread_mutex_lock(&returned_lock);
    *returned_end = buffer;
    returned_end = &buffer->next;
    pthread_mutex_unlock(&returned_lock);
    return error;
}

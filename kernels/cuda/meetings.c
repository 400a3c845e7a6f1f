#include "meetings.h"

#include "device.h"

#include <pthread.h>

// Programs that make streams without end must not gather memory without end.
enum { MOST_LEASES = 64 };

typedef struct {
    const Card *card;
    unsigned long long stream; // an id, which unlike a handle is never used again
    void *memory;
} Lease;

static Lease leases[MOST_LEASES];
static int lease_count;
static pthread_mutex_t leases_lock = PTHREAD_MUTEX_INITIALIZER;

static cudaError_t allocate_zeros(const Card *card, cudaStream_t stream, size_t bytes,
                                  void **memory) {
    cudaError_t error = cudaMallocFromPoolAsync(memory, bytes, card->pool, stream);
    if (error) return error;
    error = cudaMemsetAsync(*memory, 0, bytes, stream);
    if (error) cudaFreeAsync(*memory, stream);
    return error;
}

// Leaves NULL where there are too many leases.
static cudaError_t find_lease(Lease *wanted, cudaStream_t stream, size_t bytes) {
    for (const Lease *lease = leases; lease < leases + lease_count; lease++)
        if (lease->card == wanted->card && lease->stream == wanted->stream) *wanted = *lease;
    if (wanted->memory || lease_count == MOST_LEASES) return cudaSuccess;
    const cudaError_t error = allocate_zeros(wanted->card, stream, bytes, &wanted->memory);
    if (!error) leases[lease_count++] = *wanted;
    return error;
}

cudaError_t take_meetings(const Card *card, cudaStream_t stream, size_t bytes, size_t most_bytes,
                          Meetings *meetings) {
    Lease lease = {card, 0, NULL};
    bool is_capturing = false;
    cudaError_t error = stream_is_capturing(stream, &is_capturing);
    if (!error && !is_capturing) error = cudaStreamGetId(stream, &lease.stream);
    if (!error && !is_capturing) {
        pthread_mutex_lock(&leases_lock);
        error = find_lease(&lease, stream, most_bytes);
        pthread_mutex_unlock(&leases_lock);
    }
    *meetings = (Meetings){lease.memory, !lease.memory};
    return error || lease.memory ? error : allocate_zeros(card, stream, bytes, &meetings->memory);
}

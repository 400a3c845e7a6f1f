// Zeroed device memory for a launch's meetings, which no other stream or graph can be using.
#ifndef SAMPLER_CUDA_MEETINGS_H
#define SAMPLER_CUDA_MEETINGS_H

#include "launch.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void *memory;
    bool is_temporary; // so the caller frees it, in the stream's order
} Meetings;

// Kernels leave their meetings as they found them, so a stream keeps its own, of `most_bytes`, and
// later calls neither allocate nor clear. A graph may be replayed on any stream, and allocates.
cudaError_t take_meetings(const Card *card, cudaStream_t stream, size_t bytes, size_t most_bytes,
                          Meetings *meetings);

#ifdef __cplusplus
}
#endif

#endif

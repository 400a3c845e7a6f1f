// Chooses a launch shape for a job and queues its kernels.
#ifndef SAMPLER_CUDA_LAUNCH_H
#define SAMPLER_CUDA_LAUNCH_H

#include "../gpu.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

// What the launch table needs to know of a card.
typedef struct {
    int multiprocessors;
    int l2_bytes;
    int shared_bytes_per_block; // with opting in
    int shared_bytes_per_multiprocessor;
    bool has_clusters;
    bool starts_early;        // a launch may begin before the one ahead of it has ended
    int resident_clusters[5]; // of 1, 2, 4, 8 and 16 blocks; 0 where the card has no such cluster
    cudaMemPool_t pool;       // for workspaces; set after prepare_card
} Card;

// Once for each device, while it is current: reads its limits and opts the kernels into them.
cudaError_t prepare_card(int device, Card *card);

// The job has rows, and no operand in PLACE_HOST. Unless `job->first_bad_row` is NULL, kernels
// lower the device word there to (row << 8 | cause) for each bad row that BadRow tells of.
cudaError_t launch_job(const Job *job, const Card *card, const LaunchOverride *override,
                       cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif

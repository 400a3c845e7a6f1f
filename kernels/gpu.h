// What the GPU back end offers the library, beside its functions in the public header. Every
// function is safe from many threads, leaves the thread's current device as it found it, and starts
// CUDA only when first called.
#ifndef SAMPLER_GPU_H
#define SAMPLER_GPU_H

#include "common/job.h"

sampler_status gpu_current_device(int *device);

// Queues the job and returns. Arguments in PLACE_HOST are copied first, so the caller may change
// them at once. Results in PLACE_HOST are copied back, which waits for the stream, and only then is
// `first_bad` filled. In a capture nothing is in PLACE_HOST. Rewrites `job`.
sampler_status gpu_run(Job *job, sampler_queue queue, BadRow *first_bad);

// The arguments of sampler_gpu_override_launch.
typedef struct {
    int cluster_blocks;
    int rows_per_launch;
    bool general_only;
    bool edits_in_global;
} LaunchOverride;

void gpu_override_launch(LaunchOverride override);

#endif

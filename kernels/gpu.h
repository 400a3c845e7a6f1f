// The GPU back end, in plain C. Every function is safe from many threads, leaves the thread's
// current device as it found it, and starts CUDA only when first called. After any status but
// SAMPLER_OK, sampler_gpu_error() says why.
#ifndef SAMPLER_GPU_H
#define SAMPLER_GPU_H

#include "common/job.h"

#ifdef __cplusplus
extern "C" {
#endif

// The calling thread's last failure, in CUDA's words where it was CUDA's.
const char *sampler_gpu_error(void);

// ---- Devices -----------------------------------------------------------------------------------

sampler_status sampler_gpu_current_device(int *device);

// ---- Jobs --------------------------------------------------------------------------------------

typedef struct {
    BadRow first_bad;  // filled only where the results are in PLACE_HOST
    OperandId refused; // with SAMPLER_WRONG_VALUE: the pageable array that met a capture; else
                       // OPERAND_COUNT
} GpuOutcome;

// Queues the job and returns. Arguments in PLACE_HOST are copied first, so the caller may change
// them at once. Results in PLACE_HOST are copied back, which waits for the stream. Rewrites `job`.
sampler_status sampler_gpu_run(Job *job, sampler_queue queue, GpuOutcome *outcome);

// Replaces the launch table's choices, for tests and tuning. Zero leaves a choice to the table.
typedef struct {
    int cluster_blocks;   // 1, 2, 4, 8 or 16; capped at what the card can run
    int rows_per_launch;  // splits a job as only huge ones are split
    bool no_short_rows;   // softmax of short rows takes the general kernel
    bool edits_in_global; // the table of sparse edits is never kept on chip
} LaunchOverride;

// For the whole process. Not to be called while another thread runs a job.
void gpu_override_launch(LaunchOverride override);

// ---- Memory ------------------------------------------------------------------------------------

typedef enum { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_MANAGED, MEMORY_DEVICE } MemoryKind;

typedef struct {
    MemoryKind kind;
    int owner;     // the device that holds MEMORY_DEVICE
    char *address; // where the asking device sees it; NULL for MEMORY_PAGEABLE
} GpuMemory;

sampler_status sampler_gpu_locate(int device, const void *pointer, GpuMemory *memory);

#ifdef __cplusplus
}
#endif

#endif

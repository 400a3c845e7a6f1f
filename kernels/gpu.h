// The GPU back end, in plain C. Every function is safe from many threads, leaves the thread's
// current device as it found it, and starts CUDA only when first called. After any status but
// STATUS_OK, sampler_gpu_error() says why.
#ifndef SAMPLER_GPU_H
#define SAMPLER_GPU_H

#include "sampler.h"

#ifdef __cplusplus
extern "C" {
#endif

// A stream of one device. `stream` is a cudaStream_t: 0 and 1 are the legacy default stream, and 2
// is the thread's own.
typedef struct {
    int device;
    void *stream;
} GpuQueue;

// The calling thread's last failure, in CUDA's words where it was CUDA's.
const char *sampler_gpu_error(void);

// ---- Devices -----------------------------------------------------------------------------------

typedef struct {
    char name[256];
    int major, minor; // compute capability
    int64_t memory_bytes;
} GpuInfo;

// As "sm_80 sm_90 compute_90"; empty in a build without CUDA. Never starts CUDA.
const char *sampler_gpu_architectures(void);
// A missing or outdated driver, no GPU and a build without CUDA are failures, with a count of 0.
Status sampler_gpu_count(int *count);
Status sampler_gpu_describe(int device, GpuInfo *info);
Status sampler_gpu_current_device(int *device);

// ---- Jobs --------------------------------------------------------------------------------------

typedef struct {
    BadRow first_bad;  // filled only where the results are in PLACE_HOST
    OperandId refused; // with STATUS_REFUSED: the pageable array that met a capture; else
                       // OPERAND_COUNT
} GpuOutcome;

// Queues the job and returns. Arguments in PLACE_HOST are copied first, so the caller may change
// them at once. Results in PLACE_HOST are copied back, which waits for the stream. Rewrites `job`.
Status sampler_gpu_run(Job *job, GpuQueue queue, GpuOutcome *outcome);

// Replaces the launch table's choices, for tests and tuning. Zero leaves a choice to the table.
typedef struct {
    int cluster_blocks;   // 1, 2, 4, 8 or 16; capped at what the card can run
    int rows_per_launch;  // splits a job as only huge ones are split
    bool no_short_rows;   // softmax of short rows takes the general kernel
    bool edits_in_global; // the table of sparse edits is never kept on chip
} LaunchOverride;

// For the whole process. Not to be called while another thread runs a job.
void sampler_gpu_override_launch(LaunchOverride override);

// ---- Memory ------------------------------------------------------------------------------------

typedef enum { MEMORY_PAGEABLE, MEMORY_PINNED, MEMORY_MANAGED, MEMORY_DEVICE } MemoryKind;

typedef struct {
    MemoryKind kind;
    int owner;     // the device that holds MEMORY_DEVICE
    char *address; // where the asking device sees it; NULL for MEMORY_PAGEABLE
} GpuMemory;

Status sampler_gpu_locate(int device, const void *pointer, GpuMemory *memory);

// In stream order, aligned to 256 bytes, and never NULL, even for 0 bytes. Refused in a capture,
// where the memory would belong to the graph.
Status sampler_gpu_allocate(GpuQueue queue, size_t bytes, void **pointer);
// In the order of `queue`, which must come after every use. While that stream is being captured,
// the release is put off until a later call.
void sampler_gpu_free(GpuQueue queue, void *pointer);

// ---- Streams -----------------------------------------------------------------------------------

Status sampler_gpu_is_capturing(GpuQueue queue, bool *capturing);
// What is queued on `later` from now on runs after all that `earlier` holds now. Does not wait.
// Both are streams of `later.device`; one stream twice costs nothing, and a stream that is being
// captured is never ordered with one that is not.
Status sampler_gpu_order(GpuQueue later, void *earlier);
Status sampler_gpu_wait(GpuQueue queue);

// A point in a stream, to learn when an argument's owner may have it back. Not for captures.
typedef struct GpuMark GpuMark;
Status sampler_gpu_mark(GpuQueue queue, GpuMark **mark);
// Never waits. Once the stream has passed the mark (or has failed), frees it and returns true.
bool sampler_gpu_retire_mark(GpuMark *mark);

#ifdef __cplusplus
}
#endif

#endif

// Stands in for kernels/cuda in a build for the CPU alone: everything fails with the same advice.
#include "../gpu.h"

// The signatures are gpu.h's, and nothing here has a use for its arguments.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

const char *sampler_gpu_error(void) {
    return "this build of sampler has no CUDA kernels; on Linux, get them by installing it again "
           "with SAMPLER_CUDA unset, and with pip's --force-reinstall --no-cache-dir";
}

const char *sampler_gpu_architectures(void) { return ""; }

Status sampler_gpu_count(int *count) {
    *count = 0;
    return STATUS_CUDA_ERROR;
}

Status sampler_gpu_describe(int device, GpuInfo *info) { return STATUS_CUDA_ERROR; }
Status sampler_gpu_current_device(int *device) { return STATUS_CUDA_ERROR; }
Status sampler_gpu_run(Job *job, GpuQueue queue, GpuOutcome *outcome) { return STATUS_CUDA_ERROR; }
void sampler_gpu_override_launch(LaunchOverride override) {}
Status sampler_gpu_locate(int device, const void *pointer, GpuMemory *memory) {
    return STATUS_CUDA_ERROR;
}
Status sampler_gpu_allocate(GpuQueue queue, size_t bytes, void **pointer) {
    return STATUS_CUDA_ERROR;
}
void sampler_gpu_free(GpuQueue queue, void *pointer) {}
Status sampler_gpu_is_capturing(GpuQueue queue, bool *capturing) { return STATUS_CUDA_ERROR; }
Status sampler_gpu_order(GpuQueue later, void *earlier) { return STATUS_CUDA_ERROR; }
Status sampler_gpu_wait(GpuQueue queue) { return STATUS_CUDA_ERROR; }
Status sampler_gpu_mark(GpuQueue queue, GpuMark **mark) { return STATUS_CUDA_ERROR; }
bool sampler_gpu_retire_mark(GpuMark *mark) { return true; }

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

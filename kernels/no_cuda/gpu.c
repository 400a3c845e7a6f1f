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

sampler_status sampler_gpu_count(int *count) {
    *count = 0;
    return SAMPLER_CUDA_ERROR;
}

sampler_status sampler_gpu_describe(int device, sampler_gpu_info *info) { return SAMPLER_CUDA_ERROR; }
sampler_status sampler_gpu_current_device(int *device) { return SAMPLER_CUDA_ERROR; }
sampler_status sampler_gpu_run(Job *job, sampler_queue queue, GpuOutcome *outcome) { return SAMPLER_CUDA_ERROR; }
void gpu_override_launch(LaunchOverride override) {}
sampler_status sampler_gpu_locate(int device, const void *pointer, GpuMemory *memory) {
    return SAMPLER_CUDA_ERROR;
}
sampler_status sampler_gpu_allocate(sampler_queue queue, size_t bytes, void **pointer) {
    return SAMPLER_CUDA_ERROR;
}
void sampler_gpu_free(sampler_queue queue, void *pointer) {}
sampler_status sampler_gpu_is_capturing(sampler_queue queue, bool *capturing) { return SAMPLER_CUDA_ERROR; }
sampler_status sampler_gpu_order(sampler_queue later, void *earlier) { return SAMPLER_CUDA_ERROR; }
sampler_status sampler_gpu_wait(sampler_queue queue) { return SAMPLER_CUDA_ERROR; }
sampler_status sampler_gpu_mark(sampler_queue queue, sampler_mark **mark) { return SAMPLER_CUDA_ERROR; }
bool sampler_gpu_retire_mark(sampler_mark *mark) { return true; }

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

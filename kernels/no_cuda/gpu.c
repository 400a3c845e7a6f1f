// Stands in for kernels/cuda in a build for the CPU alone: everything fails with the same advice.
#include "../gpu.h"

#include "../errors.h"

// The signatures are the headers', and nothing here has a use for its arguments.
#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter)

static sampler_status no_cuda(void) {
    return fail(
        SAMPLER_CUDA_ERROR,
        "this build of sampler has no CUDA kernels; on Linux, get them by installing it again "
        "with SAMPLER_CUDA unset, and with pip's --force-reinstall --no-cache-dir");
}

const char *sampler_gpu_architectures(void) { return ""; }

sampler_status sampler_gpu_count(int *count) {
    *count = 0;
    return no_cuda();
}

sampler_status sampler_gpu_describe(int device, sampler_gpu_info *info) { return no_cuda(); }
sampler_status gpu_current_device(int *device) { return no_cuda(); }
sampler_status gpu_run(Job *job, sampler_queue queue, BadRow *first_bad) { return no_cuda(); }
void gpu_override_launch(LaunchOverride override) {}
sampler_status sampler_gpu_locate(int device, const void *pointer, sampler_memory *memory,
                                  void **address) {
    return no_cuda();
}
sampler_status sampler_gpu_allocate(sampler_queue queue, size_t bytes, void **pointer) {
    return no_cuda();
}
void sampler_gpu_free(sampler_queue queue, void *pointer) {}
sampler_status sampler_gpu_is_capturing(sampler_queue queue, bool *capturing) { return no_cuda(); }
sampler_status sampler_gpu_order(sampler_queue later, void *earlier) { return no_cuda(); }
sampler_status sampler_gpu_wait(sampler_queue queue) { return no_cuda(); }
sampler_status sampler_gpu_mark(sampler_queue queue, sampler_mark **mark) { return no_cuda(); }
bool sampler_gpu_retire_mark(sampler_mark *mark) { return true; }

// NOLINTEND(misc-unused-parameters, readability-non-const-parameter)

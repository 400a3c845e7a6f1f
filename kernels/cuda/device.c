// Starts CUDA, caches what is known of each device, switches between them, and words errors.
#include "device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// A pool that gave everything back at each wait would make every allocation a slow one.
enum { POOL_KEEPS_BYTES = 64 << 20 };

typedef struct {
    Card card;
    _Atomic(void *) context; // the primary one; NULL until `card` is ready
} CachedDevice;

static struct {
    cudaError_t error;
    int device_count;
    CachedDevice *devices;
    // The driver's own calls. Switching back with cudaSetDevice would create a context, and take
    // hundreds of megabytes, on GPU 0 for every thread that had no current device.
    int (*get_context)(void **context);
    int (*set_context)(void *context);
} cuda;

static pthread_once_t cuda_started = PTHREAD_ONCE_INIT;
static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;

// ---- Errors ------------------------------------------------------------------------------------

// CUDA has one error for a driver that is missing and for one that is too old.
static sampler_status driver_failure(void) {
    enum { OLDEST_CUDA = 12000 };
    int version = 0;
    if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0)
        return fail(SAMPLER_CUDA_ERROR, "no NVIDIA driver is installed (CUDA error 35)");
    const char *advice =
        version >= OLDEST_CUDA
            ? "update it, or build sampler with nvcc 12, as its README shows under \"CUDA 12\""
            : "update it, as no build of sampler runs on a driver before 525";
    return fail(SAMPLER_CUDA_ERROR,
                "the NVIDIA driver is too old (CUDA error 35): it runs CUDA %d.%d, and this "
                "build needs CUDA %d; %s",
                version / 1000, version % 1000 / 10, CUDART_VERSION / 1000, advice);
}

static sampler_status status_of(cudaError_t error) {
    if (error == cudaSuccess) return SAMPLER_OK;
    if (error == cudaErrorInsufficientDriver) return driver_failure();
    return fail(error == cudaErrorMemoryAllocation ? SAMPLER_NO_MEMORY : SAMPLER_CUDA_ERROR,
                "%s (CUDA error %d)%s", cudaGetErrorString(error), (int)error,
                error == cudaErrorNoKernelImageForDevice
                    ? "; this build has " SAMPLER_CUDA_ARCHITECTURES
                    : "");
}

// ---- Starting ----------------------------------------------------------------------------------

// Not through the runtime: cudaGetDriverEntryPointByVersion came with CUDA 12.5, and its forerunner
// asks for the runtime's own version, which a driver of an earlier 12.x may refuse.
static cudaError_t find_driver_calls(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!driver) return cudaErrorSymbolNotFound;
    cuda.get_context = (int (*)(void **))dlsym(driver, "cuCtxGetCurrent");
    cuda.set_context = (int (*)(void *))dlsym(driver, "cuCtxSetCurrent");
    return cuda.get_context && cuda.set_context ? cudaSuccess : cudaErrorSymbolNotFound;
}

static void start_cuda_once(void) {
    cudaError_t error = cudaGetDeviceCount(&cuda.device_count);
    if (!error) error = find_driver_calls();
    if (!error) cuda.devices = calloc((size_t)cuda.device_count, sizeof *cuda.devices);
    cuda.error = error || cuda.devices ? error : cudaErrorMemoryAllocation;
}

static sampler_status start_cuda(void) {
    pthread_once(&cuda_started, start_cuda_once);
    return status_of(cuda.error);
}

static sampler_status check_device(int device) {
    sampler_status status = start_cuda();
    if (status != SAMPLER_OK || (device >= 0 && device < cuda.device_count)) return status;
    return fail(SAMPLER_WRONG_VALUE, "there is no device cuda:%d; the last GPU here is cuda:%d",
                device, cuda.device_count - 1);
}

static void *current_context(void) {
    void *context = NULL;
    return cuda.get_context(&context) == 0 ? context : NULL;
}

// ---- Scopes ------------------------------------------------------------------------------------

static cudaError_t create_pool(int device, cudaMemPool_t *pool) {
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device},
    };
    uint64_t kept = POOL_KEEPS_BYTES;
    cudaError_t error = cudaMemPoolCreate(pool, &properties);
    // Some virtual GPUs have no pools, and most calls need none.
    if (error == cudaErrorNotSupported) return cudaSuccess;
    return error ? error : cudaMemPoolSetAttribute(*pool, cudaMemPoolAttrReleaseThreshold, &kept);
}

static cudaError_t prepare_device(int device, CachedDevice *cached) {
    cudaError_t error = cudaSuccess;
    pthread_mutex_lock(&preparing);
    if (!atomic_load(&cached->context)) {
        error = prepare_card(device, &cached->card);
        if (!error) error = create_pool(device, &cached->card.pool);
        if (!error) atomic_store(&cached->context, current_context());
    }
    pthread_mutex_unlock(&preparing);
    return error;
}

cudaError_t relax_capture(DeviceScope *scope) {
    if (scope->is_relaxed) return cudaSuccess;
    scope->is_relaxed = true;
    scope->previous_mode = cudaStreamCaptureModeRelaxed;
    return cudaThreadExchangeStreamCaptureMode(&scope->previous_mode);
}

sampler_status visit_device(int device, DeviceScope *scope) {
    sampler_status status = check_device(device);
    if (status != SAMPLER_OK) return status;
    CachedDevice *cached = &cuda.devices[device];
    void *context = atomic_load(&cached->context);
    scope->card = &cached->card;
    scope->previous_context = current_context();
    scope->switched = !context || context != scope->previous_context;
    cudaError_t error = scope->switched ? cudaSetDevice(device) : cudaSuccess;
    if (error) return status_of(error);

    scope->is_relaxed = false;
    if (!context) error = relax_capture(scope);
    if (!error && !context) error = prepare_device(device, cached);
    return error ? leave_device(scope, error) : SAMPLER_OK;
}

sampler_status enter_device(int device, DeviceScope *scope) {
    TRY(visit_device(device, scope));
    const cudaError_t error = relax_capture(scope);
    return error ? leave_device(scope, error) : SAMPLER_OK;
}

sampler_status leave_device(DeviceScope *scope, cudaError_t error) {
    if (scope->is_relaxed) cudaThreadExchangeStreamCaptureMode(&scope->previous_mode);
    if (scope->switched) cuda.set_context(scope->previous_context);
    return status_of(error);
}

// ---- Questions ---------------------------------------------------------------------------------

const char *sampler_gpu_architectures(void) { return SAMPLER_CUDA_ARCHITECTURES; }

sampler_status sampler_gpu_count(int *count) {
    sampler_status status = start_cuda();
    *count = status == SAMPLER_OK ? cuda.device_count : 0;
    return status;
}

sampler_status sampler_gpu_describe(int device, sampler_gpu_info *info) {
    struct cudaDeviceProp properties;
    sampler_status status = check_device(device);
    if (status == SAMPLER_OK) status = status_of(cudaGetDeviceProperties(&properties, device));
    if (status != SAMPLER_OK) return status;
    (void)snprintf(info->name, sizeof info->name, "%s", properties.name);
    info->major = properties.major;
    info->minor = properties.minor;
    info->memory_bytes = (int64_t)properties.totalGlobalMem;
    return SAMPLER_OK;
}

sampler_status gpu_current_device(int *device) {
    *device = 0;
    sampler_status status = start_cuda();
    // With no context the runtime would name the device that we entered last.
    return status == SAMPLER_OK && current_context() ? status_of(cudaGetDevice(device)) : status;
}

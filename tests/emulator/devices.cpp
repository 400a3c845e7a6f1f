// Plays a machine with one of each card, and refuses the launches that the card would.
#include "cards.h"
#include "emulator.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

namespace emulator {
namespace {

constexpr int DEVICE_COUNT = std::size(MODELS);
constexpr int PORTABLE_CLUSTER = 8;
constexpr int REGISTERS = 128; // of a thread, in every kernel that is asked about
constexpr size_t MOST_PARAMETER_BYTES = 4096;

int most_shared_bytes(const Model &model) {
    return model.shared_kilobytes * 1024 - model.reserved_shared_bytes();
}

struct KernelLimits {
    size_t shared_bytes = 48 << 10;
    bool large_clusters = false;
    bool is_loaded = false;
};
std::map<std::pair<int, const void *>, KernelLimits> kernel_limits; // by device and kernel

// A device's context is the address of its model.
thread_local const Model *context;
thread_local int last_device_set;

int get_context(const Model **current) {
    *current = context;
    return 0;
}
int set_context(const Model *current) {
    context = current;
    return 0;
}

bool exists(int device) { return device >= 0 && device < DEVICE_COUNT; }
cudaError_t no_such_device() { return refuse(cudaErrorInvalidDevice, "no such device"); }

const cudaLaunchAttribute *attribute_of(const cudaLaunchConfig_t &config,
                                        cudaLaunchAttributeID id) {
    for (unsigned i = 0; i < config.numAttrs; i++)
        if (config.attrs[i].id == id) return &config.attrs[i];
    return nullptr;
}

int cluster_blocks_of(const cudaLaunchConfig_t &config) {
    const auto *cluster = attribute_of(config, cudaLaunchAttributeClusterDimension);
    if (!cluster) return 0;
    auto size = cluster->val.clusterDim;
    return size.x > 0 && size.y == 1 && size.z == 1 ? (int)size.x : -1;
}

bool starts_early(const cudaLaunchConfig_t &config) {
    const auto *early = attribute_of(config, cudaLaunchAttributeProgrammaticStreamSerialization);
    return early && early->val.programmaticStreamSerializationAllowed;
}

cudaError_t check_shape(const cudaLaunchConfig_t &config, const void *kernel) {
    const Model &model = MODELS[current_device()];
    const KernelLimits &limits = kernel_limits[{current_device(), kernel}];
    dim3 grid = config.gridDim;
    dim3 block = config.blockDim;
    if (grid.x < 1 || grid.x > INT32_MAX || grid.y != 1 || grid.z != 1 || block.x < 32 ||
        block.x > 1024 || block.x % 32 != 0 || block.y != 1 || block.z != 1)
        return refuse(cudaErrorInvalidConfiguration,
                      text("cannot launch %u x %u x %u blocks of %u x %u x %u threads", grid.x,
                           grid.y, grid.z, block.x, block.y, block.z));
    if (config.dynamicSmemBytes > limits.shared_bytes)
        return refuse(cudaErrorInvalidValue,
                      text("%zu bytes of shared memory, but the kernel has opted into %zu",
                           config.dynamicSmemBytes, limits.shared_bytes));
    int cluster = cluster_blocks_of(config);
    int largest = std::min(model.largest_cluster, limits.large_clusters ? 16 : PORTABLE_CLUSTER);
    if (cluster < 0 || (starts_early(config) && model.major < 9))
        return refuse(cudaErrorInvalidValue, "bad launch attributes");
    if (cluster > largest)
        return refuse(cudaErrorInvalidClusterSize,
                      text("a cluster of %d blocks, but this kernel may have %d on the %s", cluster,
                           largest, model.name));
    if (cluster > 0 && grid.x % cluster != 0)
        return refuse(cudaErrorInvalidClusterSize,
                      text("%u blocks are not a multiple of the cluster's %d", grid.x, cluster));
    return cudaSuccess;
}

} // namespace

int current_device() {
    if (!context) cudaSetDevice(last_device_set);
    return (int)(context - MODELS);
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaDriverGetVersion(int *version) {
    *version = (int)settings.driver_version;
    return cudaSuccess;
}

void *emulated_dlopen(const char *file, int) {
    return strcmp(file, "libcuda.so.1") == 0 ? (void *)MODELS : nullptr;
}

void *emulated_dlsym(void *, const char *symbol) {
    if (strcmp(symbol, "cuCtxGetCurrent") == 0) return (void *)get_context;
    if (strcmp(symbol, "cuCtxSetCurrent") == 0) return (void *)set_context;
    return nullptr;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (settings.driver_version < CUDART_VERSION) return cudaErrorInsufficientDriver;
    *count = DEVICE_COUNT;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = context ? (int)(context - MODELS) : last_device_set;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (!exists(device)) return no_such_device();
    Locked locked(runtime_lock);
    last_device_set = device;
    context = &MODELS[device];
    counters.contexts |= int64_t{1} << device;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    if (!exists(device)) return no_such_device();
    const Model &model = MODELS[device];
    *properties = {"", (size_t)settings.device_bytes, model.major, model.minor};
    (void)snprintf(properties->name, sizeof properties->name, "Emulated %s", model.name);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    if (!exists(device)) return no_such_device();
    const Model &model = MODELS[device];
    switch (attribute) {
    case cudaDevAttrMultiProcessorCount: *value = model.multiprocessors(); break;
    case cudaDevAttrL2CacheSize: *value = model.l2_megabytes << 20; break;
    case cudaDevAttrMaxThreadsPerMultiProcessor: *value = model.threads; break;
    case cudaDevAttrComputeCapabilityMajor: *value = model.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = model.minor; break;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *value = model.shared_kilobytes << 10; break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = most_shared_bytes(model); break;
    case cudaDevAttrReservedSharedMemoryPerBlock: *value = model.reserved_shared_bytes(); break;
    }
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *kernel) {
    Locked locked(runtime_lock);
    kernel_limits[{current_device(), kernel}].is_loaded = true;
    attributes->numRegs = REGISTERS;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *kernel, cudaFuncAttribute attribute, int value) {
    Locked locked(runtime_lock);
    const Model &model = MODELS[current_device()];
    KernelLimits &limits = kernel_limits[{current_device(), kernel}];
    limits.is_loaded = true;
    if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) {
        if (model.largest_cluster == 0)
            return refuse(cudaErrorInvalidValue, text("the %s has no clusters", model.name));
        limits.large_clusters = value != 0;
    } else if (value < 0 || value > most_shared_bytes(model)) {
        return refuse(cudaErrorInvalidValue,
                      text("the %s has no %d bytes of shared memory", model.name, value));
    } else {
        limits.shared_bytes = value;
    }
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *kernel,
                                           const cudaLaunchConfig_t *config) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_shape(*config, kernel)) return error;
    int cluster = cluster_blocks_of(*config);
    if (cluster == 0) return refuse(cudaErrorInvalidValue, "occupancy of no cluster size");
    const Model &model = MODELS[current_device()];
    int blocks =
        model.resident_blocks((int)config->blockDim.x, REGISTERS, config->dynamicSmemBytes);
    *clusters = 0;
    for (int group : model.groups) *clusters += group < cluster ? 0 : group * blocks / cluster;
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **args) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_shape(*config, kernel)) return error;
    if (settings.largest_launched_cluster > 0 &&
        cluster_blocks_of(*config) > settings.largest_launched_cluster)
        return refuse(cudaErrorInvalidClusterSize, "a cluster too large for the stream");
    // CUDA loads a kernel when it is first needed, and may then wait for the GPU.
    counters.waits += !std::exchange(kernel_limits[{current_device(), kernel}].is_loaded, true);
    if (PARAMETER_BYTES > MOST_PARAMETER_BYTES)
        return refuse(cudaErrorInvalidValue, "the kernel's parameter is too large");
    const char *parameter = (const char *)args[0];
    Grid grid = {current_device(),
                 config->gridDim.x,
                 (int)config->blockDim.x,
                 std::max(cluster_blocks_of(*config), 1),
                 config->dynamicSmemBytes,
                 (void (*)(const void *))kernel,
                 {parameter, parameter + PARAMETER_BYTES},
                 starts_early(*config)};
    counters.launches++;
    counters.blocks = grid.blocks;
    counters.threads = grid.threads;
    counters.cluster_blocks = grid.cluster_blocks;
    return enqueue(
        config->stream, Timing::late,
        [grid, run = settings.runs_machine_code ? run_machine_code : run_grid] { run(grid); });
}

// -1 is a thread that has not used CUDA.
EXPORT int emulator_current_device() { return context ? (int)(context - MODELS) : -1; }
EXPORT void emulator_set_current_device(int device) {
    context = device < 0 ? nullptr : &MODELS[device];
}

// Device, managed and pinned memory. Each allocation has its own pages, starts full of garbage, and
// if it is device memory is protected from the host.
#include "emulator.h"

#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

struct CUmemPoolHandle_st {
    int device;
};

namespace emulator {
namespace {

constexpr int GARBAGE = 0xFB; // a huge negative float, a negative id
const size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);

// Addresses are never used twice, so a stale pointer cannot land in a newer allocation. Device
// memory has a region to itself, so that one call protects it all.
struct Region {
    static constexpr size_t BYTES = size_t{1} << 40;
    char *base = reserve(nullptr, BYTES);
    size_t used = 0;

    static char *reserve(void *at, size_t bytes) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
        return (char *)mmap(at, bytes, PROT_NONE, flags, -1, 0);
    }
    bool holds(const void *address) const { return (uintptr_t)address - (uintptr_t)base < BYTES; }
};

Region device_region, host_region;
std::map<uintptr_t, Allocation> &allocations = *new std::map<uintptr_t, Allocation>; // by begin
int device_accesses;
std::atomic<bool> host_touched;
struct sigaction previous_handler;

Region &region_of(cudaMemoryType type) {
    return type == cudaMemoryTypeDevice ? device_region : host_region;
}

// Lets the access go ahead, so that the fault can be reported as an exception.
void on_segmentation_fault(int, siginfo_t *info, void *) {
    if (device_region.holds(info->si_addr) && device_accesses == 0) {
        host_touched = true;
        mprotect(device_region.base, Region::BYTES, PROT_READ | PROT_WRITE);
    } else {
        sigaction(SIGSEGV, &previous_handler, nullptr);
    }
}

__attribute__((constructor)) void catch_host_accesses() {
    struct sigaction action = {};
    action.sa_sigaction = on_segmentation_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &previous_handler);
}

struct Pages {
    char *begin;
    size_t bytes; // with a spare page after
};

Pages pages_of(const Allocation &allocation) {
    uintptr_t begin = allocation.begin / page_bytes * page_bytes;
    return {(char *)begin, ((allocation.end - begin) / page_bytes + 2) * page_bytes};
}

Allocation *allocate(cudaMemoryType type, size_t bytes, size_t misalignment) {
    Region &region = region_of(type);
    if (bytes > (size_t)settings.device_bytes || bytes > (Region::BYTES - region.used) / 2)
        return nullptr;
    uintptr_t begin = (uintptr_t)region.base + region.used + 256 + misalignment;
    Allocation &allocation = allocations[begin];
    allocation = {begin, begin + bytes, type, current_device(), false, false};
    Pages pages = pages_of(allocation);
    region.used += pages.bytes;
    if (type != cudaMemoryTypeDevice) mprotect(pages.begin, pages.bytes, PROT_READ | PROT_WRITE);
    if (__asan_poison_memory_region) {
        __asan_poison_memory_region(pages.begin, pages.bytes);
        __asan_unpoison_memory_region((void *)begin, bytes);
    }
    counters.allocations++;
    return &allocation;
}

void make_usable(Allocation &allocation) {
    DeviceAccess access;
    memset((void *)allocation.begin, GARBAGE, allocation.end - allocation.begin);
    allocation.usable = true;
}

// The whole gap before `next`, because that frees its page tables, which mprotect would walk.
void unmap_gap(const Region &region, std::map<uintptr_t, Allocation>::iterator next) {
    char *begin = region.base;
    char *end = region.base + region.used;
    if (next != allocations.end() && region.holds((void *)next->first))
        end = pages_of(next->second).begin;
    if (next != allocations.begin() && region.holds((void *)std::prev(next)->first)) {
        Pages before = pages_of(std::prev(next)->second);
        begin = before.begin + before.bytes;
    }
    Region::reserve(begin, end - begin);
}

void release(uintptr_t begin) {
    auto found = allocations.find(begin);
    if (found == allocations.end() || !found->second.usable)
        return record_fault("memory freed twice, or before its stream allocated it");
    found->second.usable = false;
    if (found->second.graph_owned) return;
    Pages pages = pages_of(found->second);
    if (__asan_poison_memory_region) __asan_poison_memory_region(pages.begin, pages.bytes);
    unmap_gap(region_of(found->second.type), allocations.erase(found));
    counters.allocations--;
}

bool is_pageable(const void *address) {
    return !device_region.holds(address) && !host_region.holds(address);
}

bool reachable_or_fault(const char *what, const void *address, size_t bytes, int device) {
    std::string why = why_unreachable((uintptr_t)address, bytes, device);
    if (!why.empty()) record_fault(text("%s %s", what, why.c_str()));
    return why.empty();
}

} // namespace

DeviceAccess::DeviceAccess() {
    if (device_accesses++ == 0)
        mprotect(device_region.base, device_region.used, PROT_READ | PROT_WRITE);
}

DeviceAccess::~DeviceAccess() {
    if (--device_accesses == 0) mprotect(device_region.base, Region::BYTES, PROT_NONE);
}

bool host_touched_device_memory() { return host_touched.exchange(false); }

Allocation *allocation_at(uintptr_t address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    Allocation &allocation = std::prev(after)->second;
    return address < allocation.end || address == allocation.begin ? &allocation : nullptr;
}

std::string why_unreachable(uintptr_t address, size_t bytes, int device) {
    const Allocation *allocation = allocation_at(address);
    if (is_pageable((void *)address))
        return text("out of bounds, or in pageable host memory, at %#lx", address);
    if (!allocation) return "out of bounds, or of memory that has been freed";
    if (address + bytes > allocation->end)
        return text("out of bounds, at byte %lu of %lu", address - allocation->begin,
                    allocation->end - allocation->begin);
    if (!allocation->usable)
        return "of memory that is freed, or not yet allocated, in stream order";
    if (allocation->type == cudaMemoryTypeDevice && allocation->device != device)
        return text("of device %d's memory by device %d", allocation->device, device);
    return "";
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
    static std::map<int, CUmemPoolHandle_st> pools;
    Locked locked(runtime_lock);
    *pool = &(pools[properties->location.id] = {properties->location.id});
    return check_unsafe_call("cudaMemPoolCreate");
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) {
    Locked locked(runtime_lock);
    return check_unsafe_call("cudaMemPoolSetAttribute");
}

cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t handle) {
    Locked locked(runtime_lock);
    if (pool->device != current_device())
        return refuse(cudaErrorInvalidValue, "the pool of another device");
    cudaError_t error = check_stream(handle);
    if (!error && !is_captured(handle)) error = check_unsafe_call("cudaMallocAsync");
    if (error) return error;
    Allocation *allocation = allocate(cudaMemoryTypeDevice, bytes, 0);
    if (!allocation) return cudaErrorMemoryAllocation;
    allocation->graph_owned = is_captured(handle);
    if (allocation->graph_owned) counters.allocations--;
    *pointer = (void *)allocation->begin;
    return enqueue(handle, Timing::late, [allocation] {
        if (allocation->usable) record_fault("a graph was launched again without freeing");
        make_usable(*allocation);
    });
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t handle) {
    Locked locked(runtime_lock);
    const Allocation *allocation = allocation_at((uintptr_t)pointer);
    cudaError_t error = check_stream(handle);
    if (!error && (!allocation || allocation->begin != (uintptr_t)pointer))
        error = refuse(cudaErrorInvalidValue, "a free of memory that is not allocated");
    if (!error && is_captured(handle) && !allocation->graph_owned)
        error = refuse(cudaErrorInvalidValue, "a captured free of memory from outside the graph");
    if (!error && !is_captured(handle)) error = check_unsafe_call("cudaFreeAsync");
    if (!error) error = enqueue(handle, Timing::early, [pointer] { release((uintptr_t)pointer); });
    if (error) record_fault(cudaGetErrorString(error)); // few callers look at a free's result
    return error;
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned) {
    Locked locked(runtime_lock);
    if (cudaError_t error = check_unsafe_call("cudaHostAlloc")) return error;
    Allocation *allocation = allocate(cudaMemoryTypeHost, bytes, 0);
    if (!allocation) return cudaErrorMemoryAllocation;
    make_usable(*allocation);
    counters.allocations--;
    counters.pinned_buffers++;
    *pointer = (void *)allocation->begin;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
    Locked locked(runtime_lock);
    if ((kind == cudaMemcpyHostToDevice && (device_region.holds(from) || is_pageable(to))) ||
        (kind == cudaMemcpyDeviceToHost && (device_region.holds(to) || is_pageable(from))))
        return refuse(cudaErrorInvalidValue, "a copy in the wrong direction");
    counters.copies++;
    cudaError_t error = enqueue(handle, Timing::late, [=, device = current_device()] {
        DeviceAccess access;
        if ((is_pageable(from) || reachable_or_fault("a copy's read", from, bytes, device)) &&
            (is_pageable(to) || reachable_or_fault("a copy's write", to, bytes, device)))
            memcpy(to, from, bytes);
    });
    // CUDA may wait here, or may not: this counts as a wait and yet runs nothing.
    if (is_pageable(to) || is_pageable(from)) counters.waits++;
    return error;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t handle) {
    Locked locked(runtime_lock);
    return enqueue(handle, Timing::late, [=, device = current_device()] {
        DeviceAccess access;
        if (reachable_or_fault("a memset", to, bytes, device)) memset(to, value, bytes);
    });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    Locked locked(runtime_lock);
    current_device();
    const Allocation *allocation = allocation_at((uintptr_t)pointer);
    *attributes = {cudaMemoryTypeUnregistered, -2, nullptr};
    if (allocation) *attributes = {allocation->type, allocation->device, (void *)pointer};
    return cudaSuccess;
}

// ---- For tests ---------------------------------------------------------------------------------

// Exactly `bytes` long, and usable at once.
EXPORT void *emulator_allocate(cudaMemoryType type, size_t bytes, size_t misalignment) {
    Locked locked(runtime_lock);
    Allocation *allocation = allocate(type, bytes, misalignment);
    if (!allocation) return nullptr;
    make_usable(*allocation);
    return (void *)allocation->begin;
}

// As a framework's caching allocator does: in the order of one stream, and blind to all others.
EXPORT void emulator_free(void *pointer, cudaStream_t handle) {
    Locked locked(runtime_lock);
    // A graph's memory stays with it.
    if (!is_captured(handle))
        enqueue(handle, Timing::early, [pointer] { release((uintptr_t)pointer); });
}

EXPORT void emulator_copy_now(void *to, const void *from, size_t bytes) {
    Locked locked(runtime_lock);
    DeviceAccess access;
    if ((is_pageable(from) || allocation_at((uintptr_t)from)) &&
        (is_pageable(to) || allocation_at((uintptr_t)to)))
        memcpy(to, from, bytes);
    else
        record_fault("a test copied memory that has been freed");
}

EXPORT cudaError_t emulator_queue_copy(void *to, const void *from, size_t bytes,
                                       cudaStream_t handle) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle);
}

EXPORT cudaError_t emulator_queue_upload(void *to, const char *from, size_t bytes,
                                         cudaStream_t handle) {
    Locked locked(runtime_lock);
    return enqueue(handle, Timing::late, [to, content = std::string(from, bytes)] {
        emulator_copy_now(to, content.data(), content.size());
    });
}

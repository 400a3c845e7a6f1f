// What the emulator's parts share. One lock covers it all, and a kernel runs under that lock, in
// whichever host thread waits for its stream.
#ifndef EMULATOR_H
#define EMULATOR_H

#include "device_api.h"

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

// Present under AddressSanitizer, which then finds the stray accesses that accesses.cpp cannot see.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" __attribute__((weak, visibility("default"))) void
__asan_poison_memory_region(const void *, size_t);
extern "C" __attribute__((weak, visibility("default"))) void
__asan_unpoison_memory_region(const void *, size_t);
// NOLINTEND(bugprone-reserved-identifier)

namespace emulator {

// ---- What tests set and read; tests/emulator/runtime.py mirrors both ----------------------------

enum : int64_t { ORDER_FORWARD = -1, ORDER_REVERSE = -2 };

struct Settings {
    int64_t order = ORDER_FORWARD; // of blocks, warps and lanes; or a seed to shuffle them with
    int64_t find_races = 1;
    int64_t device_bytes = int64_t{16} << 30; // no one allocation may be larger
    int64_t driver_version = CUDART_VERSION;
    int64_t largest_launched_cluster = 0; // where less than the card says, as in a green context
    int64_t runs_machine_code = 0;
    int64_t cold_code = 0; // for its timing: no instruction is in a multiprocessor's caches
    int64_t removed_barrier_line = 0;
    char removed_barrier_file[256] = "";
};

struct Counters {
    int64_t launches, blocks, threads, cluster_blocks; // the last three are the last launch's
    int64_t bytes_read, bytes_read_16_at_a_time, bytes_written; // by kernels, of global memory
    int64_t block_barriers, cluster_barriers;                   // the most that a thread passed
    int64_t waits, copies, pinned_buffers, mode_changes;
    int64_t allocations, events; // made less freed
    int64_t contexts;            // a bit for each device that was made current
    // From kernels/common/observer.h, on either back end. The first three are the last row's.
    uint64_t low_bound, high_bound, whole_total;
    int64_t whole_totals, early_draws;
};

extern Settings settings;
extern Counters counters;
extern std::recursive_mutex runtime_lock;
using Locked = std::lock_guard<std::recursive_mutex>;

// ---- faults.cpp --------------------------------------------------------------------------------

PRINTF_LIKE(1) std::string text(const char *format, ...);
// The source lines of some code in this library, innermost first.
std::string source_of(const void *return_address);
// Fails a call as CUDA would, but says exactly why.
cudaError_t refuse(cudaError_t error, const std::string &reason);
// Keeps the first fault for the next wait to report.
void record_fault(const std::string &fault);
cudaError_t report_fault();

// ---- devices.cpp -------------------------------------------------------------------------------

// Makes one current, as CUDA does, if the thread has none.
int current_device();

// ---- streams.cpp -------------------------------------------------------------------------------

using Work = std::function<void()>;

// Work runs as late as it can, which is when somebody waits for it. Allocating and freeing run as
// early as they can. So a missing wait reads stale memory, and an early free is a fault.
enum class Timing { late, early };

cudaError_t check_stream(cudaStream_t handle);
bool is_captured(cudaStream_t handle);
cudaError_t enqueue(cudaStream_t handle, Timing timing, Work work);
// Refuses a call that a capture in any thread forbids to a thread that is not in relaxed mode.
cudaError_t check_unsafe_call(const char *name);

// ---- memory.cpp --------------------------------------------------------------------------------

struct Allocation {
    uintptr_t begin, end;
    cudaMemoryType type;
    int device;
    bool usable;      // its stream has allocated it and not yet freed it
    bool graph_owned; // allocated and freed anew by each launch of a graph
};

// The allocation that holds this address, or NULL.
Allocation *allocation_at(uintptr_t address);
// Why a device may not touch these bytes; empty if it may.
std::string why_unreachable(uintptr_t address, size_t bytes, int device);

// Device memory is protected from the host, except while one of these lives.
struct DeviceAccess {
    DeviceAccess();
    ~DeviceAccess();
    DeviceAccess(const DeviceAccess &) = delete;
    DeviceAccess &operator=(const DeviceAccess &) = delete;
};
bool host_touched_device_memory();

// ---- threads.cpp -------------------------------------------------------------------------------

struct Grid {
    int device;
    uint32_t blocks;
    int threads, cluster_blocks;
    size_t shared_bytes;
    void (*kernel)(const void *parameter);
    std::vector<char> parameter;
    bool starts_early = false;
};

void run_grid(const Grid &grid);

// ---- sass/programs.cpp -------------------------------------------------------------------------

void run_machine_code(const Grid &grid);

} // namespace emulator

#endif

// The running kernel, as the scheduler and the access checks both see it.
#ifndef EMULATOR_THREADS_H
#define EMULATOR_THREADS_H

#include "emulator.h"

namespace emulator {

constexpr int WARP = 32;
constexpr int MOST_THREADS = 1024;
constexpr int MOST_CLUSTER_BLOCKS = 16;
constexpr size_t SHARED_STRIDE = 512 << 10; // between blocks; over twice any card's shared memory
// Not a power of two, or the tops of all stacks would share a few cache sets.
constexpr size_t STACK_BYTES = (128 << 10) + 1088;

struct Block {
    uint32_t index; // in the grid
    char *memory;
    uint32_t barriers;             // passed
    uint32_t waits_needed_to_exit; // for the last access by a peer to be over
    bool exited;
    const uint64_t *mailbox; // NULL until it is opened
    int bytes_due;
    bool took_last_ticket;
};

struct Thread {
    void *resume_point[5], *start_point[5]; // for __builtin_longjmp
    char *stack;
    Block *block;
    int index;
    uint32_t cluster_arrivals, cluster_waits, warp_barriers;
    bool wrote_to_peer;
    bool may_reach_memory, has_announced, knows_peers_started, has_mail, has_left;
    Stop stop;
    Site site;
    uint32_t value; // given to a warp operation, then its result
    int source_lane;
};

struct Running {
    const Grid *grid;
    Thread *thread; // NULL between threads
    Block blocks[MOST_CLUSTER_BLOCKS];
    char *shared_memory;
};
extern Running running;

inline bool lies_in(uintptr_t address, const void *begin, size_t bytes) {
    return address - (uintptr_t)begin < bytes;
}

// The file of the kernels holds host code too, which may run in another thread meanwhile.
inline bool is_device_code() {
    const Thread *thread = running.thread;
    return thread && lies_in((uintptr_t)__builtin_frame_address(0), thread->stack, STACK_BYTES);
}

// Ends the kernel with a fault of the running thread.
[[noreturn]] PRINTF_LIKE(1) void fail(const char *format, ...);

// For a write to the first block's memory, which its threads may read once they have their mail.
void check_mail(const void *place, size_t bytes, const void *code);
void forget_global_accesses();
void forget_shared_accesses();

} // namespace emulator

#endif

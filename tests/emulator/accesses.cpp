// Checks every load and store of a kernel. Kernels are compiled with -fsanitize=thread, which puts
// a call before each access, and these hooks are linked in place of ThreadSanitizer's. Two accesses
// race unless a barrier lies between them, whichever order they happened to run in.
#include "threads.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

// NOLINTNEXTLINE(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

namespace emulator {
namespace {

// Larger allocations are checked for bounds only: a history costs 48 times the memory it is of.
// This is a few rows of any vocabulary, and all the meetings of any card.
constexpr size_t LARGEST_WATCHED_ALLOCATION = 2 << 20;

enum Kind { READ, WRITE, ATOMIC, KINDS };
const char *const KIND_NAMES[] = {"read", "write", "atomic"};

struct Access {
    uintptr_t address;
    size_t bytes;
    Kind kind;
    const void *code;
};

// Who made an access, and how many barriers they had passed. It may stand for several threads.
enum Scope { NOBODY, ONE_THREAD, ONE_WARP, ONE_BLOCK, ONE_CLUSTER, WHOLE_GRID, MAILED };
struct Stamp {
    uint32_t code; // its offset in this library
    uint32_t block;
    uint64_t scope : 3, thread : 10, cluster_arrivals : 15, warp_barriers : 14, block_barriers : 22;
};

struct History {
    Stamp last[KINDS];
};

std::vector<History> shared_histories; // a byte each, for all blocks of the cluster
// From calloc, so that only the pages that are used cost anything.
std::map<const Allocation *, std::unique_ptr<History, decltype(&free)>> global_histories;

// A block's ticket, and when it was taken.
struct Ticket {
    const void *counter;
    int thread;
    uint32_t block_barriers;
};
std::map<uint32_t, Ticket> tickets; // by block

struct Recent {
    uintptr_t begin, end;
    History *histories;
};
Recent recent; // the allocation last used

Stamp stamp_now(const Access &access) {
    const Thread &thread = *running.thread;
    return {(uint32_t)((uintptr_t)access.code - (uintptr_t)__ehdr_start),
            thread.block->index,
            ONE_THREAD,
            (uint64_t)thread.index,
            thread.cluster_arrivals,
            thread.warp_barriers,
            thread.block->barriers};
}

// The smallest scope that holds both the running thread and those of `earlier`.
Scope common_scope(const Stamp &earlier, const Stamp &now) {
    Scope scope = ONE_THREAD;
    if (earlier.block != now.block) {
        uint32_t first = running.blocks[0].index;
        bool is_peer = earlier.block - first < (uint32_t)running.grid->cluster_blocks;
        scope = is_peer ? ONE_CLUSTER : WHOLE_GRID;
    } else if (earlier.thread != now.thread) {
        scope = earlier.thread / WARP == now.thread / WARP ? ONE_WARP : ONE_BLOCK;
    }
    return std::max(scope, (Scope)earlier.scope);
}

// Whether the earlier access came before its block's ticket, and this one after the last ticket of
// the same counter. A stamp of several blocks is judged by the last of them.
bool tickets_order(const Stamp &earlier, const Stamp &now) {
    if (!running.thread->block->took_last_ticket || !tickets.count(earlier.block)) return false;
    const Ticket &theirs = tickets.at(earlier.block);
    const Ticket &ours = tickets.at(now.block);
    return theirs.counter == ours.counter && earlier.block_barriers < theirs.block_barriers &&
           (now.block_barriers > ours.block_barriers || now.thread == ours.thread);
}

// Shuffles and votes order no memory.
bool comes_before(const Stamp &earlier, const Stamp &now) {
    if (earlier.scope == NOBODY) return true;
    if (earlier.scope == MAILED) return running.thread->has_mail;
    Scope scope = common_scope(earlier, now);
    return scope == ONE_THREAD ||
           (scope <= ONE_BLOCK && earlier.block_barriers != now.block_barriers) ||
           (scope <= ONE_WARP && earlier.warp_barriers != now.warp_barriers) ||
           (scope <= ONE_CLUSTER && earlier.cluster_arrivals < running.thread->cluster_waits) ||
           (scope == WHOLE_GRID && tickets_order(earlier, now));
}

[[noreturn]] void bad_access(const Access &access, const std::string &why) {
    fail("%zu-byte %s %s, at %s", access.bytes, KIND_NAMES[access.kind], why.c_str(),
         source_of(access.code).c_str());
}

void check_and_record_byte(const Access &access, const Stamp &now, History &history) {
    for (Kind kind : {READ, WRITE, ATOMIC}) {
        const Stamp &earlier = history.last[kind];
        if ((kind != access.kind || kind == WRITE) && !comes_before(earlier, now))
            bad_access(access, text("races with the %s by thread %d of block %u at %s",
                                    KIND_NAMES[kind], (int)earlier.thread, earlier.block,
                                    source_of(__ehdr_start + earlier.code).c_str()));
    }
    Stamp &last = history.last[access.kind];
    Stamp merged = now;
    if (!comes_before(last, now)) {
        merged.scope = common_scope(last, now);
        merged.cluster_arrivals = std::max<uint64_t>(last.cluster_arrivals, now.cluster_arrivals);
    }
    last = merged;
}

void check_and_record(const Access &access, History *histories) {
    Stamp now = stamp_now(access);
    for (size_t i = 0; i < access.bytes;) {
        size_t same = i + 1; // the bytes of a word nearly always share one history
        while (same < access.bytes && memcmp(&histories[i], &histories[same], sizeof(History)) == 0)
            same++;
        check_and_record_byte(access, now, histories[i]);
        for (size_t j = i + 1; j < same; j++)
            histories[j].last[access.kind] = histories[i].last[access.kind];
        i = same;
    }
}

// Most accesses are reads of what several warps have read since the last barrier. Any write that
// raced with another such read would have raced with those.
bool adds_nothing(const Access &access, const History *histories) {
    const Thread &thread = *running.thread;
    return access.kind == READ &&
           std::all_of(histories, histories + access.bytes, [&](const History &history) {
               const Stamp &last = history.last[READ];
               return last.scope == ONE_BLOCK && last.block == thread.block->index &&
                      last.block_barriers == thread.block->barriers &&
                      last.cluster_arrivals == thread.cluster_arrivals;
           });
}

void check_peer(const Access &access, Block &owner) {
    Thread &thread = *running.thread;
    thread.wrote_to_peer |= access.kind != READ;
    if (thread.cluster_waits == 0) bad_access(access, "of a block that may not have started");
    if (owner.exited) bad_access(access, "of a block that has exited");
    owner.waits_needed_to_exit = std::max(owner.waits_needed_to_exit, thread.cluster_arrivals + 1);
}

void check_shared(const Access &access) {
    const Grid &grid = *running.grid;
    size_t peer = (access.address - (uintptr_t)running.shared_memory) / SHARED_STRIDE;
    size_t offset = (access.address - (uintptr_t)running.shared_memory) % SHARED_STRIDE;
    if (peer >= (size_t)grid.cluster_blocks || offset + access.bytes > grid.shared_bytes)
        bad_access(access, text("out of bounds, at byte %zu of the %zu in shared memory", offset,
                                grid.shared_bytes));
    if (&running.blocks[peer] != running.thread->block) check_peer(access, running.blocks[peer]);
    if (!settings.find_races) return;
    History *histories = &shared_histories[peer * grid.shared_bytes + offset];
    if (adds_nothing(access, histories)) return;
    // One written byte is enough, because a struct is copied with its padding.
    auto is_written = [](const History &history) { return history.last[WRITE].scope != NOBODY; };
    if (access.kind != WRITE && std::none_of(histories, histories + access.bytes, is_written))
        bad_access(access, text("of unwritten shared memory, at byte %zu", offset));
    check_and_record(access, histories);
}

__attribute__((noinline)) void find_allocation(const Access &access) {
    std::string why = why_unreachable(access.address, access.bytes, running.grid->device);
    if (!why.empty()) bad_access(access, why);
    const Allocation *allocation = allocation_at(access.address);
    recent = {allocation->begin, allocation->end, nullptr};
    if (settings.find_races && recent.end - recent.begin <= LARGEST_WATCHED_ALLOCATION) {
        auto &histories = global_histories.try_emplace(allocation, nullptr, free).first->second;
        if (!histories)
            histories.reset((History *)calloc(recent.end - recent.begin + 1, sizeof(History)));
        recent.histories = histories.get();
    }
}

void check_global(const Access &access) {
    if (!running.thread->may_reach_memory)
        bad_access(access, "while an earlier launch may still run");
    if (access.address < recent.begin || access.address + access.bytes > recent.end)
        find_allocation(access);
    (access.kind == READ ? counters.bytes_read : counters.bytes_written) += (int64_t)access.bytes;
    if (recent.histories)
        check_and_record(access, recent.histories + (access.address - recent.begin));
}

void check_alignment(const Access &access) {
    if (access.address % access.bytes != 0) bad_access(access, "is misaligned");
}

void check_memory(const Access &access) {
    if (lies_in(access.address, running.shared_memory, MOST_CLUSTER_BLOCKS * SHARED_STRIDE))
        check_shared(access);
    else
        check_global(access);
}

inline __attribute__((always_inline)) void check(const void *pointer, size_t bytes, Kind kind,
                                                 bool aligned, const void *code) {
    if (!is_device_code()) return;
    uintptr_t address = (uintptr_t)pointer;
    if (aligned && address % bytes != 0) check_alignment({address, bytes, kind, code});
    if (lies_in(address, running.thread->stack, STACK_BYTES)) return;
    bool is_constant = lies_in(address, running.grid->parameter.data(), PARAMETER_BYTES) ||
                       lies_in(address, __ehdr_start, (uintptr_t)_end - (uintptr_t)__ehdr_start);
    if (kind != READ || !is_constant) check_memory({address, bytes, kind, code});
}

} // namespace

void forget_global_accesses() {
    global_histories.clear();
    tickets.clear();
    recent = {};
}

void forget_shared_accesses() {
    if (!settings.find_races) return;
    size_t count = running.grid->cluster_blocks * running.grid->shared_bytes;
    if (shared_histories.size() < count) shared_histories.resize(count);
    memset((void *)shared_histories.data(), 0, count * sizeof(History));
}

void check_mail(const void *place, size_t bytes, const void *code) {
    const Access access = {(uintptr_t)place, bytes, WRITE, code};
    check_alignment(access);
    if (!settings.find_races) return;
    History *first = &shared_histories[access.address - (uintptr_t)running.shared_memory];
    for (History *history = first; history < first + bytes; history++) {
        for (const Stamp &earlier : history->last)
            if (earlier.scope != NOBODY)
                bad_access(access, "by mail, to memory that was used before");
        history->last[WRITE] = stamp_now(access);
        history->last[WRITE].scope = MAILED;
    }
}

void note_ticket(const void *counter, bool is_last) {
    const Thread &thread = *running.thread;
    tickets[thread.block->index] = {counter, thread.index, thread.block->barriers};
    thread.block->took_last_ticket = is_last;
}

void check_atomic(const void *address, size_t bytes) {
    Access access = {(uintptr_t)address, bytes, ATOMIC, __builtin_return_address(0)};
    check_alignment(access);
    check_memory(access);
}

void check_vector_access(const void *address, size_t bytes, bool is_write) {
    Access access = {(uintptr_t)address, bytes, is_write ? WRITE : READ,
                     __builtin_return_address(0)};
    check_alignment(access);
    check_global(access);
    if (!is_write) counters.bytes_read_16_at_a_time += (int64_t)bytes;
}

// PTX defines it for global memory alone, and promises nothing for other addresses.
void check_prefetch(const void *address) {
    const Access access = {(uintptr_t)address, 1, READ, __builtin_return_address(0)};
    if (access.address < recent.begin || access.address >= recent.end) find_allocation(access);
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
#define HOOK(name, bytes, kind, aligned)                                                           \
    extern "C" void __tsan_##name##bytes(void *address) {                                          \
        check(address, bytes, kind, aligned, __builtin_return_address(0));                         \
    }
#define HOOKS(bytes)                                                                               \
    HOOK(read, bytes, READ, true)                                                                  \
    HOOK(write, bytes, WRITE, true)                                                                \
    HOOK(unaligned_read, bytes, READ, false)                                                       \
    HOOK(unaligned_write, bytes, WRITE, false)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(void *address, size_t bytes) {
    check(address, bytes, READ, false, __builtin_return_address(0));
}
extern "C" void __tsan_write_range(void *address, size_t bytes) {
    check(address, bytes, WRITE, false, __builtin_return_address(0));
}
extern "C" void __tsan_init() {}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

} // namespace emulator

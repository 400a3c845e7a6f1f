// Runs a grid, one cluster at a time, with a fiber for each thread. Every thread, warp and block
// runs as far ahead of the others as its barriers allow, which is the order that shows most faults.
#include "threads.h"

#include "cards.h"

#include <algorithm>
#include <cfenv>
#include <cstdarg>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <sys/mman.h>
#include <ucontext.h>

namespace emulator {

Running running;

// Keeps gcc from inlining or splitting a function, and its callers from relying on its body.
#define OPAQUE __attribute__((noipa)) // NOLINT(clang-diagnostic-unknown-attributes)

namespace {

using Fault = std::runtime_error;

// ---- Fibers ------------------------------------------------------------------------------------
// The compiler's own setjmp saves three words and makes no system call.

Thread threads[MOST_CLUSTER_BLOCKS * MOST_THREADS];
void *scheduler_point[5];
char thread_fault[1024];

char *map(size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    return (char *)mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
}

[[noreturn]] __attribute__((noinline)) void jump(void **point) { __builtin_longjmp(point, 1); }

// No register that a call may change survives it.
OPAQUE void switch_to(void **point, void **from) {
    if (__builtin_setjmp(from) == 0) jump(point);
}

// Every run of a thread starts from this frame, so one that faulted needs no unwinding.
void fiber_main() {
    if (__builtin_setjmp(running.thread->start_point) != 0) {
        running.grid->kernel(running.grid->parameter.data());
        running.thread->stop = Stop::exit;
        running.thread->site = {"the kernel's end", 0};
    }
    jump(scheduler_point);
}

void create_fiber(Thread &thread) {
    static char *const stacks = map(std::size(threads) * STACK_BYTES);
    thread.stack = stacks + (&thread - threads) * STACK_BYTES;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {thread.stack, 0, STACK_BYTES};
    makecontext(&context, fiber_main, 0);
    running.thread = &thread;
    if (__builtin_setjmp(scheduler_point) == 0) setcontext(&context);
    running.thread = nullptr;
}

void resume(Thread &thread) {
    running.thread = &thread;
    switch_to(thread.resume_point, scheduler_point);
    running.thread = nullptr;
    if (thread_fault[0])
        throw Fault{
            text("thread %d of block %u: %s", thread.index, thread.block->index, thread_fault)};
}

// ---- Scheduling --------------------------------------------------------------------------------

std::minstd_rand shuffler(settings.order + 1);

template <typename Action>
void in_order(int count, Action action) {
    if (settings.order < 0) {
        for (int i = 0; i < count; i++) action(settings.order == ORDER_FORWARD ? i : count - 1 - i);
        return;
    }
    int order[WARP];
    std::iota(order, order + count, 0);
    std::shuffle(order, order + count, shuffler);
    std::for_each(order, order + count, action);
}

Thread *threads_of(int peer) { return threads + (ptrdiff_t)peer * MOST_THREADS; }

std::string describe_stop(const Thread &thread) {
    const char *names[] = {"exit",          "block barrier", "cluster barrier", "wait for starts",
                           "wait for mail", "warp barrier",  "shuffle",         "ballot",
                           "warp_max",      "warp_sum"};
    const char *slash = strrchr(thread.site.file, '/');
    std::string who = text("thread %d of block %u", thread.index, thread.block->index);
    if (thread.stop == Stop::exit) return who + " has exited";
    return text("%s is at the %s in %s:%d", who.c_str(), names[(int)thread.stop],
                slash ? slash + 1 : thread.site.file, thread.site.line);
}

[[noreturn]] void diverged(const Thread &one, const Thread &other) {
    throw Fault{"a barrier or warp operation that some thread never reaches: " +
                describe_stop(one) + ", but " + describe_stop(other)};
}

void require_same_stop(const Thread &one, const Thread &other) {
    if (one.stop != other.stop || one.site.line != other.site.line) diverged(one, other);
}

void finish_warp_operation(Thread *lanes) {
    uint32_t values[WARP];
    uint32_t result = 0;
    for (int lane = 0; lane < WARP; lane++) {
        uint32_t value = values[lane] = lanes[lane].value;
        if (lanes->stop == Stop::ballot) result |= value << lane;
        if (lanes->stop == Stop::max) result = std::max(result, value);
        if (lanes->stop == Stop::sum) result += value;
    }
    for (Thread *thread = lanes; thread < lanes + WARP; thread++) {
        // CUDA takes a lane's number modulo the warp's size.
        thread->value = lanes->stop == Stop::shuffle ? values[thread->source_lane & 31] : result;
        thread->warp_barriers += lanes->stop == Stop::warp_barrier;
    }
}

// Returns once the warp has exited or waits for other warps.
void run_warp(Thread *lanes) {
    for (;;) {
        in_order(WARP, [&](int lane) { resume(lanes[lane]); });
        for (int lane = 1; lane < WARP; lane++) require_same_stop(lanes[0], lanes[lane]);
        if (lanes->stop < Stop::warp_barrier) return;
        finish_warp_operation(lanes);
    }
}

bool has_left(const Thread &thread) { return thread.has_left && thread.stop == Stop::exit; }

// Returns once the block has exited or waits for other blocks.
void run_block(int peer) {
    Block &block = running.blocks[peer];
    Thread *own = threads_of(peer);
    for (;;) {
        in_order(running.grid->threads / WARP, [&](int warp) {
            Thread *lanes = own + (ptrdiff_t)warp * WARP;
            if (!has_left(*lanes)) run_warp(lanes);
        });
        for (int first = WARP; first < running.grid->threads; first += WARP)
            if (!has_left(own[first])) require_same_stop(own[0], own[first]);
        if (own->stop != Stop::block_barrier) break;
        block.barriers++;
    }
    block.exited = own->stop == Stop::exit;
    counters.block_barriers = std::max<int64_t>(counters.block_barriers, block.barriers);
    counters.cluster_barriers = std::max<int64_t>(counters.cluster_barriers, own->cluster_arrivals);
    if (block.exited && block.bytes_due != 0)
        throw Fault{text("block %u exited while mail was on its way to it", block.index)};
    if (block.exited && own->cluster_waits < block.waits_needed_to_exit)
        throw Fault{text("block %u exited while a peer could still be using its shared memory",
                         block.index)};
}

void start_block(int peer, uint32_t index) {
    const Grid &grid = *running.grid;
    Block &block = running.blocks[peer];
    block = {index, running.shared_memory + peer * SHARED_STRIDE, 0, 0, false, nullptr, 0, false};
    if (__asan_poison_memory_region) {
        __asan_poison_memory_region(block.memory, SHARED_STRIDE);
        __asan_unpoison_memory_region(block.memory, grid.shared_bytes);
    }
    memset(block.memory, 0xFB ^ (int)settings.order, grid.shared_bytes);
    for (int i = 0; i < grid.threads; i++) {
        Thread &thread = threads_of(peer)[i];
        if (!thread.stack) create_fiber(thread);
        memcpy(thread.resume_point, thread.start_point, sizeof thread.resume_point);
        thread.block = &block;
        thread.index = i;
        thread.cluster_arrivals = thread.cluster_waits = thread.warp_barriers = 0;
        thread.wrote_to_peer = thread.has_announced = thread.knows_peers_started = false;
        thread.has_mail = thread.has_left = false;
        thread.may_reach_memory = !grid.starts_early;
    }
}

bool have_all_announced() {
    for (int peer = 0; peer < running.grid->cluster_blocks; peer++)
        if (!std::all_of(threads_of(peer), threads_of(peer) + running.grid->threads,
                         [](const Thread &thread) { return thread.has_announced; }))
            return false;
    return true;
}

// Runs the blocks that have what they wait for, other than a cluster barrier. Says if any did.
bool run_woken_blocks() {
    bool any = false;
    in_order(running.grid->cluster_blocks, [&](int peer) {
        const Stop stop = threads_of(peer)->stop;
        if (stop == Stop::starts ? !have_all_announced()
                                 : stop != Stop::mail || running.blocks[peer].bytes_due != 0)
            return;
        any = true;
        run_block(peer);
    });
    return any;
}

// Lets the blocks that wait go on, if every thread of the cluster has arrived. Says if any did.
bool pass_cluster_barrier() {
    const Grid &grid = *running.grid;
    const Thread *waiting = nullptr;
    for (int peer = 0; peer < grid.cluster_blocks; peer++)
        if (!running.blocks[peer].exited) waiting = threads_of(peer);
    if (!waiting) return false;
    if (waiting->stop != Stop::cluster_barrier) throw Fault{describe_stop(*waiting) + " for ever"};
    uint32_t needed = waiting->cluster_waits + 1;
    for (int peer = 0; peer < grid.cluster_blocks; peer++) {
        for (Thread *thread = threads_of(peer); thread < threads_of(peer) + grid.threads;
             thread++) {
            if (thread->cluster_arrivals < needed) diverged(*waiting, *thread);
            thread->cluster_waits = needed;
        }
    }
    return true;
}

void run_cluster(uint32_t first_block) {
    for (int peer = 0; peer < running.grid->cluster_blocks; peer++)
        start_block(peer, first_block + peer);
    forget_shared_accesses();
    do {
        in_order(running.grid->cluster_blocks, [](int peer) {
            if (!running.blocks[peer].exited) run_block(peer);
        });
        while (run_woken_blocks()) {
        }
    } while (pass_cluster_barrier());
}

bool is_removed(Site site) {
    return site.line == settings.removed_barrier_line &&
           strstr(site.file, settings.removed_barrier_file);
}

} // namespace

void run_grid(const Grid &grid) {
    static char *const shared_memory = map((MOST_CLUSTER_BLOCKS + 1) * SHARED_STRIDE);
    running.shared_memory = shared_memory + SHARED_STRIDE / 2;
    running.grid = &grid;
    shuffler.seed(settings.order + 1);
    forget_global_accesses();
    DeviceAccess access;
    std::fenv_t host_environment; // a GPU knows nothing of the host's rounding and flushing
    std::fegetenv(&host_environment);
    std::fesetenv(FE_DFL_ENV);
    try {
        std::vector<uint32_t> clusters(grid.blocks / grid.cluster_blocks);
        std::iota(clusters.begin(), clusters.end(), 0);
        if (settings.order == ORDER_REVERSE) std::reverse(clusters.begin(), clusters.end());
        if (settings.order >= 0) std::shuffle(clusters.begin(), clusters.end(), shuffler);
        for (uint32_t cluster : clusters) run_cluster(cluster * grid.cluster_blocks);
    } catch (const Fault &fault) {
        record_fault(fault.what());
        thread_fault[0] = '\0';
        for (const Thread &thread : threads) // their frames were abandoned
            if (thread.stack && __asan_unpoison_memory_region)
                __asan_unpoison_memory_region(thread.stack, STACK_BYTES);
    }
    std::fesetenv(&host_environment);
}

// ---- Called by device code ---------------------------------------------------------------------

void fail(const char *format, ...) { // NOLINT(cert-dcl50-cpp)
    va_list values;
    va_start(values, format);
    (void)vsnprintf(thread_fault, sizeof thread_fault, format, values);
    va_end(values);
    jump(scheduler_point);
}

// It names its caller by the return address.
OPAQUE void require(bool holds, const char *otherwise) {
    if (!holds) fail("%s, at %s", otherwise, source_of(__builtin_return_address(0)).c_str());
}

int thread_index() { return running.thread->index; }
int block_threads() { return running.grid->threads; }
bool has_clusters() { return MODELS[running.grid->device].largest_cluster > 0; }
uint32_t block_index() { return running.thread->block->index; }
uint32_t cluster_index() { return block_index() / running.grid->cluster_blocks; }
char *block_memory() { return running.thread->block->memory; }

uint32_t meet(Stop stop, Site site, uint32_t value, int lane) {
    Thread &thread = *running.thread;
    if (stop <= Stop::warp_barrier && is_removed(site)) return 0;
    if (stop == Stop::cluster_barrier && thread.cluster_arrivals != thread.cluster_waits + 1)
        fail("a cluster wait with no arrival before it, at %s:%d", site.file, site.line);
    thread.stop = stop;
    thread.site = site;
    thread.value = value;
    thread.source_lane = lane;
    switch_to(scheduler_point, thread.resume_point);
    thread.knows_peers_started |= stop == Stop::starts;
    thread.has_mail |= stop == Stop::mail;
    return thread.value;
}

void cluster_arrive(Site site) {
    Thread &thread = *running.thread;
    if (running.grid->cluster_blocks == 1)
        fail("a cluster barrier in a launch with no cluster, at %s:%d", site.file, site.line);
    thread.wrote_to_peer = false;
    if (is_removed(site)) return;
    if (thread.cluster_arrivals++ != thread.cluster_waits)
        fail("two cluster arrivals with no wait between, at %s:%d", site.file, site.line);
}

void await_earlier_launch(Site site) { running.thread->may_reach_memory |= !is_removed(site); }

void leave_block() { running.thread->has_left = true; }

void announce_start() {
    require(running.grid->cluster_blocks > 1, "a cluster barrier in a launch with no cluster");
    running.thread->has_announced = true;
}

void open_mailbox(uint64_t *mailbox, int bytes) {
    Block &block = *running.thread->block;
    require(!running.thread->has_announced, "a mailbox is opened after its peers may send");
    require(&block == running.blocks && !block.mailbox,
            "only the first block opens a mailbox, once");
    *mailbox = 0; // so that any other use of these bytes is a race
    block.mailbox = mailbox;
    block.bytes_due = bytes;
}

void *post(void *place, size_t bytes, const uint64_t *mailbox) {
    Block &first = running.blocks[0];
    require(running.thread->knows_peers_started, "mail to a block that may not have started");
    require(peer_address(mailbox, 0) == first.mailbox, "mail to a mailbox that is not open");
    require((first.bytes_due -= (int)bytes) >= 0, "more mail than the mailbox expects");
    check_mail(peer_address(place, 0), bytes, __builtin_return_address(0));
    return peer_address(place, 0);
}

void await_mail(const uint64_t *mailbox, Site site) {
    require(mailbox == running.thread->block->mailbox && running.thread->knows_peers_started,
            "a wait for a mailbox that may not be open");
    meet(Stop::mail, site);
}

bool wrote_to_peer() { return running.thread->wrote_to_peer; }

void *peer_address(const void *own, int peer) {
    size_t offset = (uintptr_t)own - (uintptr_t)block_memory();
    if (offset > running.grid->shared_bytes || peer < 0 || peer >= running.grid->cluster_blocks)
        fail("cluster_peer out of bounds: offset %zu in block %d, at %s", offset, peer,
             source_of(__builtin_return_address(0)).c_str());
    return running.blocks[peer].memory + offset;
}

} // namespace emulator

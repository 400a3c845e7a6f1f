// What emulated device code calls.
#ifndef EMULATOR_DEVICE_API_H
#define EMULATOR_DEVICE_API_H

#include <stddef.h>
#include <stdint.h>

namespace emulator {

// A place in the kernels' source.
struct Site {
    const char *file;
    int line;
};
// As a default argument, this is where the function was called.
inline Site caller(const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
}

// Why a thread has stopped running.
enum class Stop {
    exit,
    block_barrier,
    cluster_barrier,
    starts,
    mail,
    warp_barrier,
    shuffle,
    ballot,
    max,
    sum
};

// The size of the kernels' one parameter.
extern const size_t PARAMETER_BYTES;

int thread_index();
int block_threads();
bool has_clusters();
uint32_t block_index();
uint32_t cluster_index();
char *block_memory();
// Returns when all the threads that must take part have called it. Gives a warp operation's result.
uint32_t meet(Stop stop, Site site, uint32_t value = 0, int lane = 0);
void cluster_arrive(Site site);
bool wrote_to_peer(); // since the thread last arrived at a cluster barrier
void *peer_address(const void *own, int peer);

void await_earlier_launch(Site site = caller());
void leave_block();
void announce_start();
void open_mailbox(uint64_t *mailbox, int bytes);
// Checks a send, and gives the place in the first block.
void *post(void *place, size_t bytes, const uint64_t *mailbox);
void await_mail(const uint64_t *mailbox, Site site = caller());
void note_ticket(const void *counter, bool is_last);

void check_atomic(const void *address, size_t bytes);
void check_prefetch(const void *address);
void check_vector_access(const void *address, size_t bytes, bool is_write);
void require(bool holds, const char *otherwise);

} // namespace emulator

#endif

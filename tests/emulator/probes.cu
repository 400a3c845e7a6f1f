// Small kernels that test the emulator itself: a few sound ones, and one for each kind of fault.
#include "emulator.h"

#include <map>

const size_t emulator::PARAMETER_BYTES = sizeof(Launch);

namespace {

constexpr int PROBE_THREADS = 64;

// Takes the place of the real kernels' parameter.
union Parameter {
    uint32_t *words; // one for each thread of the grid
    char padding[sizeof(Launch)];
};
using Kernel = void (*)(const Parameter &);

uint32_t *shared_words() { return (uint32_t *)block_memory(); }
uint32_t own_number() { return block_index() * PROBE_THREADS + thread_index(); }
int other_peer() { return (int)(block_index() % 2) ^ 1; }

template <bool before_read, bool before_reuse>
void reverse(const Parameter &in) {
    shared_words()[thread_index()] = 0;
    block_sync();
    shared_words()[thread_index()] = in.words[own_number()];
    if (before_read) block_sync();
    in.words[own_number()] = shared_words()[PROBE_THREADS - 1 - thread_index()];
    if (before_reuse) block_sync();
    shared_words()[thread_index()] = 0;
}

template <bool after_start, bool before_read, bool before_exit>
void swap_blocks(const Parameter &in) {
    shared_words()[thread_index()] = 0;
    if (after_start) cluster_sync();
    *cluster_peer(&shared_words()[thread_index()], other_peer()) = in.words[own_number()];
    if (before_read) cluster_sync();
    in.words[own_number()] = shared_words()[thread_index()];
    if (!before_exit) in.words[own_number()] += *cluster_peer(shared_words(), other_peer());
    if (before_exit) cluster_sync();
}

void warp_operations(const Parameter &in) {
    uint32_t value = in.words[own_number()];
    in.words[own_number()] = warp_sum(value) + warp_max(value) + warp_shuffle(value, 3) +
                             count_bits(warp_ballot(value % 4 == 0));
}

template <bool before_read>
void count(const Parameter &in) {
    if (thread_index() == 0) shared_words()[0] = 0;
    block_sync();
    uint32_t arrival = atomic_add(shared_words(), 1);
    if (before_read) block_sync();
    in.words[own_number()] = shared_words()[0] * 1000 + arrival;
}

const std::map<std::string, Kernel> PROBES = {
    {"reverse", reverse<true, true>},
    {"swap blocks", swap_blocks<true, true, true>},
    {"warp operations", warp_operations},
    {"count", count<true>},
    {"no barrier before read", reverse<false, true>},
    {"no barrier before reuse", reverse<true, false>},
    {"no barrier after atomics", count<false>},
    {"no cluster barrier after start", swap_blocks<false, true, true>},
    {"no cluster barrier before read", swap_blocks<true, false, true>},
    {"early cluster exit", swap_blocks<true, true, false>},
    {"write to a peer published",
     [](const Parameter &) {
         cluster_sync();
         *cluster_peer(&shared_words()[thread_index()], other_peer()) = 0;
         cluster_publish();
     }},
    {"shuffle as a barrier",
     [](const Parameter &in) {
         shared_words()[thread_index()] = 0;
         block_sync();
         shared_words()[thread_index()] = 1;
         warp_shuffle(0, 0);
         in.words[own_number()] = shared_words()[thread_index() ^ 1];
     }},
    {"blocks share a word",
     [](const Parameter &in) {
         if (thread_index() == 0) in.words[0] = block_index();
     }},
    {"divergent barrier",
     [](const Parameter &) {
         if (thread_index() < 32) block_sync();
     }},
    {"divergent shuffle",
     [](const Parameter &) {
         if (thread_index() % 2) warp_shuffle(0, 1);
     }},
    {"divergent cluster barrier",
     [](const Parameter &) {
         if (block_index() % 2) cluster_sync();
     }},
    {"misaligned vector",
     [](const Parameter &in) { shared_words()[thread_index()] = load_16_bytes(in.words + 1).x; }},
    {"misaligned word",
     [](const Parameter &in) {
         shared_words()[thread_index()] = *(uint32_t *)((char *)in.words + 2);
     }},
    {"vector from the parameter",
     [](const Parameter &in) { shared_words()[thread_index()] = load_16_bytes(&in).x; }},
    {"prefetch of the parameter", [](const Parameter &in) { prefetch(&in); }},
    {"past global memory", [](const Parameter &in) { in.words[own_number() + 1] = 0; }},
    {"before global memory", [](const Parameter &in) { in.words[(int)own_number() - 1] = 0; }},
    {"past shared memory", [](const Parameter &) { shared_words()[thread_index() + 1] = 0; }},
    {"no such peer", [](const Parameter &) { cluster_peer(shared_words(), 2); }},
    {"long shift", [](const Parameter &in) { in.words[own_number()] <<= thread_index(); }},
    {"float too large",
     [](const Parameter &in) { in.words[own_number()] = (int)((float)thread_index() * 1e9F); }},
    {"past a member",
     [](const Parameter &) {
         struct Halves {
             uint32_t first[PROBE_THREADS / 2], second[PROBE_THREADS / 2];
         };
         ((Halves *)block_memory())->first[thread_index()] = 0;
     }},
    {"broken assertion",
     [](const Parameter &in) { in.words[own_number()] = highest_bit(thread_index()); }},
    {"unwritten", [](const Parameter &in) { in.words[own_number()] = shared_words()[0]; }},
};

} // namespace

EXPORT cudaError_t emulator_launch_probe(const char *name, uint32_t *words, int blocks,
                                         int cluster_blocks, int shared_bytes) {
    cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension, {}};
    cluster.val.clusterDim = {(unsigned)cluster_blocks, 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks), dim3(PROBE_THREADS), (size_t)shared_bytes, nullptr,
                                 &cluster,     cluster_blocks > 1};
    Parameter parameter = {};
    parameter.words = words;
    void *arguments[] = {&parameter};
    return cudaLaunchKernelExC(&config, (const void *)PROBES.at(name), arguments);
}

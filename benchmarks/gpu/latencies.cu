// Measures the timing model's constants. Each kernel leaves the cycles of one step in `cycles`.
#include <stdint.h>

struct Probe {
    float *cycles;
    const uint32_t *memory; // zeros
    uint32_t stride;        // in words
    uint32_t zero;
};

enum { STEPS = 64 };
#define ALL_LANES 0xFFFFFFFFU

extern __shared__ uint32_t shared[];

// Each step takes a word that is always 0, and gives the next its own.
template <int COUNT = STEPS, typename Step>
__device__ void time_steps(const Probe &probe, int rounds, Step step) {
    uint32_t word = probe.zero;
    long long start = 0;
#pragma unroll 1
    for (int round = 0; round < rounds; round++) { // all but the last warm the caches
        start = clock64() + word;
#pragma unroll
        for (int i = 0; i < COUNT; i++) word = step(word, i);
        shared[1 + threadIdx.x] = word;
    }
    if (threadIdx.x + blockIdx.x == 0) *probe.cycles = (float)(clock64() - start) / COUNT;
}

__device__ void cluster_barrier() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;");
}

__device__ uint32_t load(const Probe &probe, uint32_t word, int i) {
    return __ldcg(probe.memory + (size_t)i * probe.stride + word);
}

#define KERNEL(name) extern "C" __global__ void name(const __grid_constant__ Probe probe)

KERNEL(nothing)
{
    (void)probe;
}

KERNEL(shuffle)
{
    time_steps(probe, 2,
               [](uint32_t word, int) { return __shfl_xor_sync(ALL_LANES, word + 1, 1); });
}

KERNEL(warp_reduction)
{
    time_steps(probe, 2,
               [](uint32_t word, int) { return __reduce_max_sync(ALL_LANES, word + threadIdx.x); });
}

KERNEL(block_barrier)
{
    time_steps(probe, 2, [](uint32_t word, int) { return __syncthreads(), word; });
}

KERNEL(cluster_barrier_of_all)
{
    time_steps(probe, 2, [](uint32_t word, int) { return cluster_barrier(), word; });
}

KERNEL(gpu_fence)
{
    time_steps(probe, 2, [](uint32_t word, int) { return __threadfence(), word; });
}

KERNEL(shared_load)
{
    shared[0] = 0;
    time_steps(probe, 2, [](uint32_t word, int) { return ((volatile uint32_t *)shared)[word]; });
}

KERNEL(shared_atomic)
{
    shared[0] = 0;
    time_steps(probe, 2, [](uint32_t word, int) { return atomicOr(shared + word, word); });
}

KERNEL(peer_load)
{
    shared[0] = 0;
    __syncthreads();
    cluster_barrier();
    const auto *peer = (volatile uint32_t *)__cluster_map_shared_rank(shared, (blockIdx.x + 1) % 2);
    time_steps(probe, 2, [=](uint32_t word, int) { return peer[word]; });
    cluster_barrier();
}

KERNEL(second_load)
{
    time_steps(probe, 2, [&](uint32_t word, int i) { return load(probe, word, i); });
}

KERNEL(first_load)
{
    time_steps(probe, 1, [&](uint32_t word, int i) { return load(probe, word, i); });
}

// The kernel's very first, which may also have to translate its address.
KERNEL(lone_load)
{
    time_steps<1>(probe, 1, [&](uint32_t word, int i) { return load(probe, word, i); });
}

// A step is 16 loads of 16 bytes from each thread, out of L2.
KERNEL(wide_loads)
{
    time_steps<4>(probe, 2, [&](uint32_t word, int i) {
        const uint4 *first = (const uint4 *)probe.memory + i * 16 * blockDim.x + threadIdx.x + word;
#pragma unroll
        for (int vector = 0; vector < 16; vector++) {
            const uint4 words = __ldcg(first + vector * blockDim.x);
            word |= words.x | words.y | words.z | words.w;
        }
        return word;
    });
}

// A step is one line of code, which is run once.
KERNEL(code_line)
{
    float values[8] = {};
    time_steps<128>(probe, 1, [&](uint32_t word, int i) {
#pragma unroll
        for (float &value : values)
            asm volatile("fma.rn.f32 %0, %0, %0, %1;" : "+f"(value) : "f"((float)i));
        return word;
    });
    for (const float value : values) shared[0] ^= __float_as_uint(value);
}

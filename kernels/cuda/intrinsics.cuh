// Everything that only a GPU can do. The emulator replaces this header, so it is the only device
// code that runs on hardware alone. Blocks and grids have one dimension, and every warp operation
// needs all 32 lanes.
#ifndef SAMPLER_CUDA_INTRINSICS_CUH
#define SAMPLER_CUDA_INTRINSICS_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdint.h>

#define DEVICE static __device__ __forceinline__
// One copy of the code serves all callers: at batch 1, fetching instructions counts.
#define DEVICE_CALL static __device__ __noinline__
#define KERNEL(threads, blocks_per_sm) static __global__ __launch_bounds__(threads, blocks_per_sm)
#define KERNEL_PARAMETER const __grid_constant__
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_FOUR _Pragma("unroll 4")
#define NO_UNROLL _Pragma("unroll 1")

#define ALL_LANES 0xFFFFFFFFU

DEVICE int thread_index() { return (int)threadIdx.x; }
DEVICE uint32_t block_index() { return blockIdx.x; }

// The block's dynamic shared memory. Kernels have no other.
DEVICE char *block_memory() {
    extern __shared__ uint4 dynamic_memory[];
    return (char *)dynamic_memory;
}

DEVICE void block_sync() { __syncthreads(); }

// Only for launches with a cluster of two or more blocks, which older cards never get.
#if __CUDA_ARCH__ >= 900
DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.release;\n\tbarrier.cluster.wait.acquire;" ::: "memory");
}
// Orders only what each block wrote to its own shared memory, which spares a GPU-wide fence.
DEVICE void cluster_publish() {
#if CUDART_VERSION >= 12080 // the first public toolkit with PTX 8.6, which brought this fence
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;\n\t"
                 "barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait.acquire;" ::
                     : "memory");
#else
    cluster_sync();
#endif
}
template <typename T>
DEVICE T *cluster_peer(T *own, int peer) {
    return (T *)__cluster_map_shared_rank((const void *)own, peer);
}
#else
DEVICE void cluster_sync() { __trap(); }
DEVICE void cluster_publish() { __trap(); }
template <typename T>
DEVICE T *cluster_peer(T *own, int) {
    return own;
}
#endif

DEVICE uint32_t warp_shuffle(uint32_t value, int lane) {
    return __shfl_sync(ALL_LANES, value, lane);
}
DEVICE uint32_t warp_ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }

#if __CUDA_ARCH__ >= 800
DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(ALL_LANES, value); }
DEVICE uint32_t warp_sum(uint32_t value) { return __reduce_add_sync(ALL_LANES, value); }
DEVICE float max_keeping_nan(float a, float b) {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
}
DEVICE uint32_t max_float16_pairs(uint32_t a, uint32_t b) {
    uint32_t larger;
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
    return larger;
}
DEVICE uint32_t max_bfloat16_pairs(uint32_t a, uint32_t b) {
    uint32_t larger;
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
    return larger;
}
#define HAS_PAIR_MAX
#else
DEVICE uint32_t warp_max(uint32_t value) {
    for (int distance = 16; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}
DEVICE uint32_t warp_sum(uint32_t value) {
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}
DEVICE float max_keeping_nan(float a, float b) { return a > b || a != a ? a : b; }
#endif

// On shared memory, a peer's included, or on global memory. Each returns the old value.
DEVICE uint32_t atomic_add(uint32_t *target, uint32_t value) { return atomicAdd(target, value); }
DEVICE uint32_t atomic_or(uint32_t *target, uint32_t value) { return atomicOr(target, value); }
DEVICE uint32_t atomic_max(uint32_t *target, uint32_t value) { return atomicMax(target, value); }
DEVICE uint64_t atomic_min(uint64_t *target, uint64_t value) {
    return atomicMin((unsigned long long *)target, (unsigned long long)value);
}

// Global memory, aligned to the size of the access. Not the read-only path: a result may be
// written over its input.
DEVICE uint4 load_16_bytes(const void *address) {
    __builtin_assume(__isGlobal(address));
    return *(const uint4 *)address;
}
DEVICE void store_16_bytes(void *address, uint4 value) { __stcs((uint4 *)address, value); }
DEVICE void store_8_bytes(void *address, uint2 value) { __stcs((uint2 *)address, value); }
DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// These round to nearest even, and put the first value in the low half. Never given NaN, whose
// bits differ between machines.
DEVICE uint32_t hardware_float16_pair(float first, float second) {
    const __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}
DEVICE uint32_t hardware_bfloat16_pair(float first, float second) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}
DEVICE float hardware_float16_value(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

// Within 2 ulp of the rounded result, and 0 where that is subnormal. It may only guide a search.
DEVICE float hardware_exp2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// Anything where the result does not fit.
DEVICE int floor_to_integer(float value) { return __float2int_rd(value); }

DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
DEVICE int lowest_bit(uint32_t bits) { return __ffs((int)bits) - 1; }

#endif

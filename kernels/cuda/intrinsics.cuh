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
// The same, read where it stands, so that nothing derived from it holds a register until then.
DEVICE int thread_index_anew() {
    int index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}
DEVICE int block_threads() { return (int)blockDim.x; }
DEVICE uint32_t block_index() { return blockIdx.x; }

// The block's dynamic shared memory. Kernels have no other.
DEVICE char *block_memory() {
    extern __shared__ uint4 dynamic_memory[];
    return (char *)dynamic_memory;
}

DEVICE void block_sync() { __syncthreads(); }

// A whole warp calls this, and then returns from the kernel. No later barrier waits for it.
DEVICE void leave_block() {}

// But for the first two, only for launches with a cluster of two or more blocks.
#if __CUDA_ARCH__ >= 900
DEVICE bool has_clusters() { return true; }

// A launch may start before the one ahead of it has ended. Global memory is out of reach until
// this.
DEVICE void await_earlier_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

DEVICE uint32_t shared_address(const void *own) { return (uint32_t)__cvta_generic_to_shared(own); }

DEVICE uint32_t in_first_block(const void *own) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(address) : "r"(shared_address(own)));
    return address;
}

// A mailbox in a cluster's first block counts the bytes that are sent there, with no fence. One
// thread opens it before announce_start, and all send only after await_starts. Those two are a
// cluster barrier that orders nothing else.
DEVICE void open_mailbox(uint64_t *mailbox, int bytes) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n\t"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n\t"
                 "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mailbox)),
                 "r"(bytes)
                 : "memory");
}
DEVICE void announce_start() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void await_starts() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
// Both places are given as the sender's own.
DEVICE void send(float *place, float value, uint64_t *mailbox) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 // which has no st.async, and so fences
    asm volatile("st.shared::cluster.b32 [%0], %1;\n\t"
                 "fence.acq_rel.cluster;\n\t"
                 "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%2], 4;"
#else
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
#endif
                 :
                 : "r"(in_first_block(place)), "r"(__float_as_uint(value)),
                   "r"(in_first_block(mailbox))
                 : "memory");
}
DEVICE void await_mail(uint64_t *mailbox) {
    for (uint32_t is_full = 0; !is_full;) // NOLINT(bugprone-infinite-loop)
        asm volatile("{ .reg .pred full;\n\t"
                     "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 full, [%1], 0;\n\t"
                     "selp.u32 %0, 1, 0, full; }"
                     : "=r"(is_full)
                     : "r"(shared_address(mailbox))
                     : "memory");
}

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
DEVICE bool has_clusters() { return false; }
DEVICE void await_earlier_launch() {}
DEVICE void open_mailbox(uint64_t *, int) { __trap(); }
DEVICE void announce_start() { __trap(); }
DEVICE void await_starts() { __trap(); }
DEVICE void send(float *, float, uint64_t *) { __trap(); }
DEVICE void await_mail(uint64_t *) { __trap(); }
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
DEVICE uint32_t max_float16_pairs(uint32_t a, uint32_t b) {
    const __half2_raw halves[2] = {{(uint16_t)a, (uint16_t)(a >> 16)},
                                   {(uint16_t)b, (uint16_t)(b >> 16)}};
    const float2 x = __half22float2(halves[0]);
    const float2 y = __half22float2(halves[1]);
    return __byte_perm(x.x > y.x || x.x != x.x ? a : b, x.y > y.y || x.y != x.y ? a : b, 0x7610);
}
// Not by shifts and masks, which the compiler would keep in registers for a later `unpack`.
DEVICE uint32_t max_bfloat16_pairs(uint32_t a, uint32_t b) {
    const auto half = [](uint32_t pair, uint32_t bytes) {
        return __uint_as_float(__byte_perm(pair, 0, bytes));
    };
    const float low = max_keeping_nan(half(a, 0x1044), half(b, 0x1044));
    const float high = max_keeping_nan(half(a, 0x3244), half(b, 0x3244));
    return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
}
#endif

// On shared memory, a peer's included, or on global memory. Each returns the old value.
DEVICE uint32_t atomic_add(uint32_t *target, uint32_t value) { return atomicAdd(target, value); }
DEVICE uint32_t atomic_or(uint32_t *target, uint32_t value) { return atomicOr(target, value); }
DEVICE uint32_t atomic_max(uint32_t *target, uint32_t value) { return atomicMax(target, value); }
DEVICE uint64_t atomic_min(uint64_t *target, uint64_t value) {
    return atomicMin((unsigned long long *)target, (unsigned long long)value);
}

DEVICE void atomic_add(uint64_t *target, uint64_t value) {
    atomicAdd((unsigned long long *)target, (unsigned long long)value);
}

// Counts from 0 to `last` in global memory, and then from 0 again. What a block wrote before a
// barrier and its ticket is visible to a block after a later ticket and a barrier.
DEVICE uint32_t take_ticket(uint32_t *counter, uint32_t last) {
    uint32_t ticket;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(ticket)
                 : "l"(__cvta_generic_to_global(counter)), "r"(last)
                 : "memory");
    return ticket;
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

// Within 1 ulp. It too may only guide a search.
DEVICE float hardware_reciprocal(float value) {
    float reciprocal;
    asm("rcp.approx.f32 %0, %1;" : "=f"(reciprocal) : "f"(value));
    return reciprocal;
}

// Anything where the result does not fit.
DEVICE int floor_to_integer(float value) { return __float2int_rd(value); }

DEVICE int count_bits(uint32_t bits) { return __popc(bits); }
DEVICE int highest_bit_of_word(uint32_t bits) { return 31 - __clz((int)bits); }
DEVICE int lowest_bit(uint32_t bits) { return __ffs((int)bits) - 1; }

#endif

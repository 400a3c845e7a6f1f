// What lets one source compile as C for the CPU and as CUDA C for the GPU.
#ifndef SAMPLER_COMMON_PORTABLE_H
#define SAMPLER_COMMON_PORTABLE_H

#include "assertions.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define HOST_INLINE static __host__ __device__ __forceinline__
#else
#define INLINE static inline __attribute__((always_inline))
#define HOST_INLINE INLINE
#endif

// Only kernels are C++, and a GPU faults on a misaligned access, so its emulator must see one.
#ifdef __cplusplus
#define ANY_ALIGNMENT
#define IS_KNOWN(expression) false
#else
#define IS_KNOWN(expression) __builtin_constant_p(expression)
#define ANY_ALIGNMENT __attribute__((aligned(1), may_alias))
#endif

// For records that lie in an array of words. nvcc's device compiler only ever reads them.
#ifdef __CUDA_ARCH__
#define MAY_ALIAS
#else
#define MAY_ALIAS __attribute__((may_alias))
#endif

// For reading and writing callers' arrays, which on the host may start at any byte.
typedef uint16_t Loose16 ANY_ALIGNMENT;
typedef uint32_t Loose32 ANY_ALIGNMENT;
typedef uint64_t Loose64 ANY_ALIGNMENT;
typedef double LooseDouble ANY_ALIGNMENT;

INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// The one NaN that results hold.
#define CANONICAL_NAN float_of(0x7FC00000U)

HOST_INLINE int smaller(int a, int b) { return a < b ? a : b; }
HOST_INLINE int larger(int a, int b) { return a > b ? a : b; }
HOST_INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }

// floor(total * fraction / 2^64)
INLINE uint64_t fraction_of(uint64_t total, uint64_t fraction) {
#ifdef __CUDACC__
    return __umul64hi(total, fraction);
#else
    return (uint64_t)(((unsigned __int128)total * fraction) >> 64);
#endif
}

// floor(log2(value))
INLINE int highest_bit(uint64_t value) {
    ASSERT(value > 0);
#ifdef __CUDACC__
    return 63 - __clzll((long long)value);
#else
    return 63 - __builtin_clzll(value);
#endif
}

// A caller may change its memory during a call. Without this, a compiler would be free to load an
// index again after it was checked.
INLINE int64_t read_once(int64_t loaded) {
#ifdef __CUDACC__
    // nvcc 13.0 loses the value of an operand that is tied with "+l" and that no text names.
    asm("mov.b64 %0, %1;" : "=l"(loaded) : "l"(loaded));
#else
    __asm__("" : "+r"(loaded));
#endif
    return loaded;
}

INLINE float power_of_two(int exponent) {
    ASSERT(exponent >= -126 && exponent <= 127);
    return float_of((uint32_t)(exponent + 127) << 23);
}

#endif

// Stands in for kernels/cuda/intrinsics.cuh: it is included first, and takes that header's guard.
#ifndef SAMPLER_CUDA_INTRINSICS_CUH
#define SAMPLER_CUDA_INTRINSICS_CUH

#define ASSERTION_FAILED(text) emulator::require(false, text)

#include "device_api.h"

#include "../../kernels/cuda/launch_shape.h"

#include <cuda_runtime_api.h>
#include <initializer_list>
#include <math.h>
#include <string.h>

#define DEVICE static inline
#define DEVICE_CALL static
#define KERNEL(threads, blocks_per_sm) static
#define KERNEL_PARAMETER emulator::by_reference::
#define UNROLL
#define UNROLL_BY_FOUR
#define NO_UNROLL

#define ALL_LANES 0xFFFFFFFFU

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};

using emulator::announce_start;
using emulator::await_earlier_launch;
using emulator::await_mail;
using emulator::block_index;
using emulator::block_memory;
using emulator::block_threads;
using emulator::has_clusters;
using emulator::leave_block;
using emulator::open_mailbox;
using emulator::thread_index;

DEVICE int thread_index_anew() { return thread_index(); }

DEVICE void block_sync(emulator::Site site = emulator::caller()) {
    meet(emulator::Stop::block_barrier, site);
}
DEVICE void warp_sync(emulator::Site site = emulator::caller()) {
    meet(emulator::Stop::warp_barrier, site);
}

DEVICE void cluster_arrive(emulator::Site site = emulator::caller()) {
    emulator::cluster_arrive(site);
}
DEVICE void cluster_wait(emulator::Site site = emulator::caller()) {
    meet(emulator::Stop::cluster_barrier, site);
}
DEVICE void cluster_sync(emulator::Site site = emulator::caller()) {
    ::cluster_arrive(site);
    cluster_wait(site);
}
DEVICE void cluster_publish(emulator::Site site = emulator::caller()) {
    emulator::require(!emulator::wrote_to_peer(),
                      "cluster_publish does not order a write to a peer");
    cluster_sync(site);
}
template <typename T>
DEVICE T *cluster_peer(T *own, int peer) {
    return (T *)emulator::peer_address(own, peer);
}

DEVICE uint32_t warp_shuffle(uint32_t value, int lane, emulator::Site site = emulator::caller()) {
    return meet(emulator::Stop::shuffle, site, value, lane);
}
DEVICE uint32_t warp_ballot(bool vote, emulator::Site site = emulator::caller()) {
    return meet(emulator::Stop::ballot, site, vote);
}
DEVICE uint32_t warp_max(uint32_t value, emulator::Site site = emulator::caller()) {
    return meet(emulator::Stop::max, site, value);
}
DEVICE uint32_t warp_sum(uint32_t value, emulator::Site site = emulator::caller()) {
    return meet(emulator::Stop::sum, site, value);
}

// Cards differ in which NaN this gives and in which zero, so it picks the awkward ones.
DEVICE float max_keeping_nan(float a, float b) {
    if (a != a || b != b) return -NAN;
    return a > b ? a : b;
}

// The functions below report their own accesses, so these two are hidden from the compiler's
// checks.
template <typename T>
static __attribute__((no_sanitize("thread"))) T unwatched_read(const void *address) {
    T value;
    memcpy(&value, address, sizeof value);
    return value;
}
template <typename T>
static __attribute__((no_sanitize("thread"))) void unwatched_write(void *address, T value) {
    memcpy(address, &value, sizeof value);
}

template <typename T, typename Combine>
DEVICE T atomic_update(T *target, Combine combine) {
    emulator::check_atomic(target, sizeof *target);
    T old = unwatched_read<T>(target);
    unwatched_write<T>(target, combine(old));
    return old;
}
DEVICE uint32_t atomic_add(uint32_t *target, uint32_t value) {
    return atomic_update(target, [=](uint32_t old) { return old + value; });
}
DEVICE uint32_t atomic_or(uint32_t *target, uint32_t value) {
    return atomic_update(target, [=](uint32_t old) { return old | value; });
}
DEVICE uint32_t atomic_max(uint32_t *target, uint32_t value) {
    return atomic_update(target, [=](uint32_t old) { return old > value ? old : value; });
}
DEVICE uint64_t atomic_min(uint64_t *target, uint64_t value) {
    return atomic_update(target, [=](uint64_t old) { return old < value ? old : value; });
}

DEVICE void atomic_add(uint64_t *target, uint64_t value) {
    atomic_update(target, [=](uint64_t old) { return old + value; });
}
DEVICE uint32_t take_ticket(uint32_t *counter, uint32_t last) {
    const uint32_t ticket =
        atomic_update(counter, [=](uint32_t old) { return old >= last ? 0 : old + 1; });
    emulator::note_ticket(counter, ticket == last);
    return ticket;
}

DEVICE void await_starts(emulator::Site site = emulator::caller()) {
    meet(emulator::Stop::starts, site);
}
DEVICE void send(float *place, float value, uint64_t *mailbox) {
    unwatched_write(emulator::post(place, sizeof value, mailbox), value);
}

DEVICE uint4 load_16_bytes(const void *address) {
    emulator::check_vector_access(address, 16, false);
    return unwatched_read<uint4>(address);
}
DEVICE void store_16_bytes(void *address, uint4 value) {
    emulator::check_vector_access(address, 16, true);
    unwatched_write(address, value);
}
DEVICE void store_8_bytes(void *address, uint2 value) {
    emulator::check_vector_access(address, 8, true);
    unwatched_write(address, value);
}
DEVICE void prefetch(const void *address) { emulator::check_prefetch(address); }

template <typename Round>
DEVICE uint32_t round_pair(float first, float second, Round round) {
    emulator::require(!__builtin_isunordered(first, second), "the hardware was given NaN to round");
    return round(first) | (uint32_t)round(second) << 16;
}
DEVICE uint32_t hardware_float16_pair(float first, float second) {
    return round_pair(first, second,
                      [](float value) { return __builtin_bit_cast(uint16_t, (_Float16)value); });
}
DEVICE uint32_t hardware_bfloat16_pair(float first, float second) {
    return round_pair(first, second, bfloat16_from);
}
DEVICE float hardware_float16_value(uint16_t bits) {
    float value = (float)__builtin_bit_cast(_Float16, bits);
    return value == value ? value : __builtin_bit_cast(float, 0x7FFFFFFFU); // as a GPU's
}

// As far off as a GPU's may be, and to one side in a whole cluster, so that errors add up.
DEVICE float hardware_exp2(float exponent) {
    const float power = (float)exp2((double)exponent);
    if (!isnormal(power)) return power < 1.0F ? 0.0F : power;
    const float away = emulator::cluster_index() % 2 ? INFINITY : 0.0F;
    return nextafterf(nextafterf(power, away), away);
}

DEVICE float hardware_reciprocal(float value) {
    return nextafterf(1.0F / value, emulator::cluster_index() % 2 ? INFINITY : 0.0F);
}

template <typename Value>
DEVICE uint32_t max_pairs(uint32_t a, uint32_t b, Value value_of) {
    uint32_t pair = 0;
    for (int shift : {0, 16}) {
        const uint16_t x = a >> shift;
        const uint16_t y = b >> shift;
        const bool has_nan = __builtin_isunordered(value_of(x), value_of(y));
        pair |= (has_nan ? 0x7FFFU : value_of(x) > value_of(y) ? x : y) << shift;
    }
    return pair;
}
DEVICE uint32_t max_float16_pairs(uint32_t a, uint32_t b) {
    return max_pairs(a, b, hardware_float16_value);
}
DEVICE uint32_t max_bfloat16_pairs(uint32_t a, uint32_t b) {
    return max_pairs(a, b, [](uint32_t bits) { return __builtin_bit_cast(float, bits << 16); });
}

DEVICE int floor_to_integer(float value) {
    return fabsf(value) < 0x1p31F ? (int)floorf(value) : INT32_MIN;
}

DEVICE int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
DEVICE int highest_bit_of_word(uint32_t bits) { return 31 - __builtin_clz(bits); }
DEVICE int lowest_bit(uint32_t bits) { return __builtin_ffs((int)bits) - 1; }

// As on a GPU, all threads read one copy of the parameter, and none may write to it.
namespace emulator::by_reference {
using Launch = const ::Launch &;
}

#endif

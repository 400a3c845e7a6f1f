// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), and the random number of a draw.
#ifndef SAMPLER_COMMON_PHILOX_H
#define SAMPLER_COMMON_PHILOX_H

#include "portable.h"

// Where a row's draws come from. A number in [0, 1) is held as a fraction of 2^64.
typedef struct {
    uint64_t seed;
    uint64_t offset;
    uint64_t uniform;
    uint32_t subsequence; // tells apart rows that have one seed
    uint32_t first_draw;
    bool uniform_given;
} Randomness;

INLINE uint64_t philox_fraction(uint64_t seed, uint64_t offset, uint32_t subsequence,
                                uint32_t draw) {
    uint32_t key0 = (uint32_t)seed;
    uint32_t key1 = (uint32_t)(seed >> 32);
    uint32_t word0 = (uint32_t)offset;
    uint32_t word1 = (uint32_t)(offset >> 32);
    uint32_t word2 = subsequence;
    uint32_t word3 = draw;
    // The multipliers and the steps of the key are the paper's.
    for (int round = 0; round < 10; round++) {
        const uint64_t product0 = (uint64_t)0xD2511F53U * word0;
        const uint64_t product2 = (uint64_t)0xCD9E8D57U * word2;
        word0 = (uint32_t)(product2 >> 32) ^ word1 ^ key0;
        word1 = (uint32_t)product2;
        word2 = (uint32_t)(product0 >> 32) ^ word3 ^ key1;
        word3 = (uint32_t)product0;
        key0 += 0x9E3779B9U;
        key1 += 0xBB67AE85U;
    }
    return ((uint64_t)word1 << 32 | word0) >> 11 << 11; // the 53 bits that a double holds
}

INLINE uint64_t random_fraction(const Randomness *random, uint32_t draw) {
    if (random->uniform_given) return random->uniform;
    return philox_fraction(random->seed, random->offset, random->subsequence,
                           random->first_draw + draw);
}

// The drawn token is the first whose running sum of weights reaches this.
INLINE uint64_t draw_target(uint64_t fraction, uint64_t total) {
    return fraction_of(total, fraction) + 1;
}

#endif

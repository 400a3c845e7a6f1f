// The ranking of tokens as one integer, and the cuts that filters make in it.
#ifndef SAMPLER_COMMON_RANK_H
#define SAMPLER_COMMON_RANK_H

#include "portable.h"

// Larger for an earlier token: the logit's key, above the id counted downwards. As a cut, a rank
// keeps every token that has that rank or a larger one.
typedef uint64_t Rank;

#define ID_BITS 24
#define LAST_ID 0xFFFFFF

// Keeps every token but those at -inf.
#define KEEP_ALL ((Rank)0x00800000U << ID_BITS)

// The floor of a shortlist that stands for no cut: above every rank.
#define NOTHING_LISTED UINT64_MAX

// Integers in the order of the floats.
INLINE uint32_t key_of(float value) {
    const uint32_t bits = bits_of(value + 0.0F); // the addition turns -0.0 into 0.0
    return bits ^ ((uint32_t)((int32_t)bits >> 31) | 0x80000000U);
}

INLINE float value_of_key(uint32_t key) {
    return float_of(key ^ (~(uint32_t)((int32_t)key >> 31) | 0x80000000U));
}

INLINE uint32_t larger_key(uint32_t a, uint32_t b) { return a > b ? a : b; }

INLINE float next_above(float value) { return value_of_key(key_of(value) + 1); }

INLINE Rank rank_of(float value, int id) {
    return (Rank)key_of(value) << ID_BITS | (uint32_t)(LAST_ID - id);
}

INLINE float rank_value(Rank rank) { return value_of_key((uint32_t)(rank >> ID_BITS)); }
INLINE int rank_id(Rank rank) { return LAST_ID - (int)(rank & LAST_ID); }

INLINE Rank cut_at_value(float lowest_kept) { return rank_of(lowest_kept, LAST_ID); }
INLINE Rank cut_with_ties(Rank cut) { return cut & ~(Rank)LAST_ID; }
INLINE Rank shorter_cut(Rank a, Rank b) { return a > b ? a : b; }

#endif

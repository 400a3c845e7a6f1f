// The ranking of tokens as one integer, and the cuts that filters make in it.
#ifndef SAMPLER_COMMON_PRIORITY_H
#define SAMPLER_COMMON_PRIORITY_H

#include "portable.h"

// Larger for an earlier token: the logit's key, above the id counted downwards. As a cut, a
// priority keeps every token that has that priority or a larger one.
typedef uint64_t Priority;

#define ID_BITS 24
#define LAST_ID 0xFFFFFF

// Keeps every token but those at -inf: this is the key of -FLT_MAX.
#define KEEP_ALL ((Priority)0x00800000U << ID_BITS)

// The floor of a shortlist that stands for no cut: above every priority.
#define NOTHING_LISTED UINT64_MAX

// Tokens can be hidden from some priority up. This hides none.
#define NOTHING_HIDDEN UINT64_MAX

// A float's key: unsigned integers in the same order as the floats.
INLINE uint32_t key_of(float value) {
    const uint32_t bits = bits_of(value + 0.0F); // the addition turns -0.0 into 0.0
    return bits ^ ((uint32_t)((int32_t)bits >> 31) | 0x80000000U);
}

INLINE float value_of_key(uint32_t key) {
    return float_of(key ^ (~(uint32_t)((int32_t)key >> 31) | 0x80000000U));
}

INLINE uint32_t larger_key(uint32_t a, uint32_t b) { return a > b ? a : b; }

INLINE float next_above(float value) { return value_of_key(key_of(value) + 1); }

INLINE Priority priority_of(float value, int id) {
    return (Priority)key_of(value) << ID_BITS | (uint32_t)(LAST_ID - id);
}

INLINE float priority_value(Priority priority) {
    return value_of_key((uint32_t)(priority >> ID_BITS));
}
INLINE int priority_id(Priority priority) { return LAST_ID - (int)(priority & LAST_ID); }

INLINE Priority cut_at_value(float lowest_kept) { return priority_of(lowest_kept, LAST_ID); }
INLINE Priority cut_with_ties(Priority cut) { return cut & ~(Priority)LAST_ID; }
INLINE Priority shorter_cut(Priority a, Priority b) { return a > b ? a : b; }

#endif

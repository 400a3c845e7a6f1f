// Lane operations on one float at a time. The comments here hold for every instruction set.
#ifndef SAMPLER_COMMON_LANES_SCALAR_H
#define SAMPLER_COMMON_LANES_SCALAR_H

#include "../elements.h"
#include "one_lane.h"

enum { LANES = 1 };

// Addresses may have any alignment.
INLINE Floats load(const void *address) { return float_of(*(const Loose32 *)address); }
INLINE Floats load_float16(const void *address) { return float16_value(*(const Loose16 *)address); }
INLINE Floats load_bfloat16(const void *address) {
    return bfloat16_value(*(const Loose16 *)address);
}
INLINE void store(void *address, Floats values) { *(Loose32 *)address = bits_of(values); }
INLINE void store_float16(void *address, Floats values) {
    *(Loose16 *)address = float16_from(values);
}
// Stores the upper 16 bits of each word.
INLINE void store_upper_halves(void *address, Words words) {
    *(Loose16 *)address = (uint16_t)(words >> 16);
}

INLINE Flags neither_nan(Floats a, Floats b) { return !isunordered(a, b); }
INLINE Flags both(Flags a, Flags b) { return a && b; }
// Lane 0 is the lowest bit. Bits past the last lane are ignored.
INLINE uint32_t bits_of_flags(Flags flags) { return flags; }
INLINE Flags flags_of_bits(uint32_t bits) { return bits & 1; }
// A bit for each of 32 bytes, set unless the byte is 0.
INLINE uint32_t bits_of_booleans(const char *bytes) {
    uint32_t bits = 0;
    for (int i = 0; i < 32; i += 4)
        bits |= bits_of_four_booleans(*(const Loose32 *)(bytes + i)) << i;
    return bits;
}
// Lane 0 goes by bit number `first`, which is under 16.
INLINE Floats choose_by_bits(uint32_t bits, int first, Floats yes, Floats no) {
    return choose(bits >> first & 1, yes, no);
}
// Moves the flagged lanes to the front. The others hold anything.
INLINE Floats compress(Flags flags, Floats values) { return or_zero(flags, values); }
// For whole numbers.
INLINE Words integers_from_floats(Floats values) { return (uint32_t)(int32_t)values; }
INLINE float max_of_lanes(Floats values) { return values; }
// In pairs, so that a value is rounded at most log2(LANES) times.
INLINE float float_sum_of_lanes(Floats values) { return values; }
// Each lane takes the table's lane that its word names, modulo LANES.
INLINE Words look_up(Words table, Words lanes) {
    (void)lanes;
    return table;
}
INLINE uint32_t sum_of_lanes(Words words) { return words; }

#endif

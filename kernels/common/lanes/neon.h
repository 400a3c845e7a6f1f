// Lane operations for NEON. scalar.h says what each one does.
#ifndef SAMPLER_COMMON_LANES_NEON_H
#define SAMPLER_COMMON_LANES_NEON_H

#include "../portable.h"

#include <arm_neon.h>

enum { LANES = 4 };
typedef float32x4_t Floats;
typedef uint32x4_t Words;
typedef uint32x4_t Flags;

// For each set of flags, the bytes of the flagged lanes.
static uint8_t flagged_bytes[16][16];

__attribute__((constructor)) static void list_flagged_bytes(void) {
    for (int flags = 0; flags < 16; flags++)
        for (int byte = 0, count = 0; byte < 16; byte++)
            if (flags >> (byte / 4) & 1) flagged_bytes[flags][count++] = (uint8_t)byte;
}

static const Words lane_bits = {1, 2, 4, 8};

INLINE Floats splat(float value) { return vdupq_n_f32(value); }
INLINE float first_lane(Floats values) { return vgetq_lane_f32(values, 0); }
INLINE Words as_words(Floats values) { return vreinterpretq_u32_f32(values); }
INLINE Floats as_floats(Words words) { return vreinterpretq_f32_u32(words); }
INLINE Floats fused(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
INLINE Flags at_least(Floats a, Floats b) { return vcgeq_f32(a, b); }
INLINE Flags above(Floats a, Floats b) { return vcgtq_f32(a, b); }
INLINE Floats choose(Flags flags, Floats yes, Floats no) { return vbslq_f32(flags, yes, no); }
INLINE Floats or_zero(Flags flags, Floats values) { return as_floats(flags & as_words(values)); }

INLINE Floats load(const void *address) { return vreinterpretq_f32_u8(vld1q_u8(address)); }
INLINE Floats load_float16(const void *address) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(address)));
}
INLINE Floats load_bfloat16(const void *address) {
    return as_floats(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(address)), 16));
}
INLINE void store(void *address, Floats values) { vst1q_u8(address, vreinterpretq_u8_f32(values)); }
INLINE void store_float16(void *address, Floats values) {
    vst1_u8(address, vreinterpret_u8_f16(vcvt_f16_f32(values)));
}
INLINE void store_upper_halves(void *address, Words words) {
    vst1_u8(address, vreinterpret_u8_u16(vshrn_n_u32(words, 16)));
}

INLINE Floats maximum(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Flags neither_nan(Floats a, Floats b) {
    const Floats nan_if_either = vmaxq_f32(a, b);
    return vceqq_f32(nan_if_either, nan_if_either);
}
INLINE Flags both(Flags a, Flags b) { return a & b; }
INLINE uint32_t bits_of_flags(Flags flags) { return vaddvq_u32(flags & lane_bits); }
INLINE Flags flags_of_bits(uint32_t bits) { return vtstq_u32(vdupq_n_u32(bits), lane_bits); }
INLINE uint32_t bits_of_booleans(const void *bytes) {
    const uint8x16_t byte_bits = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const uint8x16_t low = vld1q_u8(bytes);
    const uint8x16_t high = vld1q_u8((const uint8_t *)bytes + 16);
    uint8x16_t sums = vpaddq_u8(vtstq_u8(low, low) & byte_bits, vtstq_u8(high, high) & byte_bits);
    sums = vpaddq_u8(sums, sums);
    return vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(sums, sums)), 0);
}
INLINE Floats choose_by_bits(uint32_t bits, int first, Floats yes, Floats no) {
    return choose(vtstq_u32(vdupq_n_u32(bits), lane_bits << first), yes, no);
}
INLINE Floats compress(Flags flags, Floats values) {
    const uint8x16_t bytes = vld1q_u8(flagged_bytes[bits_of_flags(flags)]);
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(values), bytes));
}
INLINE Floats floats_from_integers(Words words) {
    return vcvtq_f32_s32(vreinterpretq_s32_u32(words));
}
INLINE Words integers_from_floats(Floats values) { return vcvtq_u32_f32(values); }
INLINE Words multiply_high(Words words, uint32_t factor) {
    return vuzp2q_u32(vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(words), factor)),
                      vreinterpretq_u32_u64(vmull_high_n_u32(words, factor)));
}
INLINE uint32_t first_word(Words words) { return vgetq_lane_u32(words, 0); }
INLINE float max_of_lanes(Floats values) { return vmaxvq_f32(values); }
INLINE float float_sum_of_lanes(Floats values) { return vaddvq_f32(values); }
INLINE Words look_up(Words table, Words lanes) {
    const Words bytes = (lanes & 3) * 0x04040404U + 0x03020100U;
    return vreinterpretq_u32_u8(
        vqtbl1q_u8(vreinterpretq_u8_u32(table), vreinterpretq_u8_u32(bytes)));
}
INLINE uint32_t sum_of_lanes(Words words) { return vaddvq_u32(words); }

#endif

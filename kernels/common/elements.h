// Reads and writes single elements of any dtype.
#ifndef SAMPLER_COMMON_ELEMENTS_H
#define SAMPLER_COMMON_ELEMENTS_H

#include "job.h"
#include "portable.h"

HOST_INLINE int element_bytes(int dtype) {
    switch (dtype) {
    case SAMPLER_BOOL:
    case SAMPLER_INT8:
    case SAMPLER_UINT8: return 1;
    case SAMPLER_FLOAT16:
    case SAMPLER_BFLOAT16:
    case SAMPLER_INT16:
    case SAMPLER_UINT16: return 2;
    case SAMPLER_FLOAT32:
    case SAMPLER_INT32:
    case SAMPLER_UINT32: return 4;
    default: return 8;
    }
}

INLINE float bfloat16_value(uint16_t bits) { return float_of((uint32_t)bits << 16); }

// Rounds to nearest even. The only NaN that may come is the canonical one.
INLINE uint16_t bfloat16_from(float value) {
    const uint32_t bits = bits_of(value);
    return (uint16_t)((bits + 0x7FFFU + ((bits >> 16) & 1)) >> 16);
}

// A float16 has 13 fewer fraction bits than a float, and its exponent's bias is 112 less.
INLINE float float16_value(uint16_t bits) {
    const uint32_t magnitude = (uint32_t)(bits & 0x7FFFU) << 13;
    const float value = magnitude >= 0x0F800000U ? float_of(magnitude | 0x7F800000U)
                                                 : float_of(magnitude) * 0x1p112F;
    return bits & 0x8000U ? -value : value;
}

// Rounds to nearest even.
INLINE uint16_t float16_from(float value) {
    if (value != value) return 0x7E00U;
    const uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
    const uint32_t bits = bits_of(value) & 0x7FFFFFFFU;
    if (bits >= 0x47800000U) return (uint16_t)(sign | 0x7C00U); // from 2^16 up: infinity
    // Under 2^-14 it is subnormal. Floats just above 0.5 have that spacing, so the addition rounds.
    if (bits < 0x38800000U) return (uint16_t)(sign | (bits_of(float_of(bits) + 0.5F) & 0x7FFU));
    return (uint16_t)(sign | ((bits - 0x38000000U + 0xFFFU + ((bits >> 13) & 1)) >> 13));
}

INLINE int64_t read_integer(const char *address, int dtype) {
    switch (dtype) {
    case SAMPLER_INT8: return *(const int8_t *)address;
    case SAMPLER_UINT8: return *(const uint8_t *)address;
    case SAMPLER_INT16: return (int16_t)*(const Loose16 *)address;
    case SAMPLER_UINT16: return *(const Loose16 *)address;
    case SAMPLER_INT32: return (int32_t)*(const Loose32 *)address;
    case SAMPLER_UINT32: return *(const Loose32 *)address;
    default: return (int64_t)*(const Loose64 *)address;
    }
}

INLINE float read_float(const char *address, int dtype) {
    switch (dtype) {
    case SAMPLER_FLOAT32: return float_of(*(const Loose32 *)address);
    case SAMPLER_FLOAT16: return float16_value(*(const Loose16 *)address);
    case SAMPLER_BFLOAT16: return bfloat16_value(*(const Loose16 *)address);
    case SAMPLER_FLOAT64: return (float)*(const LooseDouble *)address;
    case SAMPLER_UINT64: return (float)*(const Loose64 *)address;
    case SAMPLER_UINT32:
    case SAMPLER_INT64: return (float)read_integer(address, dtype);
    default: return (float)(int32_t)read_integer(address, dtype); // the quicker conversion
    }
}

INLINE double read_double(const char *address, int dtype) {
    return dtype == SAMPLER_FLOAT64 ? *(const LooseDouble *)address : read_float(address, dtype);
}

// A bit for each of four booleans, which are true unless 0.
INLINE uint32_t bits_of_four_booleans(uint32_t bytes) {
    const uint32_t tops = (((bytes & 0x7F7F7F7FU) + 0x7F7F7F7FU) | bytes) & 0x80808080U;
    return tops * 0x00204081U >> 28; // shifts byte i by 21 - 7i, so that the tops meet
}

// One row's vector of an operand.
typedef struct {
    char *data;
    int64_t step;
    int32_t length; // 0 unless given
    uint8_t dtype;
    bool given;
    bool inlined; // in a kernel's parameters, where GPU loads from global memory do not reach
} Strip;

INLINE char *strip_address(const Strip *strip, int position) {
    return strip->data + position * strip->step;
}

INLINE bool strip_is_packed(const Strip *strip, int dtype) {
    return strip->dtype == dtype && strip->step == element_bytes(dtype);
}

INLINE float strip_float(const Strip *strip, int position) {
    return read_float(strip_address(strip, position), strip->dtype);
}

INLINE int64_t strip_integer(const Strip *strip, int position) {
    return read_integer(strip_address(strip, position), strip->dtype);
}

INLINE void strip_set_float(const Strip *strip, int position, float value) {
    char *address = strip_address(strip, position);
    if (strip->dtype == SAMPLER_FLOAT32)
        *(Loose32 *)address = bits_of(value);
    else
        *(Loose16 *)address =
            strip->dtype == SAMPLER_FLOAT16 ? float16_from(value) : bfloat16_from(value);
}

INLINE void strip_set_integer(const Strip *strip, int position, int64_t value) {
    char *address = strip_address(strip, position);
    if (strip->dtype == SAMPLER_INT32)
        *(Loose32 *)address = (uint32_t)value;
    else
        *(Loose64 *)address = (uint64_t)value;
}

#endif

// Moves runs of elements between callers' arrays and floats. This and the headers that include it
// are written in lane operations, and compiled once for each instruction set.
#ifndef SAMPLER_CPU_SPANS_H
#define SAMPLER_CPU_SPANS_H

#include "../common/elements.h"
#include "../common/lanes.h"
#include "../common/weight.h"

#define ALL_FLAGS ((uint32_t)((1 << LANES) - 1))

INLINE int whole_vectors(int count) { return (count + LANES - 1) & -LANES; }
INLINE int count_flags(Flags flags) {
    return LANES == 1 ? (int)bits_of_flags(flags) : __builtin_popcount(bits_of_flags(flags));
}

// Adds the flagged lanes to the end of an array, which has a vector's room to spare.
INLINE void append(float *end, Flags flags, Floats values) { store(end, compress(flags, values)); }

// For a tally that took `count` elements, in whole vectors.
INLINE uint64_t tally_total(Tally tally, int count) {
    return tally_value(sum_of_lanes(tally.high), sum_of_lanes(tally.low), whole_vectors(count));
}

INLINE Floats load_as(int dtype, const char *address) {
    if (dtype == SAMPLER_FLOAT32) return load(address);
    return dtype == SAMPLER_FLOAT16 ? load_float16(address) : load_bfloat16(address);
}

INLINE void store_as(int dtype, char *address, Floats values) {
    const Words bits = as_words(values);
    if (dtype == SAMPLER_FLOAT32)
        store(address, values);
    else if (dtype == SAMPLER_FLOAT16)
        store_float16(address, values);
    else
        store_upper_halves(address, bits + 0x7FFFU + ((bits >> 16) & 1));
}

// Whether vectors can be loaded from the strip, or stored to it.
INLINE bool is_packed_floats(const Strip *strip) {
    return strip->dtype <= SAMPLER_BFLOAT16 &&
           strip->step == (strip->dtype == SAMPLER_FLOAT32 ? 4 : 2);
}

// Elements from the start of a strip to the first that an aligned vector starts with.
INLINE int aligned_start(int dtype, const char *data) {
    return (int)(-(uintptr_t)data / (size_t)element_bytes(dtype) % LANES);
}

// Runs `call` with the constant `dtype` in scope, so that each dtype gets a loop of its own.
#define WITH_FLOAT_DTYPE(actual, call)                                                             \
    do {                                                                                           \
        if ((actual) == SAMPLER_FLOAT32) {                                                         \
            const int dtype = SAMPLER_FLOAT32;                                                     \
            call;                                                                                  \
        } else if ((actual) == SAMPLER_BFLOAT16) {                                                 \
            const int dtype = SAMPLER_BFLOAT16;                                                    \
            call;                                                                                  \
        } else {                                                                                   \
            const int dtype = SAMPLER_FLOAT16;                                                     \
            call;                                                                                  \
        }                                                                                          \
    } while (0)

// The same for lists of ids, with a loop for each of the two usual dtypes and one for the rest.
#define WITH_ID_DTYPE(actual, call)                                                                \
    do {                                                                                           \
        if ((actual) == SAMPLER_INT64) {                                                           \
            const int dtype = SAMPLER_INT64;                                                       \
            call;                                                                                  \
        } else if ((actual) == SAMPLER_INT32) {                                                    \
            const int dtype = SAMPLER_INT32;                                                       \
            call;                                                                                  \
        } else {                                                                                   \
            const int dtype = (actual);                                                            \
            call;                                                                                  \
        }                                                                                          \
    } while (0)

// A last, partial vector overlaps the one before it.
INLINE void read_packed(int dtype, const char *from, int count, float *to) {
    const ptrdiff_t size = element_bytes(dtype);
    for (int i = 0; i < count - LANES; i += LANES) store(to + i, load_as(dtype, from + i * size));
    store(to + count - LANES, load_as(dtype, from + (count - LANES) * size));
}

INLINE void write_packed(int dtype, const float *from, int count, char *to) {
    const ptrdiff_t size = element_bytes(dtype);
    for (int i = 0; i < count - LANES; i += LANES) store_as(dtype, to + i * size, load(from + i));
    store_as(dtype, to + (count - LANES) * size, load(from + count - LANES));
}

INLINE void read_each(int dtype, const char *from, int64_t step, int count, float *to) {
#pragma GCC unroll 8
    for (int i = 0; i < count; i++) to[i] = read_float(from + i * step, dtype);
}

// For a field of a small record, or every other element: whole vectors are loaded, and what lies
// between the elements is dropped.
INLINE void read_spaced(int dtype, const char *from, int64_t step, int count, float *to) {
    const ptrdiff_t size = element_bytes(dtype);
    int done = 0;
    if (step > size && step <= 4 * size && step % size == 0 && LANES > 4) {
        const ptrdiff_t spacing = step / size;
        // Every second, third or fourth bit.
        const uint32_t pattern = spacing == 2 ? 0x5555 : spacing == 3 ? 0x9249 : 0x1111;
        Flags flags[4];
        int starts[4];
        for (int v = 0; v < spacing; v++) {
            starts[v] = divide_up(v * LANES, (int)spacing);
            flags[v] = flags_of_bits(pattern << (starts[v] * spacing - v * LANES));
        }
        for (; done + 2 * LANES <= count; done += LANES)
            for (int v = 0; v < spacing; v++)
                append(to + done + starts[v], flags[v],
                       load_as(dtype, from + done * step + v * LANES * size));
    }
    read_each(dtype, from + done * step, step, count - done, to + done);
}

// With its dtype and step as constants, the loop vectorises.
INLINE void convert_packed(int dtype, int direction, const char *restrict from, int count,
                           float *restrict to) {
    for (ptrdiff_t i = 0; i < count; i++)
        to[i] = read_float(from + i * direction * element_bytes(dtype), dtype);
}

// Few processors convert vectors of wider integers than int32, but most such values fit in it.
INLINE bool convert_as_int32(int dtype, const char *restrict from, int count, float *restrict to) {
    const uint64_t lift = dtype == SAMPLER_INT64 ? (uint64_t)1 << 31 : 0;
    uint64_t bits = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        const uint64_t value = (uint64_t)read_integer(from + i * element_bytes(dtype), dtype);
        bits |= value + lift;
        to[i] = (float)(int32_t)value;
    }
    return bits <= INT32_MAX + lift;
}

INLINE void convert(int dtype, const char *from, int64_t step, int count, float *to) {
    const bool exceeds_int32 = dtype == SAMPLER_INT64 || dtype >= SAMPLER_UINT32;
    if (step != element_bytes(dtype) ||
        (exceeds_int32 && !convert_as_int32(dtype, from, count, to)))
        read_each(dtype, from, step, count, to);
    else if (!exceeds_int32)
        convert_packed(dtype, 1, from, count, to);
}

static void read_converted(int dtype, const char *from, int64_t step, int count, float *to) {
    switch (dtype) {
    case SAMPLER_FLOAT64: convert(SAMPLER_FLOAT64, from, step, count, to); break;
    case SAMPLER_INT8: convert(SAMPLER_INT8, from, step, count, to); break;
    case SAMPLER_INT16: convert(SAMPLER_INT16, from, step, count, to); break;
    case SAMPLER_INT32: convert(SAMPLER_INT32, from, step, count, to); break;
    case SAMPLER_INT64: convert(SAMPLER_INT64, from, step, count, to); break;
    case SAMPLER_UINT8: convert(SAMPLER_UINT8, from, step, count, to); break;
    case SAMPLER_UINT16: convert(SAMPLER_UINT16, from, step, count, to); break;
    case SAMPLER_UINT32: convert(SAMPLER_UINT32, from, step, count, to); break;
    default: convert(SAMPLER_UINT64, from, step, count, to);
    }
}

// Reads `count` elements, and fills the last vector up with `padding`.
static void read_span(const Strip *strip, int first, int count, float padding, float *to) {
    const char *from = strip_address(strip, first);
    store(to + whole_vectors(count) - LANES, splat(padding));
    if (is_packed_floats(strip) && count >= LANES)
        WITH_FLOAT_DTYPE(strip->dtype, read_packed(dtype, from, count, to));
    else if (strip->dtype == SAMPLER_FLOAT32 && strip->step == -4)
        convert_packed(SAMPLER_FLOAT32, -1, from, count, to);
    else if (strip->dtype == SAMPLER_BFLOAT16 && strip->step == -2)
        convert_packed(SAMPLER_BFLOAT16, -1, from, count, to);
    else if (strip->dtype <= SAMPLER_BFLOAT16)
        WITH_FLOAT_DTYPE(strip->dtype, read_spaced(dtype, from, strip->step, count, to));
    else
        read_converted(strip->dtype, from, strip->step, count, to);
}

static void write_span(const Strip *strip, int first, int count, const float *from) {
    if (is_packed_floats(strip) && count >= LANES) {
        WITH_FLOAT_DTYPE(strip->dtype,
                         write_packed(dtype, from, count, strip_address(strip, first)));
        return;
    }
    const Strip local = *strip; // stores cannot alias a copy
    for (int i = 0; i < count; i++) strip_set_float(&local, first + i, from[i]);
}

// Whether a span can be used where it lies, with no read_span or write_span.
INLINE bool is_direct(const Strip *strip, int count) {
    return strip_is_packed(strip, SAMPLER_FLOAT32) && count % LANES == 0;
}

// Floats in a caller's array or in our own, at any alignment.
typedef const char *Span;

INLINE Floats span_load(Span span, int position) { return load(span + (ptrdiff_t)position * 4); }

INLINE float span_value(Span span, int position) {
    return read_float(span + (ptrdiff_t)position * 4, SAMPLER_FLOAT32);
}

INLINE Span view_span(const Strip *strip, int first, int count, float padding, float *buffer) {
    if (is_direct(strip, count)) return strip_address(strip, first);
    read_span(strip, first, count, padding, buffer);
    return (Span)buffer;
}

enum { BFLOAT16_PAIRS = -1 };

// Packed elements for the loops that are compiled for each dtype, with and without a bitmap.
typedef struct {
    const char *data;
    int dtype;
    bool hides_tokens; // as -inf, where their bit is clear
    const uint8_t *visible;
    int first_bit; // under 8
} Source;

INLINE Source span_source(Span span) { return (Source){span, SAMPLER_FLOAT32, false, NULL, 0}; }

// For sums over whole chunks. One load then gives two vectors of bfloat16, with no shuffle.
INLINE Source in_any_order(Source source) {
    if (source.dtype == SAMPLER_BFLOAT16 && !source.hides_tokens) source.dtype = BFLOAT16_PAIRS;
    return source;
}

INLINE Floats source_load(const Source *source, int position) {
    if (source->dtype == BFLOAT16_PAIRS) {
        const Words pairs = as_words(load(source->data + (ptrdiff_t)(position & ~LANES) * 2));
        if (position & LANES) return as_floats(pairs & 0xFFFF0000U);
        return as_floats(pairs << 16);
    }
    const Floats values =
        load_as(source->dtype, source->data + (ptrdiff_t)position * element_bytes(source->dtype));
    if (!source->hides_tokens) return values;
    return choose_by_bits(*(const Loose32 *)(source->visible + (position >> 3)),
                          (position & 7) + source->first_bit, values, splat(-INFINITY));
}

#endif

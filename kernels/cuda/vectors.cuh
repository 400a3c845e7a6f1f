// Moves rows between global memory and registers, 16 bytes at a time wherever they lie that way.
#ifndef SAMPLER_CUDA_VECTORS_CUH
#define SAMPLER_CUDA_VECTORS_CUH

#include "intrinsics.cuh"
#include "launch_shape.h"

#include "../common/lanes.h"

template <int DTYPE>
struct Vector {
    static constexpr int SIZE = DTYPE == SAMPLER_FLOAT32 ? 4 : 8;
    float at[SIZE];
};

template <int DTYPE>
DEVICE Vector<DTYPE> splat_vector(float value) {
    Vector<DTYPE> values;
    UNROLL
    for (float &each : values.at) each = value;
    return values;
}

// Indexing would move the vector to local memory.
template <int DTYPE>
DEVICE float element_of(Vector<DTYPE> values, int element) {
    UNROLL
    for (int half = Vector<DTYPE>::SIZE / 2; half > 0; half /= 2) {
        UNROLL
        for (int i = 0; i < half; i++)
            values.at[i] = choose(element & half, values.at[i + half], values.at[i]);
    }
    return values.at[0];
}

// A run of a row's vectors. Vectors are aligned in memory, so a row's first and last may reach past
// it; such positions are never touched, and read as -inf.
typedef struct {
    const char *origin; // of position 0
    int64_t step;
    int first_id; // of position 0; below 0 where the row starts inside a vector
    int length;   // of the whole row
    int vectors;
    int first_whole; // the vectors that one load can fetch
    int wholes;
    int dtype;
} Slice;

// The `index`-th run of `vectors` vectors.
template <int DTYPE>
DEVICE Slice slice_of(const Strip *strip, int index, int vectors) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const bool packed = strip_is_packed(strip, DTYPE) && !strip->inlined;
    const int lead =
        packed ? (int)((uintptr_t)strip->data % VECTOR_BYTES) / element_bytes(DTYPE) : 0;
    Slice slice;
    slice.first_id = index * vectors * SIZE - lead;
    slice.origin = strip_address(strip, slice.first_id);
    slice.step = strip->step;
    slice.length = strip->length;
    const int positions = larger(0, smaller(vectors * SIZE, strip->length - slice.first_id));
    slice.vectors = divide_up(positions, SIZE);
    slice.first_whole = slice.first_id < 0;
    slice.wholes = packed ? larger(0, positions / SIZE - slice.first_whole) : 0;
    slice.dtype = strip->dtype;
    return slice;
}

// The same for all of a packed row, in few instructions.
template <int DTYPE>
DEVICE Slice whole_slice(const char *data, int length) {
    constexpr uint32_t SIZE = Vector<DTYPE>::SIZE;
    const uint32_t skew = (uintptr_t)data % VECTOR_BYTES;
    const uint32_t lead = skew / (VECTOR_BYTES / SIZE);
    const int first_whole = skew > 0;
    const int wholes = larger(0, (int)((length + lead) / SIZE) - first_whole);
    return Slice{data - skew,
                 VECTOR_BYTES / SIZE,
                 -(int)lead,
                 length,
                 (int)((length + lead + SIZE - 1) / SIZE),
                 first_whole,
                 wholes,
                 DTYPE};
}

DEVICE bool is_below(int value, int end) { return (uint32_t)value < (uint32_t)end; }
DEVICE bool is_whole(const Slice *slice, int vector) {
    return is_below(vector - slice->first_whole, slice->wholes);
}

template <int DTYPE>
DEVICE int vector_id(const Slice *slice, int vector) {
    return slice->first_id + vector * Vector<DTYPE>::SIZE;
}

DEVICE const char *whole_address(const Slice *slice, int vector) {
    return slice->origin + (ptrdiff_t)vector * VECTOR_BYTES;
}

DEVICE void prefetch_vector(const Slice *slice, int vector) {
    if (is_whole(slice, vector)) prefetch(whole_address(slice, vector));
}

// One copy of the conversions, for all that is read an element at a time.
DEVICE_CALL float fetch_float(const char *address, int dtype) { return read_float(address, dtype); }

template <int DTYPE>
DEVICE uint4 padding_vector() {
    constexpr uint32_t WORD = DTYPE == SAMPLER_FLOAT32   ? 0xFF800000U
                              : DTYPE == SAMPLER_FLOAT16 ? 0xFC00FC00U
                                                         : 0xFF80FF80U;
    return uint4{WORD, WORD, WORD, WORD};
}

template <int DTYPE>
DEVICE_CALL uint4 fetch_each(const char *address, int64_t step, int dtype, int id, int length) {

    uint32_t bits[Vector<DTYPE>::SIZE];
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++, address += step) {
        if (!is_below(id + i, length))
            bits[i] = padding_vector<DTYPE>().x >> (DTYPE == SAMPLER_FLOAT32 ? 0 : 16);
        else if (DTYPE != SAMPLER_FLOAT32)
            bits[i] = *(const Loose16 *)address;
        else
            bits[i] =
                dtype == DTYPE ? *(const Loose32 *)address : bits_of(fetch_float(address, dtype));
    }
    if constexpr (DTYPE == SAMPLER_FLOAT32)
        return uint4{bits[0], bits[1], bits[2], bits[3]};
    else
        return uint4{bits[0] | bits[1] << 16, bits[2] | bits[3] << 16, bits[4] | bits[5] << 16,
                     bits[6] | bits[7] << 16};
}

// For a vector that is not whole.
template <int DTYPE>
DEVICE uint4 fetch_partial(const Slice *slice, int vector) {
    return fetch_each<DTYPE>(slice->origin + slice->step * vector * Vector<DTYPE>::SIZE,
                             slice->step, slice->dtype, vector_id<DTYPE>(slice, vector),
                             slice->length);
}

template <int DTYPE>
DEVICE uint4 fetch(const Slice *slice, int vector) {
    return is_whole(slice, vector) ? load_16_bytes(whole_address(slice, vector))
                                   : fetch_partial<DTYPE>(slice, vector);
}

template <int DTYPE>
DEVICE Vector<DTYPE> unpack(uint4 raw) {
    const uint32_t words[4] = {raw.x, raw.y, raw.z, raw.w};
    Vector<DTYPE> values;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
        if (DTYPE == SAMPLER_FLOAT32)
            values.at[i] = float_of(words[i % 4]);
        else if (DTYPE == SAMPLER_BFLOAT16)
            values.at[i] = float_of(i % 2 ? words[i / 2] & 0xFFFF0000U : words[i / 2] << 16);
        else
            values.at[i] = hardware_float16_value((uint16_t)(words[i / 2] >> (i % 2 * 16)));
    }
    return values;
}

template <int DTYPE>
DEVICE float largest_of(Vector<DTYPE> values) {
    float max = values.at[0];
    UNROLL
    for (int i = 1; i < Vector<DTYPE>::SIZE; i++) max = max_keeping_nan(max, values.at[i]);
    return max;
}

// A running maximum as a word of the row's dtype, which for 16 bits is a pair. Takes in a vector.
template <int DTYPE>
DEVICE uint32_t largest_word(uint32_t word, uint4 raw) {
    const uint32_t words[4] = {raw.x, raw.y, raw.z, raw.w};
    UNROLL
    for (uint32_t each : words)
        word = DTYPE == SAMPLER_FLOAT32   ? bits_of(max_keeping_nan(float_of(word), float_of(each)))
               : DTYPE == SAMPLER_FLOAT16 ? max_float16_pairs(word, each)
                                          : max_bfloat16_pairs(word, each);
    return word;
}

template <int DTYPE>
DEVICE float largest_of_word(uint32_t word) {
    const Vector<DTYPE> values = unpack<DTYPE>(uint4{word, word, word, word});
    return DTYPE == SAMPLER_FLOAT32 ? values.at[0] : max_keeping_nan(values.at[0], values.at[1]);
}

template <int DTYPE>
DEVICE float vector_max(uint4 raw) {
    return largest_of_word<DTYPE>(largest_word<DTYPE>(padding_vector<DTYPE>().x, raw));
}

template <int DTYPE>
DEVICE_CALL void store_each(char *data, int64_t step, int dtype, int id, int length,
                            Vector<DTYPE> values) {
    const Strip dense = {data, step, length, (uint8_t)dtype, true, false};
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        if (is_below(id + i, length)) strip_set_float(&dense, id + i, values.at[i]);
}

// Whether one store, or two for float32 results of 16-bit logits, can write the vector from `id`
// on.
template <int DTYPE>
DEVICE bool is_aligned(const Strip *dense, int id) {
    const int size = dense->dtype == SAMPLER_FLOAT32 ? 4 : 2;
    const int alignment = smaller(VECTOR_BYTES, size * Vector<DTYPE>::SIZE);
    return dense->step == size && ((uintptr_t)strip_address(dense, id) & (alignment - 1)) == 0;
}

template <int DTYPE>
DEVICE void store_aligned(char *address, int dtype, Vector<DTYPE> values) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const float *at = values.at;
    if (dtype == SAMPLER_FLOAT32) {
        UNROLL
        for (int i = 0; i < SIZE; i += 4)
            store_16_bytes(
                address + sizeof(float) * i,
                uint4{bits_of(at[i]), bits_of(at[i + 1]), bits_of(at[i + 2]), bits_of(at[i + 3])});
        return;
    }
    uint32_t pairs[SIZE / 2];
    UNROLL
    for (int i = 0; i < SIZE; i += 2)
        pairs[i / 2] = dtype == SAMPLER_FLOAT16 ? hardware_float16_pair(at[i], at[i + 1])
                                                : hardware_bfloat16_pair(at[i], at[i + 1]);
    if constexpr (SIZE == 4)
        store_8_bytes(address, uint2{pairs[0], pairs[1]});
    else
        store_16_bytes(address, uint4{pairs[0], pairs[1], pairs[2], pairs[3]});
}

// Writes the results for ids from `id` on, none of them NaN, as far as the row has those ids.
template <int DTYPE>
DEVICE void store_vector(const Strip *dense, int id, Vector<DTYPE> values) {
    if (id >= 0 && id + Vector<DTYPE>::SIZE <= dense->length && is_aligned<DTYPE>(dense, id))
        store_aligned(strip_address(dense, id), dense->dtype, values);
    else
        store_each<DTYPE>(dense->data, dense->step, dense->dtype, id, dense->length, values);
}

// For rows with no distribution, which are rare.
DEVICE_CALL void fill_dense(Strip dense, float fill, int first_id, int stride) {
    for (int id = first_id; id < dense.length; id += stride)
        if (id >= 0) strip_set_float(&dense, id, fill);
}

#endif

// Writes a row's gradient with one read and one write, and nothing exchanged between blocks. Each
// thread writes only the vectors that it reads, so the gradient may lie over the row.
#ifndef SAMPLER_CUDA_GRADIENT_CUH
#define SAMPLER_CUDA_GRADIENT_CUH

#include "load.cuh"

// Ignored labels make rows of zeros common.
template <int DTYPE>
DEVICE_CALL void fill_slice(float fill) {
    const Slice *slice = &on_chip()->slice;
    const Strip dense = *strip(OUT_DENSE);
    const bool aligned = fill == fill && is_aligned<DTYPE>(&dense, slice->first_id);
    NO_UNROLL
    for (int vector = thread_index(); vector < slice->vectors; vector += THREADS) {
        const int id = vector_id<DTYPE>(slice, vector);
        if (aligned && is_whole(slice, vector))
            store_aligned(strip_address(&dense, id), dense.dtype, splat_vector<DTYPE>(fill));
        else
            store_each<DTYPE>(dense.data, dense.step, dense.dtype, id, dense.length,
                              splat_vector<DTYPE>(fill));
    }
}

// Tokens from `lowest` up are weighty.
template <int DTYPE>
DEVICE Vector<DTYPE> plain_shares(const Gradient *gradient, float lowest, Vector<DTYPE> values) {
    UNROLL
    for (float &value : values.at) {
        const float gap = logit_gap(&gradient->weights, value);
        value = or_zero(value >= lowest,
                        shares_of(gradient, gap, exp2_of_product(gap, gradient->weights.scale)));
    }
    return values;
}

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> through_softcap(Vector<DTYPE> gradients, uint4 raw) {
    const Vector<DTYPE> capped = cap_logits(unpack<DTYPE>(raw));
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        gradients.at[i] *= softcap_slopes(capped.at[i], softcap_of(&on_chip()->task));
    return gradients;
}

// For any vector, of any row and result.
template <int DTYPE>
DEVICE void write_vector_gradient(const Gradient *gradient, int vector) {
    const Slice *slice = &on_chip()->slice;
    const int id = vector_id<DTYPE>(slice, vector);
    const uint4 raw = fetch<DTYPE>(slice, vector);
    Vector<DTYPE> values = logits_of<DTYPE>(raw, vector);
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        values.at[i] = token_gradient(gradient, values.at[i], (id + i) & LAST_ID);
    if (has_softcap(&on_chip()->task)) values = through_softcap(values, raw);
    store_vector(strip(OUT_DENSE), id, values);
}

// Where a trainer's rows spend their time. A chunk is plain unless the scored token lies in it, or
// the cut's ties end there. The gradient need not be aligned as the logits are: a slice of a batch
// with an odd row length is not.
template <int DTYPE>
DEVICE void write_shares(const Gradient *gradient) {
    constexpr int TOKENS = CHUNK * Vector<DTYPE>::SIZE;
    const Slice *slice = &on_chip()->slice;
    NO_UNROLL
    for (int chunk = warp_index() * CHUNK; chunk < slice->vectors; chunk += WARPS * CHUNK) {
        const int first = chunk + lane_index();
        const int first_id = vector_id<DTYPE>(slice, chunk);
        const int ties_left = priority_id(gradient->weighty) - first_id;
        if (on_chip()->edited || gradient->hidden != NOTHING_HIDDEN || !is_whole(slice, chunk) ||
            !is_whole(slice, chunk + CHUNK - 1) || is_below(ties_left, TOKENS) ||
            is_below(gradient->token - first_id, TOKENS)) {
            NO_UNROLL
            for (int vector = first; vector < smaller(first + CHUNK, slice->vectors);
                 vector += WARP_LANES)
                write_vector_gradient<DTYPE>(gradient, vector);
            continue;
        }
        const float at_cut = priority_value(gradient->weighty);
        const float lowest = ties_left < 0 ? next_above(at_cut) : at_cut;
        uint4 raw[CHUNK_ROUNDS];
        UNROLL
        for (int round = 0; round < CHUNK_ROUNDS; round++)
            raw[round] = load_16_bytes(whole_address(slice, first + round * WARP_LANES));
        UNROLL
        for (int round = 0; round < CHUNK_ROUNDS; round++)
            store_vector(strip(OUT_DENSE), vector_id<DTYPE>(slice, first + round * WARP_LANES),
                         plain_shares(gradient, lowest, unpack<DTYPE>(raw[round])));
    }
}

DEVICE void write_patch_gradients(const Gradient *gradient) {
    const OnChip *chip = on_chip();
    NO_UNROLL
    for (uint32_t entry = thread_index(); entry < chip->patch_count; entry += THREADS) {
        const int id = chip->slice.first_id + (int)chip->patches.positions[entry];
        const float edited = token_gradient(gradient, float_of(chip->patches.logits[entry]), id);
        if (mask_allows(strip(ARG_ALLOWED), id))
            strip_set_float(strip(OUT_DENSE), id, edited * float_of(chip->patches.history[entry]));
    }
}

template <int DTYPE>
DEVICE_CALL void write_gradient(Gradient gradient) {
    if (gradient.is_fill || is_all_patches())
        fill_slice<DTYPE>(gradient.is_fill ? gradient.fill : 0.0F);
    else
        write_shares<DTYPE>(&gradient);
    if (on_chip()->patch_count == 0) return;
    block_sync(); // the slice is written before any patch is written over it
    if (!gradient.is_fill) write_patch_gradients(&gradient);
}

INLINE void backend_write_gradient(Row *row, const Gradient *gradient) {
    FOR_DTYPE(row, write_gradient, *gradient);
}

#endif

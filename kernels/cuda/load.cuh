// The one loader: a slice's vectors as floats, after the row's edits.
#ifndef SAMPLER_CUDA_LOAD_CUH
#define SAMPLER_CUDA_LOAD_CUH

#include "lean_row.cuh"
#include "patches.cuh"

// A vector of `source` for ids from `id` on, with 0 outside the row.
template <int DTYPE>
DEVICE Vector<DTYPE> fetch_beside(OperandId source, int id) {
    const Strip beside = *strip(source);
    Vector<DTYPE> values;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {
        const char *address = strip_address(&beside, id + i);
        if (!is_below(id + i, beside.length))
            values.at[i] = 0.0F;
        else
            values.at[i] = beside.dtype == SAMPLER_FLOAT32 ? read_float(address, SAMPLER_FLOAT32)
                                                           : fetch_float(address, beside.dtype);
    }
    return values;
}

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> add_dense_bias(Vector<DTYPE> logits, int vector) {
    const Vector<DTYPE> bias =
        fetch_beside<DTYPE>(ARG_BIAS, vector_id<DTYPE>(&on_chip()->slice, vector));
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) logits.at[i] += bias.at[i];
    return logits;
}

DEVICE_CALL uint32_t fetch_each_boolean(int id, int count) {
    uint32_t bits = 0;
    NO_UNROLL
    for (int i = 0; i < count; i++) bits |= (uint32_t)mask_allows(strip(ARG_ALLOWED), id + i) << i;
    return bits;
}

// Booleans come four to a load, from the aligned words that hold them.
template <int DTYPE>
DEVICE uint32_t fetch_booleans(const Strip *mask, int id) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const int skew = (int)((uintptr_t)(mask->data + id) % 4);
    if (mask->step != 1 || id < skew || id - skew + SIZE + 4 > mask->length)
        return fetch_each_boolean(id, SIZE);
    const uint32_t *words = (const uint32_t *)(mask->data + id - skew);
    uint32_t bits = 0;
    UNROLL
    for (int i = 0; i <= SIZE / 4; i++) bits |= bits_of_four_booleans(words[i]) << 4 * i;
    return bits >> skew;
}

// The mask's bits for a vector's tokens, from the lowest bit up.
template <int DTYPE>
DEVICE uint32_t fetch_allowed(int vector) {
    const Strip *mask = strip(ARG_ALLOWED);
    if (!mask->given) return UINT32_MAX;
    const int id = vector_id<DTYPE>(&on_chip()->slice, vector);
    if (mask->dtype == SAMPLER_BOOL) return fetch_booleans<DTYPE>(mask, id);
    const bool straddles = (id & 31) + Vector<DTYPE>::SIZE > 32;
    const uint64_t next = straddles ? allowed_word(mask, (id >> 5) + 1) : 0;
    return (uint32_t)((next << 32 | allowed_word(mask, id >> 5)) >> (id & 31));
}

// A cut in the form that is quickest to test.
typedef struct {
    float lowest; // kept logit, up to `last_id`
    float lowest_after;
    int last_id;
} Threshold;

DEVICE Threshold threshold_of(Priority cut) {
    return Threshold{priority_value(cut), next_above(priority_value(cut)), priority_id(cut)};
}

// Ids before the row's start count as past its end, so that padding is never kept.
DEVICE bool keeps(const Threshold *threshold, float logit, int id) {
    return logit >= ((uint32_t)id <= (uint32_t)threshold->last_id ? threshold->lowest
                                                                  : threshold->lowest_after);
}

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> cap_logits(Vector<DTYPE> logits) {
    UNROLL
    for (float &logit : logits.at) logit = cap_logit(logit);
    return logits;
}

// A hidden token of a row of weights gets 0, as the first pass refuses a negative one.
template <int DTYPE>
DEVICE_CALL Vector<DTYPE> hide_logits(Vector<DTYPE> logits, int vector) {
    const Threshold hidden = threshold_of(on_chip()->patches.hidden);
    const int id = vector_id<DTYPE>(&on_chip()->slice, vector);
    const float nothing = on_chip()->from_logits ? -INFINITY : 0.0F;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        if (keeps(&hidden, logits.at[i], id + i)) logits.at[i] = nothing;
    return logits;
}

template <int DTYPE>
DEVICE Vector<DTYPE> apply_edits(Vector<DTYPE> logits, int vector, uint32_t allowed) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    if (has_softcap(&on_chip()->task)) logits = cap_logits(logits);
    if (has_dense_bias(&on_chip()->task)) logits = add_dense_bias(logits, vector);
    const Patches *patches = &on_chip()->patches;
    const int position = vector * SIZE;
    const int word = patches->touched ? stored_word(patches, position >> 5) : NO_ENTRY;
    const uint32_t touched = word == NO_ENTRY ? 0 : patches->touched[word] >> (position & 31);
    if (is_all_patches()) allowed &= touched;
    if (touched & ((1U << SIZE) - 1)) {
        const uint32_t *patched =
            patches->logits +
            place_of_bit(patches->touched, patches->first_entries, word, position);
        UNROLL
        for (int i = 0; i < SIZE; i++)
            if (touched >> i & 1) logits.at[i] = float_of(*patched++);
    }
    UNROLL
    for (int i = 0; i < SIZE; i++) logits.at[i] = choose(allowed >> i & 1, logits.at[i], -INFINITY);
    return patches->hidden ? hide_logits(logits, vector) : logits;
}

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> edit(Vector<DTYPE> logits, int vector) {
    return apply_edits(logits, vector, fetch_allowed<DTYPE>(vector));
}

template <int DTYPE>
DEVICE Vector<DTYPE> logits_of(uint4 raw, int vector) {
    const Vector<DTYPE> logits = unpack<DTYPE>(raw);
    return on_chip()->edited ? edit<DTYPE>(logits, vector) : logits;
}

// A Range in the same form.
typedef struct {
    Threshold lowest;
    Threshold too_high;
} Window;

DEVICE Window window_of(Range range) {
    return Window{threshold_of(range.lowest), threshold_of(range.highest + 1)};
}

DEVICE bool in_window(const Window *window, float logit, int id) {
    return keeps(&window->lowest, logit, id) && !keeps(&window->too_high, logit, id);
}

// Vectors whose tiles hold nothing from `lowest` up are cold, and need not be loaded.
DEVICE bool is_hot(int vector, float lowest) {
    ASSERT(owns_scratch(TILE_MAXIMA));
    return vector < on_chip()->slice.vectors &&
           on_chip()->tile_maxima[vector & (TILES - 1)] >= lowest;
}

template <int DTYPE>
DEVICE bool holds_token(int id) {
    const Slice *slice = &on_chip()->slice;
    return id < slice->length &&
           is_below(id - slice->first_id, slice->vectors * Vector<DTYPE>::SIZE);
}

// For a token that the slice holds.
template <int DTYPE>
DEVICE_CALL float own_logit(int id) {
    const Slice *slice = &on_chip()->slice;
    const uint32_t position = id - slice->first_id;
    const int vector = (int)(position / Vector<DTYPE>::SIZE);
    const uint4 raw = is_all_patches() ? padding_vector<DTYPE>() : fetch<DTYPE>(slice, vector);
    return element_of(logits_of<DTYPE>(raw, vector), (int)(position % Vector<DTYPE>::SIZE));
}

// The bits of the token's logit and draft probability in the one thread that holds it, and 0 in all
// others.
template <int DTYPE>
DEVICE_CALL uint64_t own_token_bits(int id) {
    if (thread_index() != 0 || !holds_token<DTYPE>(id)) return 0;
    const float draft_prob =
        weighs_draft(&on_chip()->task) ? fetch_from(ARG_DRAFT_PROBS, id) : 0.0F;
    return (uint64_t)bits_of(draft_prob) << 32 | bits_of(own_logit<DTYPE>(id));
}

INLINE TokenValues backend_token(Row *row, int id) {
    if (row->lean) return TokenValues{FOR_DTYPE(row, lean_logit, row->lean, id), 0.0F};
    const uint64_t bits = cluster_total(FOR_DTYPE(row, own_token_bits, id));
    return TokenValues{float_of((uint32_t)bits), float_of((uint32_t)(bits >> 32))};
}

#endif

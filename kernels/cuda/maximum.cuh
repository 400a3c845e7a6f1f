// The first pass: the maximum of each tile, of each group of tiles, and of the row.
#ifndef SAMPLER_CUDA_MAXIMUM_CUH
#define SAMPLER_CUDA_MAXIMUM_CUH

#include "fingerprint.cuh"
#include "groups.cuh"
#include "rough.cuh"
#include "shortlist.cuh"

// The loop that most calls spend most of their time in: eight loads in flight, and no calls.
// Starts this thread's tile maxima, and returns the smallest element where those are weights.
template <int DTYPE>
DEVICE float scan_whole_vectors(const Slice *slice, int end, Rough *rough) {
    const Slice own = *slice; // in registers
    slice = &own;
    float maxima[TILES_PER_THREAD];
    float min = 0.0F;
    UNROLL
    for (int tile = 0; tile < TILES_PER_THREAD; tile++) maxima[tile] = -INFINITY;
    NO_UNROLL
    for (int first = thread_index(); first < end; first += TILES) {
        uint4 raw[TILES_PER_THREAD];
        UNROLL
        for (int tile = 0; tile < TILES_PER_THREAD; tile++) {
            raw[tile] = padding_vector<DTYPE>();
            if (is_whole(slice, first + tile * THREADS))
                raw[tile] = load_16_bytes(whole_address(slice, first) +
                                          (ptrdiff_t)tile * THREADS * VECTOR_BYTES);
        }
        UNROLL
        for (int tile = 0; tile < TILES_PER_THREAD; tile++)
            maxima[tile] = max_keeping_nan(maxima[tile], vector_max<DTYPE>(raw[tile]));
        if (rough->scale > 0.0F) {
            float max = maxima[0];
            UNROLL
            for (float each : maxima) max = fmaxf(max, each);
            raise_anchor(rough, max * rough->scale);
            float sum = 0.0F;
            UNROLL
            for (int tile = 0; tile < TILES_PER_THREAD; tile++)
                if (first + tile * THREADS < end)
                    sum += rough_weight(rough, unpack<DTYPE>(raw[tile]));
            add_rough(rough, sum);
        }
        if (on_chip()->from_logits) continue;
        UNROLL
        for (int tile = 0; tile < TILES_PER_THREAD; tile++) {
            if (!is_whole(slice, first + tile * THREADS)) continue;
            UNROLL
            for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
                min = fminf(min, unpack<DTYPE>(raw[tile]).at[i]);
        }
    }
    UNROLL
    for (int tile = 0; tile < TILES_PER_THREAD; tile++)
        on_chip()->tile_maxima[tile * THREADS + thread_index()] = maxima[tile];
    return min;
}

template <int DTYPE>
DEVICE void scan_vector(int vector, Vector<DTYPE> logits, Rough *rough) {
    const float max = largest_of(logits);
    float *tile = &on_chip()->tile_maxima[vector & (TILES - 1)];
    *tile = max_keeping_nan(*tile, max);
    if (rough->scale == 0.0F) return;
    raise_anchor(rough, max * rough->scale);
    add_rough(rough, rough_weight(rough, logits));
}

// As many vectors as registers allow are in flight, with their masks, before any is edited.
template <int DTYPE>
DEVICE_CALL Rough scan_edited_whole_vectors(Rough rough) {
    constexpr int AT_ONCE = 4;
    const Slice *slice = &on_chip()->slice;
    for (int first = thread_index(); first < slice->vectors; first += AT_ONCE * THREADS) {
        uint4 raw[AT_ONCE] = {};
        uint32_t allowed[AT_ONCE] = {};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int vector = first + i * THREADS;
            prefetch_vector(slice, vector + TILES);
            if (is_whole(slice, vector)) raw[i] = load_16_bytes(whole_address(slice, vector));
            allowed[i] = fetch_allowed<DTYPE>(vector);
        }
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int vector = first + i * THREADS;
            if (is_whole(slice, vector))
                scan_vector(vector, apply_edits(unpack<DTYPE>(raw[i]), vector, allowed[i]), &rough);
        }
    }
    return rough;
}

// This thread's first vector, from one of its own on, that is not whole.
DEVICE int skip_whole(const Slice *slice, int vector) {
    const int end = slice->first_whole + slice->wholes;
    return is_whole(slice, vector) ? end + ((vector - end) & (THREADS - 1)) : vector;
}

// Fills this thread's tile maxima, and returns the smallest element where those are weights.
template <int DTYPE>
DEVICE_CALL float scan_slice(float rough_scale) {
    const Slice &slice = on_chip()->slice;
    Rough rough = start_rough(rough_scale);
    float min = scan_whole_vectors<DTYPE>(&slice, on_chip()->edited ? 0 : slice.vectors, &rough);
    if (on_chip()->edited) rough = scan_edited_whole_vectors<DTYPE>(rough);
    NO_UNROLL
    for (int vector = skip_whole(&slice, thread_index()); vector < slice.vectors;
         vector = skip_whole(&slice, vector + THREADS)) {
        const Vector<DTYPE> logits = logits_of<DTYPE>(fetch<DTYPE>(&slice, vector), vector);
        scan_vector(vector, logits, &rough);
        UNROLL
        for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
            if (is_below(vector_id<DTYPE>(&slice, vector) + i, slice.length))
                min = fminf(min, logits.at[i]);
    }
    if (rough_scale == 0.0F) return min;
    const RoughShare share = share_of_warp(rough);
    if (lane_index() == 0) on_chip()->rough_shares[warp_index()] = share;
    return min;
}

template <int DTYPE>
DEVICE GroupKeys find_group_keys(float rough_scale, bool saw_bad_id) {
    OnChip *chip = on_chip();
    float min = 0.0F;
    ASSERT(!is_all_patches() || owns_scratch(TILE_KEYS));
    take_scratch(TILE_MAXIMA);
    if (is_all_patches()) {
        NO_UNROLL
        for (int tile = thread_index(); tile < TILES; tile += THREADS)
            chip->tile_maxima[tile] = value_of_key(chip->tile_keys[tile]);
    } else if (!chip->is_gathered) {
        min = scan_slice<DTYPE>(rough_scale);
    }
    GroupKeys keys;
    const float *tiles = &chip->tile_maxima[thread_index()];
    UNROLL
    for (int group = 0; group < GROUPS_PER_THREAD; group++)
        keys.at[group] = key_keeping_nan(
            max_keeping_nan(tiles[group * THREADS], tiles[(group + GROUPS_PER_THREAD) * THREADS]));
    if (min < 0.0F && !chip->from_logits) keys.at[0] = KEY_OF_NAN;
    if (saw_bad_id) keys.at[0] = KEY_OF_BAD_ID;
    return keys;
}

template <int DTYPE>
DEVICE_CALL float find_max(float rough_scale, bool needs_spaced_logits, bool saw_bad_id) {
    OnChip *chip = on_chip();
    GroupKeys keys = find_group_keys<DTYPE>(rough_scale, saw_bad_id);
    const bool takes_fingerprint = needs_spaced_logits && warp_index() == WARPS - 1;
    if (takes_fingerprint) publish_spaced_logits<DTYPE>();
    if (cluster_blocks() > 1) keys = merge_groups(keys);
    uint32_t max_key = 0;
    UNROLL
    for (uint32_t key : keys.at) max_key = larger_key(max_key, key);
    max_key = largest_key_of_block(max_key);
    const float max = value_of_key(max_key);

    UNROLL
    for (uint32_t key : keys.at) count_group(key, max_key, chip->from_logits);
    if (rough_scale > 0.0F && warp_index() == 0) {
        const uint64_t total = merge_rough_shares(rough_scale, max);
        if (lane_index() == 0) chip->rough_total = total;
    }
    if (takes_fingerprint) merge_spaced_logits();
    block_sync(); // the counts, the total and the spaced logits are complete
    if (thread_index() == 0) chip->is_gathered = false; // a second first pass would be its own
    if (is_all_patches() && fabsf(max) <= FLT_MAX) try_to_list<DTYPE>(KEEP_ALL, max);
    return max;
}

INLINE float backend_max(Row *row) {
    return row->max =
               FOR_DTYPE(row, find_max, row->rough_scale, row->takes_fingerprint, row->saw_bad_id);
}

DEVICE_CALL RoundingErrors find_rounding_errors(RoundingTest test) {
    const Strip *logits = strip(ARG_LOGITS);
    RoundingErrors errors = {0, 0};
    NO_UNROLL
    for (int id = on_chip()->block_in_cluster * THREADS + thread_index(); id < logits->length;
         id += cluster_blocks() * THREADS)
        note_rounding(&errors, &test, strip_address(logits, id), logits->dtype);
    errors.up = (uint32_t)cluster_max(errors.up);
    errors.down = (uint32_t)cluster_max(errors.down);
    return errors;
}

// Wider dtypes all take the float32 kernel.
INLINE RoundingErrors backend_rounding(Row *row, const RoundingTest *test) {
    return row->dtype == SAMPLER_FLOAT32 ? find_rounding_errors(*test) : RoundingErrors{0, 0};
}

DEVICE_CALL bool own_draft_is_sound() {
    const Strip *draft = strip(ARG_DRAFT_PROBS);
    const Slice slice = slice_of<SAMPLER_FLOAT32>(
        draft, on_chip()->block_in_cluster,
        slice_vectors(draft->length, SAMPLER_FLOAT32, on_chip()->cluster_shift));
    bool sound = true;
    for (int vector = thread_index(); vector < TILES; vector += THREADS)
        prefetch_vector(&slice, vector);
    for (int vector = thread_index(); vector < slice.vectors; vector += THREADS) {
        prefetch_vector(&slice, vector + TILES);
        const Vector<SAMPLER_FLOAT32> q =
            unpack<SAMPLER_FLOAT32>(fetch<SAMPLER_FLOAT32>(&slice, vector));
        UNROLL
        for (int i = 0; i < Vector<SAMPLER_FLOAT32>::SIZE; i++)
            sound &= (q.at[i] >= 0.0F && q.at[i] <= FLT_MAX) ||
                     !is_below(vector_id<SAMPLER_FLOAT32>(&slice, vector) + i, slice.length);
    }
    return sound;
}

INLINE bool backend_draft_is_sound(Row *) { return cluster_total(!own_draft_is_sound()) == 0; }

#endif

// The first pass: the maximum of each tile, of each group of tiles, and of the row.
#ifndef SAMPLER_CUDA_MAXIMUM_CUH
#define SAMPLER_CUDA_MAXIMUM_CUH

#include "load.cuh"

#define KEY_OF_NAN 0xFFFFFFFFU

DEVICE uint32_t key_keeping_nan(float value) { return value == value ? key_of(value) : KEY_OF_NAN; }

template <int DTYPE>
DEVICE float largest_of(Vector<DTYPE> values) {
    float max = values.at[0];
    UNROLL
    for (int i = 1; i < Vector<DTYPE>::SIZE; i++) max = max_keeping_nan(max, values.at[i]);
    return max;
}

template <int DTYPE>
DEVICE float vector_max(uint4 raw) {
#ifdef HAS_PAIR_MAX
    if (DTYPE != DTYPE_FLOAT32) {
        const auto max_pairs = DTYPE == DTYPE_FLOAT16 ? max_float16_pairs : max_bfloat16_pairs;
        raw.x = max_pairs(max_pairs(raw.x, raw.y), max_pairs(raw.z, raw.w));
        return max_keeping_nan(unpack<DTYPE>(raw).at[0], unpack<DTYPE>(raw).at[1]);
    }
#endif
    return largest_of(unpack<DTYPE>(raw));
}

// The loop that most calls spend most of their time in: eight loads in flight, and no calls.
// Starts this thread's tile maxima, and returns the smallest element where those are weights.
template <int DTYPE>
DEVICE float scan_whole_vectors(const Slice *slice, int end) {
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
DEVICE void raise_tile(int vector, Vector<DTYPE> logits) {
    float *tile = &on_chip()->tile_maxima[vector & (TILES - 1)];
    *tile = max_keeping_nan(*tile, largest_of(logits));
}

// As many vectors as registers allow are in flight, with their masks, before any is edited.
template <int DTYPE>
DEVICE_CALL void scan_edited_whole_vectors() {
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
                raise_tile(vector, apply_edits(unpack<DTYPE>(raw[i]), vector, allowed[i]));
        }
    }
}

// For a vector that is not whole. Returns its smallest element.
template <int DTYPE>
DEVICE_CALL float scan_vector(int vector) {
    const Slice *slice = &on_chip()->slice;
    const Vector<DTYPE> logits = logits_of<DTYPE>(fetch<DTYPE>(slice, vector), vector);
    raise_tile(vector, logits);
    float min = 0.0F;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++) {

        if (is_below(vector_id<DTYPE>(slice, vector) + i, slice->length))
            min = fminf(min, logits.at[i]);
    }
    return min;
}

// Fills this thread's tile maxima and group keys.
template <int DTYPE>
DEVICE void scan_slice() {
    const Slice slice = on_chip()->slice;
    float min = scan_whole_vectors<DTYPE>(&slice, on_chip()->edited ? 0 : slice.vectors);
    if (on_chip()->edited) scan_edited_whole_vectors<DTYPE>();

    const int last = slice.vectors - 1;
    if (slice.wholes == 0) {
        NO_UNROLL
        for (int vector = thread_index(); vector <= last; vector += THREADS)
            min = fminf(min, scan_vector<DTYPE>(vector));
    } else {
        if (thread_index() == 0 && !is_whole(&slice, 0)) min = fminf(min, scan_vector<DTYPE>(0));
        if (thread_index() == (last & (THREADS - 1)) && !is_whole(&slice, last))
            min = fminf(min, scan_vector<DTYPE>(last));
    }

    UNROLL
    for (int group = 0; group < GROUPS_PER_THREAD; group++) {
        float max = min < 0.0F && !on_chip()->from_logits ? CANONICAL_NAN : -INFINITY;
        UNROLL
        for (int tile = group; tile < TILES_PER_THREAD; tile += GROUPS_PER_THREAD)
            max = max_keeping_nan(max, on_chip()->tile_maxima[tile * THREADS + thread_index()]);
        on_chip()->group_keys[group * THREADS + thread_index()] = key_keeping_nan(max);
    }
}

DEVICE uint32_t larger_key(uint32_t a, uint32_t b) { return a > b ? a : b; }

// Merges the cluster's groups, the same way in every block. Each block is spread over at least a
// quarter of the merged groups, as one block may hold all the likely tokens. Reading from peers,
// where later steps write to them, lets one barrier also prove that they have started.
DEVICE void merge_groups() {
    OnChip *chip = on_chip();
    const int fold_shift = smaller(chip->cluster_shift, 2);
    const int folded = GROUPS >> fold_shift;
    block_sync(); // all keys are written before they are folded
    if (thread_index() < folded) {
        uint32_t key = 0;
        UNROLL
        for (int fold = 0; fold < 4; fold++)
            key =
                larger_key(key, chip->group_keys[(thread_index() + fold * folded) & (GROUPS - 1)]);
        chip->folded_keys[thread_index()] = key;
    }
    cluster_sync(); // every peer has started, and has folded its keys
    uint32_t keys[GROUPS_PER_THREAD] = {};
    UNROLL
    for (int i = 0; i < GROUPS_PER_THREAD * LARGEST_CLUSTER / 4; i++) {
        const int group = i % GROUPS_PER_THREAD * THREADS + thread_index();
        const int rank = (group << fold_shift) / GROUPS + i / GROUPS_PER_THREAD * 4;
        if (rank < cluster_blocks())
            keys[i % GROUPS_PER_THREAD] =
                larger_key(keys[i % GROUPS_PER_THREAD],
                           *cluster_peer(&chip->folded_keys[group & (folded - 1)], rank));
    }
    UNROLL
    for (int i = 0; i < GROUPS_PER_THREAD; i++)
        chip->group_keys[i * THREADS + thread_index()] = keys[i];
}

SHARED float row_max(Row *row) {
    FOR_DTYPE(row, scan_slice, );
    row->peers_may_read = cluster_blocks() > 1;
    if (row->peers_may_read) merge_groups();
    block_sync(); // all groups and tiles are written before any is read
    const WarpKeys keys = load_group_keys();
    uint32_t key = 0;
    UNROLL
    for (uint32_t each : keys.at) key = larger_key(key, each);
    return row->max = value_of_key(warp_max(key));
}

DEVICE_CALL bool own_draft_is_sound() {
    const Strip *draft = strip(ARG_DRAFT_PROBS);
    const Slice slice = slice_of<DTYPE_FLOAT32>(
        draft, on_chip()->rank,
        slice_vectors(draft->length, DTYPE_FLOAT32, on_chip()->cluster_shift));
    bool sound = true;
    for (int vector = thread_index(); vector < TILES; vector += THREADS)
        prefetch_vector(&slice, vector);
    for (int vector = thread_index(); vector < slice.vectors; vector += THREADS) {
        prefetch_vector(&slice, vector + TILES);
        const Vector<DTYPE_FLOAT32> q = unpack<DTYPE_FLOAT32>(fetch<DTYPE_FLOAT32>(&slice, vector));
        UNROLL
        for (int i = 0; i < Vector<DTYPE_FLOAT32>::SIZE; i++)
            sound &= (q.at[i] >= 0.0F && q.at[i] <= FLT_MAX) ||
                     !is_below(vector_id<DTYPE_FLOAT32>(&slice, vector) + i, slice.length);
    }
    return sound;
}

SHARED bool row_draft_is_sound(Row *row) {
    row->peers_may_read = false;
    return cluster_total(!own_draft_is_sound()) == 0;
}

#endif

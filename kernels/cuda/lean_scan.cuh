// The lean path's first pass. A row's blocks divide its tiles, and hand their maxima to one of
// them. Loads go out first, and all else that can be done early is done while they are in flight.
#ifndef SAMPLER_CUDA_LEAN_SCAN_CUH
#define SAMPLER_CUDA_LEAN_SCAN_CUH

#include "meeting.cuh"
#include "rough.cuh"

// With two runs, a tile of 128,256 float32 logits takes one trip to memory. 16-bit ones need one
// run.
// There two runs would spill.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 && __CUDA_ARCH__ >= 900
enum { RUN = 8, LEAN_LOADS = RUN };
#else
enum { RUN = 8, LEAN_LOADS = 2 * RUN };
#endif

// Some layers of one tile. Only whole vectors are loaded.
typedef struct {
    uint4 raw[LEAN_LOADS];
    int left; // the vectors from its first to the last whole one of the row
} Batch;

DEVICE int wholes_end(const Slice *slice) { return slice->first_whole + slice->wholes; }

template <typename Action>
DEVICE void for_loads(int left, Action action) {
    UNROLL
    for (int first = 0; first < LEAN_LOADS; first += RUN) {
        if (first > 0 && left <= first * TILES) return;
        UNROLL
        for (int i = first; i < first + RUN; i++)
            if (left > i * TILES) action(i);
    }
}

DEVICE void load_batch(Batch *batch, const Slice *slice, int vector, int end) {
    const char *address = whole_address(slice, vector);
    for_loads(batch->left = end - vector, [&](int i) {
        batch->raw[i] = load_16_bytes(address + (ptrdiff_t)i * TILES * VECTOR_BYTES);
    });
}

DEVICE int first_whole_of(const Slice *slice, int tile) {
    return tile < slice->first_whole ? tile + TILES : tile;
}

template <int DTYPE>
DEVICE float largest_of_batch(const Batch *batch) {
    uint32_t largest = padding_vector<DTYPE>().x;
    for_loads(batch->left, [&](int i) { largest = largest_word<DTYPE>(largest, batch->raw[i]); });
    return largest_of_word<DTYPE>(largest);
}

template <int DTYPE>
DEVICE void weigh_batch(const Batch *batch, float max, Rough *rough) {
    raise_anchor(rough, max * rough->scale);
    float sum = 0.0F;
    UNROLL
    for (int i = 0; i < LEAN_LOADS; i++) {
        if (batch->left - 1 < i * TILES) break;
        sum += rough_weight(rough, unpack<DTYPE>(batch->raw[i]));
    }
    add_rough(rough, sum);
}

typedef struct {
    float max;
    Rough rough;
} TileScan;

// A row's first and last vector may reach past it.
template <int DTYPE>
DEVICE_CALL TileScan scan_ends(Slice slice, int tile, TileScan scan) {
    NO_UNROLL
    for (int vector = 0; vector < slice.vectors; vector += larger(1, slice.vectors - 1)) {
        if ((vector & (TILES - 1)) != tile || is_whole(&slice, vector)) continue;
        const Vector<DTYPE> logits = unpack<DTYPE>(fetch_partial<DTYPE>(&slice, vector));
        scan.max = max_keeping_nan(scan.max, largest_of(logits));
        raise_anchor(&scan.rough, scan.max * scan.rough.scale);
        if (scan.rough.scale > 0.0F) add_rough(&scan.rough, rough_weight(&scan.rough, logits));
    }
    return scan;
}

DEVICE bool is_in_cluster(const Launch *launch) {
    return has_clusters() && launch->split_shift > 0;
}
DEVICE bool is_meeting(const Launch *launch) { return !has_clusters() && launch->split_shift > 0; }

DEVICE int lean_share_count(const Launch *launch) {
    return launch->lean.may_weigh ? block_threads() / WARP_LANES << launch->split_shift : 0;
}

DEVICE void hand_over_tile(const Launch *launch, int tile, float max) {
    OnChip *chip = on_chip();
    if (is_in_cluster(launch))
        send(&chip->tile_maxima[tile], max, &chip->mailbox);
    else if (is_meeting(launch))
        own_meeting(launch)->tile_keys[tile] = key_keeping_nan(max);
    else
        chip->tile_maxima[tile] = max;
}

DEVICE void hand_over_share(const Launch *launch, int part, RoughShare share) {
    const int place = part * block_threads() / WARP_LANES + warp_index();
    RoughShare *own = &on_chip()->gathered_shares[place];
    if (lane_index() > 0) return;
    if (is_in_cluster(launch)) {
        send(&own->anchor, share.anchor, &on_chip()->mailbox);
        send(&own->sum, share.sum, &on_chip()->mailbox);
    } else {
        *(is_meeting(launch) ? &own_meeting(launch)->rough_shares[place] : own) = share;
    }
}

// Goes through this thread's tiles up to `end`, from the one whose first batch is in flight.
template <int DTYPE, bool MAY_WEIGH>
DEVICE Rough scan_tiles(const Launch *launch, const Slice *slice, int tile, int end, Batch *batch,
                        float rough_scale) {
    TileScan scan = {-INFINITY, start_rough(rough_scale)};
    NO_UNROLL
    while (tile < end) {
        scan.max = max_keeping_nan(scan.max, largest_of_batch<DTYPE>(batch));
        if (MAY_WEIGH && rough_scale > 0.0F) weigh_batch<DTYPE>(batch, scan.max, &scan.rough);
        int next = wholes_end(slice) - batch->left + LEAN_LOADS * TILES;
        if (batch->left <= LEAN_LOADS * TILES) {
            if (slice->wholes != slice->vectors) scan = scan_ends<DTYPE>(*slice, tile, scan);
            hand_over_tile(launch, tile, scan.max);
            scan.max = -INFINITY;
            next = tile += block_threads();
            if (tile >= end) break;
        }
        load_batch(batch, slice, next, wholes_end(slice));
    }
    return scan.rough;
}

// Returns whether this thread is one of the THREADS that go on with the row.
DEVICE bool goes_on(const Launch *launch, int part) {
    if (is_meeting(launch) ? !is_last_block(launch) : part > 0) return false;
    // A wide block's tiles, and settings from arrays, are written before any is read.
    if (launch->split_shift == 0 || (has_clusters() && launch->lean.has_arrays)) block_sync();
    if (thread_index() < THREADS) return true;
    leave_block();
    return false;
}

DEVICE void receive_tiles(const Launch *launch) {
    if (is_in_cluster(launch)) await_mail(&on_chip()->mailbox);
    if (is_meeting(launch)) collect_meeting(own_meeting(launch), lean_share_count(launch));
}

#endif

// Groups of tiles. The largest logits of n groups are n different tokens, so a count of the groups
// by their depth below the row's maximum tells how far down a search must look.
#ifndef SAMPLER_CUDA_GROUPS_CUH
#define SAMPLER_CUDA_GROUPS_CUH

#include "collectives.cuh"

// The keys of the largest logits of one thread's groups.
typedef struct {
    uint32_t at[GROUPS_PER_THREAD];
} GroupKeys;

// Merges the cluster's groups, the same way in every block. Each block is spread over at least a
// quarter of the merged groups, as one block may hold all the likely tokens. Blocks read their
// peers' keys rather than send their own: a write would need an earlier barrier, to know that the
// peer has started.
DEVICE GroupKeys merge_groups(GroupKeys own) {
    static_assert(GROUPS_PER_THREAD == 4, "a vector of keys to each thread");
    OnChip *chip = on_chip();
    const int blocks = cluster_blocks();
    const uint32_t even = larger_key(own.at[0], own.at[2]);
    const uint32_t odd = larger_key(own.at[1], own.at[3]);
    chip->published_keys[thread_index()] = blocks == 2 ? even : larger_key(even, odd);
    chip->published_keys[THREADS + thread_index()] = odd;
    CLUSTER_PUBLISH(); // every peer has started, and has written its keys

    // A pair of blocks fills the four quarters of the groups with both halves of its keys.
    const int quarter = (int)((uint32_t)thread_index() / (THREADS / 4));
    const int first = (thread_index() * 4 & (THREADS - 1)) + (quarter >= blocks ? THREADS : 0);
    GroupKeys merged = {};
    UNROLL
    for (int round = 0; round < LARGEST_CLUSTER; round += 4) {
        const uint4 keys = *(const uint4 *)&published_chip((round + quarter) & (blocks - 1))
                                ->published_keys[first];
        merged = GroupKeys{{larger_key(merged.at[0], keys.x), larger_key(merged.at[1], keys.y),
                            larger_key(merged.at[2], keys.z), larger_key(merged.at[3], keys.w)}};
    }
    return merged;
}

// A depth is a logarithmic measure of the distance below the maximum: the exponent and first 5
// fraction bits of that distance plus a quarter. So the 256 depths cover 8 doublings, from a
// quarter to 64. For given weights the distance is between keys, which grow by 2^23 as a weight
// doubles.
#define DEPTH_OFFSET 0.25F
enum { DEPTH_SHIFT = 23 - 5 };

// A barrier must follow.
DEVICE void count_group(uint32_t key, uint32_t max_key, bool from_logits) {
    const float distance = choose(from_logits, value_of_key(max_key) - value_of_key(key),
                                  (float)(max_key - key) * 0x1p-23F);
    const uint32_t depth =
        (bits_of(distance + DEPTH_OFFSET) - bits_of(DEPTH_OFFSET)) >> DEPTH_SHIFT;
    if (depth < DEPTHS) atomic_add(&on_chip()->groups_by_depth[depth], 1);
}

// The largest of the threads' keys.
DEVICE uint32_t largest_key_of_block(uint32_t key) {
    key = warp_max(key);
    if (lane_index() == 0) on_chip()->warp_keys[warp_index()] = key;
    block_sync(); // the warps' keys, and all else of the first pass, are written before any is read
    UNROLL
    for (uint32_t each : on_chip()->warp_keys) key = larger_key(key, each);
    return key;
}

// A cut that keeps at least `count` tokens, and seldom many more. KEEP_ALL if too few lie near the
// maximum. Each warp works on its own, with no barrier.
DEVICE Priority cut_at_depth_of(uint32_t count, float max, bool from_logits) {
    constexpr int DEPTHS_PER_LANE = DEPTHS / WARP_LANES;
    const uint32_t *groups = &on_chip()->groups_by_depth[lane_index() * DEPTHS_PER_LANE];
    uint32_t running[DEPTHS_PER_LANE];
    uint32_t own = 0;
    UNROLL
    for (int i = 0; i < DEPTHS_PER_LANE; i++) running[i] = own += groups[i];
    const uint32_t before = warp_running_total(own) - own;
    uint32_t too_shallow = 0;
    UNROLL
    for (uint32_t each : running) too_shallow += before + each < count;
    const uint32_t depth = warp_sum(too_shallow);
    if (depth == DEPTHS) return KEEP_ALL;
    const float distance =
        float_of(bits_of(DEPTH_OFFSET) + ((depth + 1) << DEPTH_SHIFT)) - DEPTH_OFFSET;
    if (from_logits) return cut_at_value(max - distance);
    return (Priority)(key_of(max) - (uint32_t)(distance * 0x1p23F)) << ID_BITS;
}

DEVICE_CALL Priority cut_keeping_at_least(uint32_t count, float max) {
    return cut_at_depth_of(count, max, on_chip()->from_logits);
}

// Makes each tile of the cluster a group of its own. That costs another exchange, and gives a close
// bound for a large count, even where one block holds all the likely tokens.
DEVICE_CALL void count_tiles_as_groups(float max) {
    OnChip *chip = on_chip();
    uint32_t *own = &chip->groups_by_depth[thread_index()];
    ASSERT(owns_scratch(TILE_MAXIMA));
    block_sync(); // the old counts are done with
    *own = 0;
    block_sync(); // and are clear before any is raised
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++)
        count_group(key_of(chip->tile_maxima[place * THREADS + thread_index()]), key_of(max),
                    chip->from_logits);
    if (cluster_blocks() > 1) {
        CLUSTER_PUBLISH(); // every block's counts are complete
        uint32_t sum = 0;
        UNROLL_BY_FOUR
        for (int peer = 0; peer < cluster_blocks(); peer++)
            sum += published_chip(peer)->groups_by_depth[thread_index()];
        CLUSTER_SYNC(); // and are read before they change
        *own = sum;
    }
    block_sync(); // the counts are complete
}

#endif

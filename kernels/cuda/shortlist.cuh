// Gathers the tokens of a range of priorities into every block's list.
#ifndef SAMPLER_CUDA_SHORTLIST_CUH
#define SAMPLER_CUDA_SHORTLIST_CUH

#include "finalists.cuh"
#include "hot_tiles.cuh"

DEVICE Range range_from(Priority cut, float max) { return Range{cut, priority_of(max, 0)}; }

DEVICE bool is_listed(Priority cut) { return on_chip()->list_floor <= cut; }
DEVICE bool is_sorted(Priority cut) { return on_chip()->sorted_floor <= cut; }

// Returns false once `found` is full.
template <int DTYPE>
DEVICE bool collect_vector(Priority *found, const Window *window, uint4 raw, int vector) {
    const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
    const int id = vector_id<DTYPE>(&on_chip()->slice, vector);
    uint32_t hits = 0;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        hits |= (uint32_t)in_window(window, logits.at[i], id + i) << i;
    if (!hits) return true;
    uint32_t place = atomic_add(&on_chip()->staged_count, count_bits(hits));
    if (place + count_bits(hits) > LIST_CAPACITY) return false;
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        if (hits >> i & 1) found[place++] = priority_of(logits.at[i], id + i);
    return true;
}

DEVICE void collect_patches(Priority *found, Range range) {
    OnChip *chip = on_chip();
    for (uint32_t entry = thread_index(); entry < chip->patch_count; entry += THREADS) {
        const Priority token =
            priority_of(float_of(chip->patches.logits[entry]),
                        chip->slice.first_id + (int)chip->patches.positions[entry]);
        if (!in_range(range, token)) continue;
        const uint32_t place = atomic_add(&chip->staged_count, 1);
        if (place >= LIST_CAPACITY) return;
        found[place] = token;
    }
}

template <int DTYPE>
DEVICE void collect_hot_tiles(Priority *found, Range range) {
    const OnChip *chip = on_chip();
    constexpr int AT_ONCE = 2;
    const Slice &slice = chip->slice;
    const Window window = window_of(range);
    const Layers layers = layers_of(slice.vectors);
    const int tiles = (int)chip->hot_count;
    // Ties with the lowest token only count up to its id. A tile with nothing larger can stop
    // there.
    const int vectors_with_ties = smaller(
        slice.vectors, divide_up(window.lowest.last_id + 1 - slice.first_id, Vector<DTYPE>::SIZE));
    NO_UNROLL
    for (int number = thread_index(); number < tiles * layers.count; number += AT_ONCE * THREADS) {
        HeldVectors<AT_ONCE> held = {};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int vector = hot_vector(number + i * THREADS, tiles, layers);
            const bool has_larger =
                chip->tile_maxima[vector & (TILES - 1)] >= window.lowest.lowest_after;
            hold(&held, i, &slice, vector,
                 is_below(vector, has_larger ? slice.vectors : larger(vectors_with_ties, 0)));
        }
        drop_unless<DTYPE>(&held, &slice,
                           [&](int, float max) { return max >= window.lowest.lowest; });
        bool has_room = true;
        visit_held<DTYPE>(&held, &slice, [&](int vector, uint4 raw) {
            has_room &= collect_vector<DTYPE>(found, &window, raw, vector);
        });
        if (!has_room) return;
    }
}

// Collects this slice's tokens, straight into the list where the block is alone. Returns their
// number, or anything over LIST_CAPACITY.
template <int DTYPE>
DEVICE int collect_slice(Range range) {
    OnChip *chip = on_chip();
    if (chip->cluster_shift > 0) take_scratch(STAGED_TOKENS);
    Priority *found = chip->cluster_shift == 0 ? chip->list : chip->staged;
    if (thread_index() == 0) chip->staged_count = 0;
    const float lowest = priority_value(range.lowest);
    list_tiles([=](int, float max) { return max >= lowest; });
    if (thread_index() == 0) chip->list_range = range; // and so takes no registers meanwhile
    if (is_all_patches())
        collect_patches(found, range);
    else
        collect_hot_tiles<DTYPE>(found, range);
    block_sync(); // the tokens are all collected

    if (thread_index() == 0) chip->hot_count = 0;
    return (int)chip->staged_count;
}

// Half a warp copies this block's tokens to the end of each block's list.
DEVICE void push_staged(int count) {
    constexpr int TEAM = THREADS / LARGEST_CLUSTER;
    constexpr int AT_ONCE = 4;
    OnChip *chip = on_chip();
    ASSERT(owns_scratch(STAGED_TOKENS));
    const int peer = (int)((uint32_t)thread_index() / TEAM);
    const int member = thread_index() & (TEAM - 1);
    const bool pushes = peer < cluster_blocks() && count > 0;
    const uint32_t reserved =
        pushes && member == 0 ? atomic_add(cluster_peer(&chip->pushed, peer), count) : 0;
    const int start = (int)warp_shuffle(reserved, lane_index() - member);
    if (!pushes || start + count > LIST_CAPACITY) return;
    Priority *list = cluster_peer(chip->list, peer) + start;
    NO_UNROLL
    for (int first = member; first < count; first += AT_ONCE * TEAM) {
        Priority tokens[AT_ONCE] = {}; // all are read first, as a write might alias the next
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * TEAM < count) tokens[i] = chip->staged[first + i * TEAM];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * TEAM < count) list[first + i * TEAM] = tokens[i];
    }
}

// `is_cut` says that the range starts at the first token. Returns whether the tokens fit.
template <int DTYPE>
DEVICE_CALL bool list_range(Range range, bool is_cut) {
    OnChip *chip = on_chip();
    int count = collect_slice<DTYPE>(range);
    if (cluster_blocks() > 1) {
        if (chip->list_used) {
            if (thread_index() == 0) chip->pushed = 0;
            CLUSTER_SYNC(); // every block is done with its old list
        }
        push_staged(count);
        CLUSTER_SYNC(); // every list is complete
        count = (int)chip->pushed;
    }
    const bool fits = count <= LIST_CAPACITY;
    if (count <= FINALISTS) sort_finalists(SORTED_LIST, chip->list, count);
    if (thread_index() == 0) {
        chip->listed = count;
        range = chip->list_range;
        chip->list_used = true;
        chip->list_floor = is_cut && fits ? range.lowest : NOTHING_LISTED;
        chip->sorted_floor = is_cut && count <= FINALISTS ? range.lowest : NOTHING_LISTED;
        // A range that is not a cut is only listed because the tokens above it were too many.
        if (!is_cut || !fits) chip->overflowing = is_cut ? range.lowest : range.highest;
    }
    block_sync(); // all of that is written before it is read
    return fits;
}

// 0, which no cut keeps, past the list's end.
DEVICE Priority listed_token(int place) {
    return place < on_chip()->listed ? on_chip()->list[place] : 0;
}

// A thread's next few tokens of a long list, from the place `first`.
DEVICE WeighedTokens weigh_listed(const Measure *measure, Priority cut, int first) {
    WeighedTokens tokens;
    UNROLL
    for (int i = 0; i < LaneWeights::SIZE; i++)
        tokens.priorities[i] = listed_token(first + i * THREADS);
    weigh_tokens(&tokens, measure, cut);
    return tokens;
}

// Lists what a cut keeps, unless that is done or not worth trying.
template <int DTYPE>
DEVICE void try_to_list(Priority cut, float max) {
    if (!is_listed(cut) && cut > on_chip()->overflowing)
        list_range<DTYPE>(range_from(cut, max), true);
}

#endif

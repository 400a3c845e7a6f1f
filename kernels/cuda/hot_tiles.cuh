// Reads a few tiles again: all threads share their vectors, so that they take one trip to memory.
#ifndef SAMPLER_CUDA_HOT_TILES_CUH
#define SAMPLER_CUDA_HOT_TILES_CUH

#include "collectives.cuh"

DEVICE int own_tile(int place) { return place * THREADS + thread_index(); }

// Lists those of each thread's tiles that pass the test, and returns how many the block has.
// `hot_count` is 0 before, and the caller clears it after a barrier.
template <typename Test>
DEVICE int list_tiles(Test is_hot_tile) {
    OnChip *chip = on_chip();
    ASSERT(owns_scratch(TILE_MAXIMA));
    uint32_t hot = 0;
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++)
        if (is_hot_tile(own_tile(place), chip->tile_maxima[own_tile(place)])) hot |= 1U << place;
    uint32_t place = hot ? atomic_add(&chip->hot_count, count_bits(hot)) : 0;
    NO_UNROLL
    while (hot) {
        const int own = highest_bit_of_word(hot);
        chip->hot_tiles[place++] = (uint16_t)own_tile(own);
        hot ^= 1U << own;
    }
    block_sync(); // the hot tiles are all listed
    return (int)chip->hot_count;
}

// The listed tiles' vectors are numbered tile by tile. Gives -1 past the last tile.
DEVICE int hot_vector(int number, int tiles, Layers layers) {
    const int place = (int)multiply_high(2 * number, layers.reciprocal);
    return place < tiles ? (number - place * layers.count) * TILES + on_chip()->hot_tiles[place]
                         : -1;
}

// A thread's few vectors, whose loads are all in flight at once.
template <int COUNT>
struct HeldVectors {
    int vectors[COUNT];
    uint4 raw[COUNT]; // of those that are whole
    uint32_t wanted;  // a bit for each
};

template <int COUNT>
DEVICE void hold(HeldVectors<COUNT> *held, int i, const Slice *slice, int vector, bool is_wanted) {
    held->vectors[i] = vector;
    held->wanted |= (uint32_t)is_wanted << i;
    if (is_wanted & is_whole(slice, vector))
        held->raw[i] = load_16_bytes(whole_address(slice, vector));
}

// Tests each vector by its largest logit, where that is quick to find.
template <int DTYPE, int COUNT, typename Test>
DEVICE void drop_unless(HeldVectors<COUNT> *held, const Slice *slice, Test may_matter) {
    if (on_chip()->edited) return;
    UNROLL
    for (int i = 0; i < COUNT; i++)
        held->wanted &= ~((uint32_t)((int)is_whole(slice, held->vectors[i]) &
                                     !may_matter(i, vector_max<DTYPE>(held->raw[i])))
                          << i);
}

// Few are left, so threads take theirs through one copy of the code, all at the same time.
template <int DTYPE, int COUNT, typename Visit>
DEVICE void visit_held(const HeldVectors<COUNT> *held, const Slice *slice, Visit visit) {
    NO_UNROLL
    for (uint32_t left = held->wanted; left; left &= left - 1) {
        int vector = 0;
        uint4 raw = {};
        UNROLL
        for (int i = COUNT - 1; i >= 0; i--) {
            if (!(left >> i & 1)) continue;
            vector = held->vectors[i];
            raw = held->raw[i];
        }
        visit(vector, is_whole(slice, vector) ? raw : fetch_partial<DTYPE>(slice, vector));
    }
}

#endif

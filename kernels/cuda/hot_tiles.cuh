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
    return place < tiles ? (number - place * layers.count) * TILES + on_chip()->hot_tiles[place] : -1;
}

#endif

// What the host and the kernels agree on: the one parameter, and how a row is divided.
#ifndef SAMPLER_CUDA_LAUNCH_SHAPE_H
#define SAMPLER_CUDA_LAUNCH_SHAPE_H

#include "../common/elements.h"

enum {
    WARP_LANES = 32,
    THREADS = 256,
    WARPS = THREADS / WARP_LANES,
    // Two, so that one row's tail hides behind another's loads. With twice the threads,
    // the 64 registers left to each would spill.
    BLOCKS_PER_SM = 2,
    LARGEST_CLUSTER = 16,
    VECTOR_BYTES = 16,
    // A warp weighs a chunk of neighbouring vectors at a time, so that a draw can find its place.
    CHUNK_ROUNDS = 4,
    CHUNK = CHUNK_ROUNDS * WARP_LANES,
    // A thread of the kernel for short rows holds this many elements in registers.
    SHORT_ELEMENTS = 16,
    SHORT_BLOCKS_PER_SM = 3,
};

typedef struct {
    int64_t first_row;
    int64_t end_row;
    int slice_vectors;
    int cluster_shift; // 2^this blocks share a row
    int replicas;      // so many clusters filter the same row, and share its draws
    int team_shift;    // 2^this threads share a short row
    int patch_capacity;
    bool settings_may_change; // while the kernel runs, so one block must read them for its cluster
    uint32_t *workspace;      // each block's table of patches; NULL where that is on chip
    Job job;
} Launch;

// Rows of any other dtype are converted as they are fetched, and take the float32 kernels.
HOST_INLINE int kernel_dtype(int dtype) {
    return dtype <= SAMPLER_BFLOAT16 ? dtype : SAMPLER_FLOAT32;
}

HOST_INLINE int vector_elements(int dtype) { return VECTOR_BYTES / element_bytes(dtype); }

// A block's share of a row, with room for a row that starts inside a vector.
HOST_INLINE int slice_vectors(int length, int dtype, int cluster_shift) {
    const int elements = vector_elements(dtype);
    const int vectors = divide_up(length + elements - 1, elements);
    return divide_up(((vectors - 1) >> cluster_shift) + 1, CHUNK) * CHUNK;
}

// The 32-bit words of a bitmap over a slice.
HOST_INLINE int slice_words(int length, int dtype, int cluster_shift) {
    return slice_vectors(length, dtype, cluster_shift) * vector_elements(dtype) / 32;
}

#endif

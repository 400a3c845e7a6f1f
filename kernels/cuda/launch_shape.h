// What the host and the kernels agree on: the one parameter, and how a row is divided.
#ifndef SAMPLER_CUDA_LAUNCH_SHAPE_H
#define SAMPLER_CUDA_LAUNCH_SHAPE_H

#include "../common/elements.h"
#include "../common/output.h"
#include "../common/priority.h"
#include "../common/task.h"

enum {
    WARP_LANES = 32,
    THREADS = 256,
    WARPS = THREADS / WARP_LANES,
    // Two, so that one row's tail hides behind another's loads. With twice the threads,
    // the 64 registers left to each would spill.
    BLOCKS_PER_SM = 2,
    // The lean path's first pass, where a block has a multiprocessor to itself.
    WIDE_THREADS = BLOCKS_PER_SM * THREADS,
    LARGEST_CLUSTER = 16,
    // Tile t holds the slice's vectors t, t + TILES, and so on: one thread's, and far apart, so
    // that a run of likely tokens falls into many tiles. Each TILES neighbouring vectors are a
    // layer.
    TILES_PER_THREAD = 8,
    TILES = TILES_PER_THREAD * THREADS,
    MOST_ROUGH_SHARES = LARGEST_CLUSTER * WARPS,
    LARGEST_LEAN_K = 64,
    VECTOR_BYTES = 16,
    // A warp weighs a chunk of neighbouring vectors at a time, so that a draw can find its place.
    CHUNK_ROUNDS = 4,
    CHUNK = CHUNK_ROUNDS * WARP_LANES,
    // A thread of the kernel for short rows holds this many elements in registers.
    SHORT_ELEMENTS = 16,
    SHORT_BLOCKS_PER_SM = 3,
};

// A warp's rough weight: sum * 2^anchor.
typedef struct __attribute__((aligned(8))) {
    float anchor;
    float sum;
} RoughShare;

// Where the blocks of a row meet on a card with no clusters. Each adds its part and takes a ticket,
// and the last goes on alone, so none waits for another. The first three are 0 between calls.
typedef struct __attribute__((aligned(128))) {
    uint32_t tile_keys[TILES];
    uint64_t total; // of the whole row's weight
    uint32_t tickets;
    RoughShare rough_shares[MOST_ROUGH_SHARES];
    Output output; // and the cut, for the launch that writes a dense result
    Priority cut;
} Meeting;

// What a launch of the row kernel does.
typedef enum {
    STAGE_LEAN,
    STAGE_WHOLE, // all of a row, or a slice's gradient
    // Blocks that share a row with no cluster. The last block of SCAN or WEIGH does all that is
    // left but to write a dense result.
    STAGE_SCAN,
    STAGE_SCAN_ONLY, // where WEIGH follows
    STAGE_WEIGH,
    STAGE_WRITE,
} Stage;

// The settings that the lean path serves. The integers start with top_k.
#define LEAN_SETTINGS(X) X(TEMPERATURE) X(TOP_P) X(MIN_P) X(TOP_K) X(SEED) X(OFFSET)
#define AS_LEAN_PLACE(ID) LEAN_##ID,
enum { LEAN_SETTINGS(AS_LEAN_PLACE) LEAN_SETTING_COUNT };

// How a tile's number follows from that of a vector among the vectors of several tiles.
typedef struct {
    int count;
    uint32_t reciprocal; // 2^31 / count, rounded up
} Layers;

HOST_INLINE Layers layers_of(int vectors) {
    const int count = larger(1, divide_up(vectors, TILES));
    const Layers layers = {count, 0x7FFFFFFFU / (uint32_t)count + 1};
    return layers;
}

// A setting that differs by row.
typedef struct {
    int64_t place; // an address, or an offset from the start of the job's words
    int32_t stride;
    uint8_t dtype;
    bool given, is_inline, by_slot;
} LeanArray;

// What the lean path reads of a job, ready to use. Each line of the parameter costs a wait, and
// where settings are scalars the first two suffice.
typedef struct {
    const char *logits; // of the launch's first row, as `tokens` is
    int64_t logits_stride;
    int length;
    Layers layers;
    bool has_arrays; // among its settings
    bool has_slots;
    bool may_weigh; // some row may need a rough total
    bool takes_fingerprint;
    bool seed_per_row;
    bool keep_ties;
    uint8_t order;
    uint8_t tokens_dtype;
    uint32_t first_subsequence;
    char *tokens;
    int64_t tokens_stride;
    Setting settings[LEAN_SETTING_COUNT];
    LeanArray arrays[LEAN_SETTING_COUNT];
} LeanJob;

typedef struct {
    Stage stage;
    int split_shift; // 2^this blocks share a row: a cluster, unless there are meetings
    LeanJob lean;
    Meeting *meetings; // one a row
    int64_t first_row;
    int64_t end_row;
    int replicas;   // so many clusters filter the same row, and share its draws
    int team_shift; // 2^this threads share a short row
    int patch_capacity;
    size_t table_words;       // of each block
    bool settings_may_change; // while the kernel runs, so one block must read them for its cluster
    uint32_t *workspace;      // each block's table of patches; NULL where that is on chip
    Job job;
} Launch;

#define LIKELY(condition) __builtin_expect(condition, true)

// Rows of any other dtype are converted as they are fetched, and take the float32 kernels.
HOST_INLINE int kernel_dtype(int dtype) {
    return dtype <= SAMPLER_BFLOAT16 ? dtype : SAMPLER_FLOAT32;
}

HOST_INLINE int vector_elements(int dtype) { return VECTOR_BYTES / element_bytes(dtype); }

// A block's share of a row, with room for a row that starts inside a vector.
HOST_INLINE int slice_vectors(int length, int dtype, int split_shift) {
    const int elements = vector_elements(dtype);
    const int vectors = divide_up(length + elements - 1, elements);
    return divide_up(((vectors - 1) >> split_shift) + 1, CHUNK) * CHUNK;
}

// The 32-bit words of a bitmap over a slice.
HOST_INLINE int slice_words(int length, int dtype, int split_shift) {
    return slice_vectors(length, dtype, split_shift) * vector_elements(dtype) / 32;
}

#endif

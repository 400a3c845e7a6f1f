// A row while a cluster works on it: what each block keeps on chip, and each thread in registers.
//
// Every block of the cluster ends up with the same maximum, shortlist and totals, and so takes the
// same branches. No block leads, and no result needs broadcasting. Values that are the same in all
// threads would not fit in their registers, so they stay on chip, where one thread writes them
// between barriers.
#ifndef SAMPLER_CUDA_ROW_CUH
#define SAMPLER_CUDA_ROW_CUH

#include "patch_table.h"
#include "vectors.cuh"

#include "../common/ownership.h"
#include "../common/primitives.h"
#include "../common/priority.h"
#include "../common/race.h"
#include "../common/task.h"
#include "../common/weight.h"

enum {
    // The list and its staging take 32 KB, which is what is left of a block's 49.
    LIST_CAPACITY = 2048,
    // A group is two tiles of one thread, or in a cluster more.
    GROUPS_PER_THREAD = 4,
    DEPTHS = THREADS,
    // Bins lie in bands of 32, so that a warp finds a band and then a bin.
    BINS = WARP_LANES * WARP_LANES,
    // Up to this many tokens are sorted by comparing each with all, at two threads a token.
    FINALISTS = THREADS / 2,
};

// The priorities from `lowest` to `highest`.
typedef struct {
    uint64_t lowest;
    uint64_t highest;
} Range;

// What a pass over a long list or the row was asked.
typedef struct {
    Measure measure;
    Priority cut;
} Query;

// Bins of equal width in priority always end a search within six steps. Logits crowd into few of
// those, so a first step takes bins of equal width in value. That width is a power of two, which
// makes every edge exact.
typedef struct {
    Range range;         // may stop short of the range searched
    float inverse_width; // 0 for bins of priority
    int top;             // floor(highest value / width); for bins of priority, log2(width)
} Binning;

// Looks for the priority at which the query's running measure, from the highest priority down, has
// grown by `target` within `range`. Only the `compared_bits` of a token's priority count.
typedef struct {
    Range range;
    uint64_t target;
    uint64_t compared_bits;
    uint64_t inside; // the range's measure, where the last step found the target's bin; else 0
    Binning binning;
    bool is_first_step;
    bool falls_short;
} Search;

typedef struct alignas(16) {
    // Two words, as a 64-bit atomic add on chip is a compare-and-swap loop.
    uint32_t low[BINS];
    uint32_t high[BINS];
    uint64_t bands[WARP_LANES];
} Bins;

// The orders are padded with 0. They hold the whole list, if that is short enough.
typedef struct alignas(16) {
    Priority unsorted[FINALISTS];
    Priority by_priority[FINALISTS];
    Priority by_id[FINALISTS];
} Finalists;

// The lean path's list, in no order, with each token's weight and lead.
typedef struct alignas(16) {
    Priority tokens[FINALISTS];
    Tally weights[FINALISTS];
    Lead leads[FINALISTS];
} LeanList;

// The vectors that the lean path's list comes from.
typedef struct {
    uint4 raw[FINALISTS];
    int vectors[FINALISTS];
} HotVectors;

typedef struct {
    Measure measure;
    Randomness random;
    Priority cut;
    float ceiling; // tokens above this logit have raced already
} Race;

// A race times a round of buckets at once: so many that they fill whole layers.
enum { ROUND_BUCKETS = 1024, MOST_LAYER_BUCKETS = TILES * 8 / BUCKET, STAGED_RIVALS = 480 };

typedef struct {
    Race race;
    float times[ROUND_BUCKETS + 2]; // a slice may start inside a pair of buckets
    // The complement of the bits of the earliest time, among the buckets at one place in any layer.
    uint32_t earliest[MOST_LAYER_BUCKETS];
    Priority tokens[STAGED_RIVALS];
} Rivals;

static_assert(sizeof(Rivals) <= sizeof(Bins), "they share a room");

// The parts of OnChip that serve several uses.
typedef enum { TILE_ROOM = 1, BIN_ROOM = 2, FINALIST_ROOM = 4 } Room;

typedef enum {
    TILE_KEYS = USE_OF(TILE_ROOM),
    TILE_MAXIMA = USE_OF(TILE_ROOM),
    STAGED_TOKENS = USE_OF(BIN_ROOM | FINALIST_ROOM),
    SEARCH_BINS = USE_OF(BIN_ROOM),    // a histogram, for one step of a search
    SEGMENT_TOTALS = USE_OF(BIN_ROOM), // from the kept set's total to the draw
    RACE_RIVALS = USE_OF(BIN_ROOM),
    HOT_VECTORS = USE_OF(BIN_ROOM),
    LEAN_LIST = USE_OF(FINALIST_ROOM),
    SORTED_LIST = USE_OF(FINALIST_ROOM),      // all of a short list
    SEARCH_FINALISTS = USE_OF(FINALIST_ROOM), // what a search has left of a long one
} ScratchUse;

typedef struct {
    // Written once, at the start.
    Task task;
    Slice slice;
    Patches patches;
    int cluster_shift;
    int block_in_cluster;
    int replica;
    int replicas;
    bool from_logits;
    bool edited;
    bool is_gathered;        // other blocks made the first pass
    bool is_in_range[WARPS]; // as far as each warp's operands go

    // From the first pass.
    union {
        float tile_maxima[TILES];
        uint32_t tile_keys[TILES]; // while patches are merged into them, under allowed_ids
    };
    union {
        alignas(16) uint32_t published_keys[2 * THREADS]; // peers read these
        // Where other blocks made the first pass, and this one goes on alone.
        struct {
            RoughShare gathered_shares[MOST_ROUGH_SHARES];
            uint64_t mailbox;
            uint64_t gathered_total; // the row's exact weight, where they also summed that; or 0
            Meeting *meeting;        // where they will also write the dense result; or NULL
            int share_count;
            bool is_last; // to take a ticket
        };
    };
    RoughShare rough_shares[WARPS];   // peers read these
    uint32_t spaced_keys[WARP_LANES]; // and these, which are 0 outside the slice
    alignas(16) uint32_t warp_keys[WARPS];
    alignas(16) uint32_t groups_by_depth[DEPTHS];

    alignas(16) Priority list[LIST_CAPACITY]; // in no order; peers write to it
    uint32_t pushed;                          // to the list, by the whole cluster
    int listed;
    bool list_used;
    Range list_range;
    Priority list_floor;   // the list holds every token from this priority up
    Priority sorted_floor; // the same where the finalists hold the list, else NOTHING_LISTED
    Priority overflowing;  // a cut that keeps too much to be worth listing
    uint64_t block_totals[2][LARGEST_CLUSTER]; // peers write these
    int totals_turn;                           // which of the two was written last

    uint64_t rough_total; // 0 where there is none
    SpacedLogits spaced_logits;
    Query query;
    Search search;

    union {
        Priority staged[LIST_CAPACITY]; // on its way to a new list
        struct {
            union {
                Bins bins;
                Rivals rivals;
                HotVectors hot_vectors;
            };
            union {
                Finalists finalists;
                LeanList lean_list;
            };
        };
    };
    uint16_t hot_tiles[TILES];

    uint64_t warp_totals[WARPS];

    uint32_t staged_count;
    // These are 0 between uses.
    uint32_t hot_count;
    uint32_t finalist_count;
    uint32_t patch_count;

    Owners owners;                // only thread 0 writes and reads it
    bool peers_may_read[THREADS]; // see cluster.cuh
} OnChip;

static_assert(sizeof(OnChip) <= 49 << 10, "two blocks fit the 100 KB of a consumer card's SM");
static_assert((int)OPERAND_COUNT <= THREADS, "a thread fills in each operand");

DEVICE OnChip *on_chip() { return (OnChip *)block_memory(); }

// A block's threads all go through the same uses, so the first keeps the record for them all.
DEVICE void take_scratch(ScratchUse use) {
    if (ASSERTS_ON && thread_index() == 0) take_rooms(&on_chip()->owners, use);
}

DEVICE bool owns_scratch(ScratchUse use) {
    return thread_index() != 0 || owns_rooms(&on_chip()->owners, use);
}

struct Row {
    int dtype;         // a constant once the kernel is inlined
    float rough_scale; // of the weights that row_max sums roughly, or 0
    float max;
    bool takes_fingerprint;
    bool saw_bad_id; // in this thread
    Protocol protocol;
    struct LeanRow *lean; // NULL, or else the lean path answers the primitives. Also a constant
};

INLINE Protocol *row_protocol(Row *row) { return &row->protocol; }

// Calls the version of a function for the row's dtype.
#define FOR_DTYPE(row, function, ...)                                                              \
    ((row)->dtype == SAMPLER_FLOAT32   ? function<SAMPLER_FLOAT32>(__VA_ARGS__)                    \
     : (row)->dtype == SAMPLER_FLOAT16 ? function<SAMPLER_FLOAT16>(__VA_ARGS__)                    \
                                       : function<SAMPLER_BFLOAT16>(__VA_ARGS__))

// Both are above the key of every number, so a maximum brings them to every block.
#define KEY_OF_BAD_ID (OUT_OF_RANGE_BITS | 0x80000000U)
#define KEY_OF_NAN 0xFFC00000U

DEVICE uint32_t key_keeping_nan(float value) { return value == value ? key_of(value) : KEY_OF_NAN; }

// 1 / 2^n
DEVICE float reciprocal_of_power(float power) { return float_of(0x7F000000U - bits_of(power)); }

DEVICE int cluster_blocks() { return 1 << on_chip()->cluster_shift; }

DEVICE const Strip *strip(OperandId id) { return task_strip(&on_chip()->task, id); }

DEVICE bool is_all_patches() { return strip(ARG_ALLOWED_IDS)->given; }

DEVICE bool in_range(Range range, uint64_t priority) {
    return priority >= range.lowest && priority <= range.highest;
}

// The bits of a priority that a search compares. With BY_ID, the lowest id comes first.
#define BY_PRIORITY UINT64_MAX
#define BY_ID ((uint64_t)LAST_ID)

// A range within one logit is trimmed to the ids that the row has, which saves a step among ties.
DEVICE void set_search_range(Range range) {
    const uint64_t last_of_value = (range.highest | LAST_ID) - (on_chip()->slice.length - 1);
    if (range.lowest >> ID_BITS == range.highest >> ID_BITS && range.lowest < last_of_value)
        range.lowest = last_of_value;
    on_chip()->search.range = range;
}

// Sets the query, and starts a search for it.
DEVICE void pose_query(Measure measure, Priority cut, Range range, uint64_t target,
                       uint64_t compared_bits) {
    OnChip *chip = on_chip();
    block_sync(); // the last query is done with
    if (thread_index() == 0) {
        chip->query = Query{measure, cut};
        set_search_range(range);
        chip->search.target = target;
        chip->search.compared_bits = compared_bits;
        chip->search.is_first_step = true;
    }
    block_sync(); // the new one is written before it is read
}

INLINE int row_workers(const Row *) { return on_chip()->replicas * cluster_blocks() * THREADS; }

// Numbered so that a bad row's tokens are divided among replicas just as draws are. Replicas of a
// changing row may disagree on whether it is bad, and must still write every token.
INLINE int row_worker(const Row *row) {
    if (row->lean) return thread_index();
    return (on_chip()->block_in_cluster * on_chip()->replicas + on_chip()->replica) * THREADS +
           thread_index();
}

INLINE void record_bad_row(uint64_t *first_bad_row, uint64_t record) {
    atomic_min(first_bad_row, record);
}

#endif

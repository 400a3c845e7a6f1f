// The launch table: how many blocks share a row, how wide they are, and where their patches live.
#ifndef SAMPLER_CUDA_LAUNCH_TABLE_CUH
#define SAMPLER_CUDA_LAUNCH_TABLE_CUH

#include "launch.h"
#include "lean_job.cuh"
#include "select.cuh"

#include "../common/softmax.h"

enum {
    LARGEST_SPLIT_SHIFT = 4,
    // An estimate: in a smaller slice a thread has at most one vector, so splitting it saves no
    // time.
    FEWEST_SLICE_VECTORS = 384,
    // The driver keeps this much shared memory for each block.
    RESERVED_SHARED_BYTES = 1024,
    // Tuned: a meeting costs about as much as one block takes to read this many vectors.
    FEWEST_MEETING_VECTORS = 4096,
};

typedef struct {
    Stage first_stage;
    int split_shift;
    int threads;
    int replicas;
} Shape;

static int blocks_per_multiprocessor(const Card *card, size_t shared_bytes) {
    return larger(1, smaller(BLOCKS_PER_SM, (int)(card->shared_bytes_per_multiprocessor /
                                                  (shared_bytes + RESERVED_SHARED_BYTES))));
}

// Whether the settings promise that only a few tiles of each row are read again.
static bool reads_rows_once(const Job *job) {
    const Filters filters = filters_of_all_rows(job);
    if (job->races && !job_has(job, OUT_DENSE) && !job_may_use(job, IS_FILTER)) return true;
    return (filters.top_k > 0 && filters.top_k <= MOST_LISTED_COUNT) || filters.min_p > 0.0F ||
           job_has(job, ARG_ALLOWED_IDS);
}

// Draft tokens and parents count, as each node takes its own token or depth as a setting.
static bool settings_may_change(const Job *job) {
    bool any = false;
    FOR_EACH_ARRAY (job, word) {
        const Operand *array = array_at(job, word);
        any |= array->place == PLACE_DEVICE &&
               (array->id < FIRST_VECTOR_ARG || array->id == ARG_DRAFT_TOKENS ||
                array->id == ARG_PARENTS);
    }
    return any;
}

static int logits_dtype(const Job *job) { return kernel_dtype(job_array(job, ARG_LOGITS)->dtype); }

static int patch_capacity(const Job *job, int split_shift) {
    return most_patches(job, slice_words(job_row_length(job), logits_dtype(job), split_shift));
}

static size_t patch_table_bytes(const Job *job, int capacity, int split_shift) {
    const int words = slice_words(job_row_length(job), logits_dtype(job), split_shift);
    return capacity == 0 ? 0 : sizeof(uint32_t) * patch_table_words(job, words, capacity);
}

// A table may not be so large that an SM holds one block instead of two, unless there are SMs to
// spare. That exception is only for clusters of up to 4 blocks: the card was asked about larger
// ones at two blocks an SM, and might not place them at one.
static bool fits_on_chip(size_t table_bytes, const Card *card, int64_t clusters, int split_shift) {
    const size_t bytes = sizeof(OnChip) + table_bytes;
    if (bytes > (size_t)card->shared_bytes_per_block) return false;
    if (split_shift <= 2 && clusters << split_shift <= card->multiprocessors) return true;
    return blocks_per_multiprocessor(card, bytes) ==
           blocks_per_multiprocessor(card, sizeof(OnChip));
}

static bool table_fits_on_chip(const Job *job, const Card *card, int64_t clusters, int shift) {
    return fits_on_chip(patch_table_bytes(job, patch_capacity(job, shift), shift), card, clusters,
                        shift);
}

static int vectors_of(const Job *job, int split_shift) {
    return slice_vectors(job_row_length(job), logits_dtype(job), split_shift);
}

// Whether twice as many blocks would each have work, and a multiprocessor to themselves.
static bool idles(const Job *job, const Card *card, int shift) {
    return job_rows(job) << (shift + 1) <= card->multiprocessors &&
           vectors_of(job, shift + 1) >= FEWEST_SLICE_VECTORS;
}

static bool wants_larger_cluster(const Job *job, const Card *card, int64_t clusters, int shift) {
    if (vectors_of(job, shift + 1) < FEWEST_SLICE_VECTORS) return false;
    const int64_t row_bytes = (int64_t)job_row_length(job) * element_bytes(logits_dtype(job));
    const int64_t rows_in_flight =
        clusters < card->resident_clusters[shift] ? clusters : card->resident_clusters[shift];
    const bool still_one_wave = clusters <= card->resident_clusters[shift + 1];
    // Three quarters is an estimate of how much of L2 the rows can keep.
    const bool spills_from_l2 =
        !reads_rows_once(job) && rows_in_flight * row_bytes > (int64_t)card->l2_bytes * 3 / 4;
    const bool brings_table_on_chip = !table_fits_on_chip(job, card, clusters, shift) &&
                                      table_fits_on_chip(job, card, clusters, shift + 1);
    return still_one_wave || spills_from_l2 || brings_table_on_chip;
}

// Idle multiprocessors share a row's many draws, unless the row may be overwritten meanwhile.
static int choose_replicas(const Job *job, const Card *card) {
    if (job_has(job, OUT_DENSE)) return 1;
    return larger(1, smaller(job_array(job, OUT_TOKENS)->length / THREADS,
                             (int)(card->resident_clusters[0] / job_rows(job))));
}

// Without clusters, where the last block of a first pass cannot do what is left.
static Stage first_shared_stage(const Job *job) {
    if (job->function == FUNCTION_BACKWARD) return STAGE_WHOLE;
    const bool weighs_all = job_has(job, OUT_DENSE) && job->function != FUNCTION_MASK_LOGITS &&
                            !job_may_use(job, IS_FILTER) &&
                            (job->races || !job_has(job, OUT_TOKENS));
    return weighs_all ? STAGE_SCAN_ONLY : STAGE_SCAN;
}

// Meetings are for a few rows at a time, on an otherwise idle card.
static int64_t most_meetings(const Card *card) { return card->multiprocessors / 2; }

static bool may_meet(const Job *job, const Card *card, int replicas) {
    // Only the block that decides knows which tokens these hide.
    const bool may_hide = job_has(job, ARG_TYPICAL_P) || job_has(job, ARG_XTC_PROBABILITY);
    return !(may_hide && job_has(job, OUT_DENSE)) && card->pool && replicas == 1 &&
           job_rows(job) <= most_meetings(card) && !job_has(job, ARG_ALLOWED_IDS) &&
           job->function != FUNCTION_SHARD_SCORES;
}

static Shape choose_shape(const Job *job, const Card *card, const LaunchOverride *override,
                          int largest_shift) {
    const bool lean = is_lean(job) && !override->general_only;
    Shape shape = {lean ? STAGE_LEAN : STAGE_WHOLE, 0, THREADS, choose_replicas(job, card)};
    const int64_t clusters = job_rows(job) * shape.replicas;
    for (int &shift = shape.split_shift; shift < largest_shift; shift++) {
        if (card->has_clusters ? card->resident_clusters[shift + 1] == 0
                               : !may_meet(job, card, shape.replicas))
            break;
        if (override->cluster_blocks > 0) {
            if (1 << shift >= override->cluster_blocks) break;
        } else if (!card->has_clusters) {
            if (!idles(job, card, shift) || vectors_of(job, 0) < FEWEST_MEETING_VECTORS) break;
        } else if (lean ? !idles(job, card, shift) || clusters > card->resident_clusters[shift + 1]
                        : !wants_larger_cluster(job, card, clusters, shift)) {
            break;
        }
    }
    if (!lean && !card->has_clusters && shape.split_shift > 0)
        shape.first_stage = first_shared_stage(job);
    // A wide block takes the place of two.
    const int64_t places = card->has_clusters
                               ? card->resident_clusters[shape.split_shift]
                               : card->multiprocessors * BLOCKS_PER_SM >> shape.split_shift;
    const bool is_alone =
        BLOCKS_PER_SM * clusters <= places || blocks_per_multiprocessor(card, sizeof(OnChip)) == 1;
    if (lean && TILES >> shape.split_shift >= WIDE_THREADS && is_alone)
        shape.threads = WIDE_THREADS;
    return shape;
}

// The threads that a short row needs, as a power of two. Rows that may start inside a vector need
// room for that.
static int team_shift(const Job *job) {
    const Operand *logits = job_array(job, ARG_LOGITS);
    uintptr_t offsets = (uintptr_t)logits->data;
    for (int axis = 0; axis < job->axes; axis++) offsets |= (uintptr_t)logits->stride[axis];
    const int lead = offsets % VECTOR_BYTES ? vector_elements(logits_dtype(job)) - 1 : 0;
    int shift = 0;
    while (SHORT_ELEMENTS << shift < logits->length + lead) shift++;
    return shift;
}

#endif

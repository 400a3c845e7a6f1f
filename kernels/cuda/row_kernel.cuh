// The kernel for every function: one cluster of blocks, or one block, to a row.
#ifndef SAMPLER_CUDA_ROW_KERNEL_CUH
#define SAMPLER_CUDA_ROW_KERNEL_CUH

#include "draw.cuh"
#include "maximum.cuh"
#include "write.cuh"

#include "../common/functions.h"

enum { CACHE_LINE_BYTES = 128, THREADS_PER_OPERAND = THREADS / WARP_LANES };

DEVICE void prefetch_start(OperandId id) {
    const Strip *source = strip(id);
    const int position =
        thread_index() * CACHE_LINE_BYTES >> highest_bit(element_bytes(source->dtype));
    if (position < source->length && !source->inlined) prefetch(strip_address(source, position));
}

// Fills in what a block knows from the start. Returns false if a setting or id is out of range.
template <int DTYPE>
DEVICE bool open_row(const Launch *launch) {
    const Job *job = &launch->job;
    OnChip *chip = on_chip();
    const int shift = launch->cluster_shift;
    const int rank = (int)(block_index() & ((1U << shift) - 1));
    const uint32_t cluster = block_index() >> shift;
    const uint32_t row_in_launch = launch->replicas == 1 ? cluster : cluster / launch->replicas;
    RowIndex index = unmapped_row(job, launch->first_row + row_in_launch);
    const bool mapped = map_row(job, &index);
    const Strip logits = read_strip(job, ARG_LOGITS, &index);
    const Slice slice = slice_of<DTYPE>(&logits, rank, launch->slice_vectors);
    // The first logits come from memory while the settings do.
    if (mapped)
        prefetch_vector(&slice,
                        slice.first_whole + thread_index() * (CACHE_LINE_BYTES / VECTOR_BYTES));

    // Operands are spread over the warps, so that their cache misses overlap.
    if (thread_index() % THREADS_PER_OPERAND == 0) {
        const int id = thread_index() / THREADS_PER_OPERAND;
        chip->operand_in_range[id] =
            id >= OPERAND_COUNT || fill_task(&chip->task, job, id, &index, mapped);
    }
    const bool may_have_edits =
        launch->patch_capacity > 0 || job_has(job, ARG_BIAS) || job_has(job, ARG_ALLOWED);
    if (thread_index() == THREADS - 1) {
        chip->task.index = index;
        chip->slice = slice;
        chip->cluster_shift = shift;
        chip->rank = rank;
        chip->replica = (int)(cluster - row_in_launch * launch->replicas);
        chip->replicas = launch->replicas;
        chip->from_logits = job->from_logits;
        chip->edited = chip->list_used = false;
        chip->list_floor = chip->sorted_floor = NOTHING_LISTED;
        chip->rough_total = 0;
        chip->overflowing = 0;
        chip->totals_turn = 0;
        chip->pushed = chip->hot_count = chip->finalist_count = chip->patch_count = 0;
    }
    chip->groups_by_depth[thread_index()] = 0;
    block_sync(); // all of this is written before any is read
    if (warp_ballot(!chip->operand_in_range[lane_index()])) return false;
    if (!may_have_edits) return true;

    prefetch_start(ARG_HISTORY);
    prefetch_start(ARG_ALLOWED);
    const bool sparse = has_sparse_edits(&chip->task);
    const int words = slice_words(logits.length, DTYPE, shift);
    if (thread_index() == 0) {
        uint32_t *table = launch->workspace
                              ? launch->workspace +
                                    block_index() * patch_table_words(words, launch->patch_capacity)
                              : (uint32_t *)(chip + 1);
        chip->patches = sparse ? patches_in(table, words, launch->patch_capacity) : Patches{};
        chip->edited = sparse || has_dense_bias(&chip->task) || job_has(job, ARG_ALLOWED);
    }
    block_sync(); // the table's place is written before it is read
    return !sparse || build_patches(words);
}

DEVICE float rough_scale(const Job *job) {
    const Setting *settings = on_chip()->task.settings;
    if (!expects_estimate(job, settings) || !job->from_logits) return 0.0F;
    return measure_logits(0.0F, filter_temperature(job, settings)).scale;
}

template <int DTYPE>
KERNEL(THREADS, BLOCKS_PER_SM)
void row_kernel(KERNEL_PARAMETER Launch launch) {
    const bool in_range = open_row<DTYPE>(&launch);
    Row row = {DTYPE, in_range ? rough_scale(&launch.job) : 0.0F, 0.0F, false};
    run_row(&row, &launch.job, &on_chip()->task, in_range);
    if (row.peers_may_read) cluster_sync(); // no block exits while a peer reads its memory
}

// verify_draft's second launch: a thread to each request.
KERNEL(THREADS, BLOCKS_PER_SM)
void settle_kernel(KERNEL_PARAMETER Launch launch) {
    const Job *job = &launch.job;
    const int64_t request = (int64_t)block_index() * THREADS + thread_index();
    if (request >= job->shape[0]) return;
    RowIndex index = unmapped_row(job, request * job->shape[1]);
    while (settle_position(job, index)) advance_row(job, &index);
}

#endif

// The kernel for every function: one cluster of blocks, or one block, to a row.
#ifndef SAMPLER_CUDA_ROW_KERNEL_CUH
#define SAMPLER_CUDA_ROW_KERNEL_CUH

#include "draw.cuh"
#include "gradient.cuh"
#include "lean.cuh"
#include "maximum.cuh"
#include "race.cuh"
#include "stages.cuh"
#include "sums.cuh"
#include "write.cuh"

#include "../common/functions.h"

enum { CACHE_LINE_BYTES = 128 };

DEVICE void prefetch_start(OperandId id) {
    const Strip *source = strip(id);
    const int position =
        thread_index() * CACHE_LINE_BYTES >> highest_bit(element_bytes(source->dtype));
    if (position < source->length && !source->inlined) prefetch(strip_address(source, position));
}

// Blocks that read a changing setting for themselves could disagree about it, and so about their
// barriers. A barrier must follow.
template <int DTYPE>
DEVICE void copy_first_blocks_task(int block_in_cluster, int vectors) {
    OnChip *chip = on_chip();
    CLUSTER_PUBLISH(); // the first block has started, and has filled its task
    if (block_in_cluster == 0) return;
    const OnChip *first = published_chip(0);
    const int id = thread_index();
    if (id < FIRST_VECTOR_ARG)
        chip->task.settings[id] = first->task.settings[id];
    else if (id < OPERAND_COUNT)
        chip->task.strips[id - FIRST_VECTOR_ARG] = first->task.strips[id - FIRST_VECTOR_ARG];
    if (id < WARPS) chip->is_in_range[id] = first->is_in_range[id];
    if (id == THREADS - 1) {
        chip->task.depth = first->task.depth;
        // The first block's slice starts in the row that it chose, which fixes every other slice.
        Strip logits = *task_strip(&first->task, ARG_LOGITS);
        logits.data = (char *)first->slice.origin - first->slice.first_id * logits.step;
        chip->slice = slice_of<DTYPE>(&logits, block_in_cluster, vectors);
    }
}

// For a verifier's row. Returns false for a draft token out of range, or a node that no path
// reaches, whose logits are then never read.
DEVICE bool place_in_draft(Task *task, const Job *job, const RowIndex *index) {
    if (job->function == FUNCTION_VERIFY_DRAFT) {
        task->depth = (int)index->at[1];
        return fill_draft_token(task, job, index);
    }
    const Strip parents = read_strip(job, ARG_PARENTS, index);
    task->depth = depth_of(&parents, (int)index->at[1]);
    task->settings[ARG_TOKEN].integer = -1;
    return task->depth != NO_NODE;
}

// Fills in what a block knows from the start. It takes a slice of 2^-shift of its row: its share,
// or all where it goes on alone. Returns false if a setting is out of range.
template <int DTYPE>
DEVICE bool read_task(const Launch *launch, int shift) {
    const Job *job = &launch->job;
    OnChip *chip = on_chip();
    const int part = (int)(block_index() & ((1U << shift) - 1));
    const int cluster_shift = has_clusters() ? shift : 0;
    const int block_in_cluster = has_clusters() ? part : 0;
    const int vectors = slice_vectors(job_row_length(job), DTYPE, shift);
    const bool copies_task = cluster_shift > 0 && launch->settings_may_change;
    const uint32_t cluster = block_index() >> launch->split_shift;
    const uint32_t row_in_launch = launch->replicas == 1 ? cluster : cluster / launch->replicas;
    RowIndex index = unmapped_row(job, launch->first_row + row_in_launch);
    const bool mapped = map_row(job, &index);
    const Strip logits = read_strip(job, ARG_LOGITS, &index);
    const Slice slice = slice_of<DTYPE>(&logits, part, vectors);
    // The first logits come from memory while the settings do.
    if (mapped && !job_has(job, ARG_ALLOWED_IDS))
        prefetch_vector(&slice,
                        slice.first_whole + thread_index() * (CACHE_LINE_BYTES / VECTOR_BYTES));

    // Operands are spread over the warps, so that their cache misses overlap.
    if (block_in_cluster == 0 || !copies_task) {
        const int id = lane_index() * WARPS + warp_index();
        bool in_range = true;
        if (id == ARG_TOKEN) chip->task.depth = 0;
        if (id == ARG_TOKEN && is_verifier(job->function))
            in_range = place_in_draft(&chip->task, job, &index);
        else if (id < OPERAND_COUNT)
            in_range = fill_task(&chip->task, job, id, &index, mapped);
        in_range = !warp_ballot(!in_range);
        if (lane_index() == 0) chip->is_in_range[warp_index()] = in_range;
    }
    if (thread_index() == THREADS - 1) {
        chip->task.index = index;
        chip->slice = slice;
        chip->cluster_shift = cluster_shift;
        chip->block_in_cluster = block_in_cluster;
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
    if (copies_task) copy_first_blocks_task<DTYPE>(block_in_cluster, vectors);
    block_sync(); // all of this is written before any is read
    return !warp_ballot(!chip->is_in_range[lane_index() % WARPS]);
}

// Returns false if this thread saw an id out of range.
template <int DTYPE>
DEVICE bool prepare_edits(const Launch *launch, int shift) {
    const Job *job = &launch->job;
    OnChip *chip = on_chip();
    if (launch->patch_capacity == 0 && !job_has(job, ARG_BIAS) && !job_has(job, ARG_ALLOWED) &&
        !job_has(job, ARG_SOFTCAP))
        return true;

    if (history_length(&chip->task) > 0) prefetch_start(ARG_HISTORY);
    prefetch_start(is_all_patches() ? ARG_ALLOWED_IDS : ARG_ALLOWED);
    const bool sparse = has_sparse_edits(&chip->task) || is_all_patches();
    const int words = slice_words(job_row_length(job), DTYPE, shift);
    if (thread_index() == 0) {
        uint32_t *table = launch->workspace
                              ? launch->workspace + block_index() * launch->table_words
                              : (uint32_t *)(chip + 1);
        chip->patches = sparse ? patches_in(table, words, launch->patch_capacity) : Patches{};
        chip->edited = sparse || has_dense_bias(&chip->task) || job_has(job, ARG_ALLOWED) ||
                       has_softcap(&chip->task);
    }
    block_sync(); // the table's place is written before it is read
    return !sparse || build_patches(words, highest_bit(Vector<DTYPE>::SIZE));
}

// What the first pass finds beside the maximum.
DEVICE void plan_first_pass(Row *row, const Job *job) {
    const Filters filters = active_filters(job, on_chip()->task.settings);
    row->takes_fingerprint = needs_fingerprint(job, &filters);
    if (job->from_logits && !is_all_patches()) row->rough_scale = rough_scale_for(&filters);
}

template <int DTYPE>
KERNEL(WIDE_THREADS, 1)
void row_kernel(KERNEL_PARAMETER Launch launch) {
    await_earlier_launch();
    if (ASSERTS_ON && thread_index() == 0) disown_rooms(&on_chip()->owners);
    bool is_alone = false; // with a first pass that other blocks made
    if (LIKELY(launch.stage == STAGE_LEAN)) {
        if (LIKELY(run_lean<DTYPE>(&launch))) return;
        is_alone = true;
    } else if (thread_index() == 0) {
        note_gathered(false, 0, 0, NULL);
    }

    join_cluster();
    Row row;
    bool in_range = false;
    for (;; is_alone = true) {
        const int shift = is_alone ? 0 : launch.split_shift;
        in_range = read_task<DTYPE>(&launch, shift);
        const bool saw_bad_id = in_range && !prepare_edits<DTYPE>(&launch, shift);
        row = Row{DTYPE, 0.0F, 0.0F, false, saw_bad_id, {}, NULL};
        if (in_range) plan_first_pass(&row, &launch.job);
        if (has_clusters() || is_alone || launch.stage == STAGE_WHOLE) break;
        if (!run_stage<DTYPE>(&launch, &row, in_range)) return;
    }
    run_row(&row, &launch.job, &on_chip()->task, in_range);
    leave_cluster();
}

// A verifier's second launch: a thread to each request.
KERNEL(THREADS, BLOCKS_PER_SM)
void settle_kernel(KERNEL_PARAMETER Launch launch) {
    const Job *job = &launch.job;
    await_earlier_launch();
    const int64_t request = (int64_t)block_index() * THREADS + thread_index();
    if (request >= job->shape[0]) return;
    for (Step step = {0, 0, 0}; step.node != NO_NODE;) {
        const RowIndex index = index_of_node(job, request, step.node);
        step = settle_node(job, request, step, read_verdict(job, &index));
    }
}

#endif

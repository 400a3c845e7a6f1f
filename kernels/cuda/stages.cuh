// The passes that blocks share on a card with no clusters, each in a launch of its own.
#ifndef SAMPLER_CUDA_STAGES_CUH
#define SAMPLER_CUDA_STAGES_CUH

#include "gradient.cuh"
#include "maximum.cuh"
#include "meeting.cuh"
#include "total.cuh"
#include "write.cuh"

#include "../common/functions.h"

template <int DTYPE>
DEVICE void scan_for_meeting(Meeting *meeting, int part, int first_vector, float rough_scale) {
    const OnChip *chip = on_chip();
    const bool has_negative_weight = scan_slice<DTYPE>(rough_scale) < 0.0F && !chip->from_logits;
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++) {
        const int tile = own_tile(place);
        if (tile < chip->slice.vectors || part == 0)
            atomic_max(&meeting->tile_keys[(first_vector + tile) & (TILES - 1)],
                       has_negative_weight ? KEY_OF_NAN : key_keeping_nan(chip->tile_maxima[tile]));
    }
    if (lane_index() == 0)
        meeting->rough_shares[part * WARPS + warp_index()] =
            rough_scale > 0.0F ? chip->rough_shares[warp_index()] : RoughShare{0.0F, 0.0F};
}

// These passes read every vector, and so need no bounds. A barrier must follow.
DEVICE void make_all_tiles_hot() {
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++)
        on_chip()->tile_maxima[own_tile(place)] = INFINITY;
}

template <int DTYPE>
DEVICE void weigh_for_meeting(Meeting *meeting, const Job *job) {
    uint32_t key = 0;
    UNROLL
    for (int place = 0; place < TILES_PER_THREAD; place++)
        key = larger_key(key, meeting->tile_keys[own_tile(place)]);
    make_all_tiles_hot();
    const float max = value_of_key(largest_key_of_block(key));
    if (!(fabsf(max) <= FLT_MAX)) return;
    pose_query(drawn_weights(job, &on_chip()->task, max), KEEP_ALL, Range{}, 0, BY_ID);
    const uint64_t total = weigh_row<DTYPE>(false);
    if (thread_index() == 0) atomic_add(&meeting->total, total);
}

// Each thread reads only the tiles that it has made hot.
template <int DTYPE>
DEVICE void write_for_meeting(const Meeting *meeting, bool in_range) {
    const Output output = meeting->output;
    make_all_tiles_hot();
    if (output.kind == OUTPUT_FILL || !in_range)
        fill_slice<DTYPE>(output.fill);
    else
        write_slice<DTYPE>(&output, meeting->cut);
}

// Does this block's share of a launch. Returns whether it is to go on alone, with the whole row.
template <int DTYPE>
DEVICE bool run_stage(const Launch *launch, const Row *row, bool in_range) {
    const Job *job = &launch->job;
    Meeting *meeting = own_meeting(launch);
    const int part = (int)(block_index() & ((1U << launch->split_shift) - 1));
    take_scratch(TILE_MAXIMA);
    if (launch->stage == STAGE_WRITE) {
        write_for_meeting<DTYPE>(meeting, in_range);
        return false;
    }
    if (in_range && launch->stage == STAGE_WEIGH)
        weigh_for_meeting<DTYPE>(meeting, job);
    else if (in_range)
        scan_for_meeting<DTYPE>(
            meeting, part, part * slice_vectors(job_row_length(job), DTYPE, launch->split_shift),
            row->rough_scale);
    if (launch->stage == STAGE_SCAN_ONLY || !is_last_block(launch)) return false;

    const int share_count = WARPS << launch->split_shift;
    collect_meeting(meeting, share_count);
    if (thread_index() == 0) {
        note_gathered(true, share_count, meeting->total, job_has(job, OUT_DENSE) ? meeting : NULL);
        meeting->total = 0;
    }
    return true;
}

#endif

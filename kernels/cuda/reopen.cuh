// Changes what the loader gives of a row that has had its first pass, so that it needs another.
#ifndef SAMPLER_CUDA_REOPEN_CUH
#define SAMPLER_CUDA_REOPEN_CUH

#include "maximum.cuh"

// Undoes all that a first pass and later steps left on chip. Every block must be done with them,
// and a barrier must follow.
DEVICE void forget_first_pass() {
    OnChip *chip = on_chip();
    if (thread_index() == 0) {
        chip->list_floor = chip->sorted_floor = NOTHING_LISTED;
        chip->rough_total = 0;
        if (!has_clusters()) chip->gathered_total = 0;
        chip->overflowing = 0;
    }
    chip->groups_by_depth[thread_index()] = 0;
}

// The Row without what only its first pass needed, which then takes no registers.
DEVICE Row after_first_pass(Row row) {
    row.rough_scale = 0.0F;
    row.takes_fingerprint = row.saw_bad_id = false;
    return row;
}

INLINE uint64_t backend_broadcast(Row *row, uint64_t word) {
    return cluster_total(row_worker(row) == 0 ? word : 0);
}

// The broadcast before it has seen every block out of the race.
INLINE bool backend_forget_edits(Row *row) {
    OnChip *chip = on_chip();
    if (!chip->edited) return false;
    block_sync(); // every thread has seen that there were edits
    if (thread_index() == 0) {
        chip->edited = has_softcap(&chip->task);
        chip->patches = Patches{};
        chip->task.strips[ARG_BIAS - FIRST_VECTOR_ARG].given = false;
        chip->task.strips[ARG_ALLOWED - FIRST_VECTOR_ARG].given = false;
        chip->task.strips[ARG_ALLOWED_IDS - FIRST_VECTOR_ARG].given = false;
    }
    forget_first_pass();
    block_sync(); // all of this is written before any is read
    *row = after_first_pass(*row);
    return true;
}

template <int DTYPE>
DEVICE_CALL void hide_tokens(Priority hidden) {
    OnChip *chip = on_chip();
    cluster_total(0); // sees every block out of the last step
    if (thread_index() == 0) {
        if (!chip->edited) chip->patches = Patches{};
        chip->patches.hidden = hidden;
        chip->edited = true;
    }
    forget_first_pass();
    if (is_all_patches()) clear_tile_keys();
    block_sync(); // all of this is written before any is read
    if (is_all_patches()) {
        raise_tile_keys(highest_bit(Vector<DTYPE>::SIZE));
        block_sync(); // the tiles' keys are complete before they are read
    }
}

INLINE float backend_hide(Row *row, Priority hidden) {
    *row = after_first_pass(*row);
    FOR_DTYPE(row, hide_tokens, hidden);
    return backend_max(row);
}

#endif

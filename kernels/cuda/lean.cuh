// The lean path, for what servers send: one token from each row of plain logits, under temperature,
// min_p, top_p and a small top_k. All of a row's blocks make the first pass, and one does the rest.
// A row that it cannot finish goes on to the general code, in that block.
#ifndef SAMPLER_CUDA_LEAN_CUH
#define SAMPLER_CUDA_LEAN_CUH

#include "fingerprint.cuh"
#include "groups.cuh"
#include "lean_list.cuh"
#include "lean_scan.cuh"
#include "race.cuh"
#include "select.cuh"
#include "total.cuh"

#include "../common/functions.h"

// nvcc 12.0 loads the kernel's parameter as it would any memory, and then holds its fields in
// registers until they spill. So it gets them anew for each step, which would only slow nvcc 13's
// code.
#if __CUDACC_VER_MAJOR__ == 12
constexpr bool RELOADS_FIELDS = true;
#else
constexpr bool RELOADS_FIELDS = false;
#endif

// The rules of kernels/common take a job and a task. These two are mostly constants, so that the
// compiler drops every rule that cannot apply, and they take no memory.
DEVICE void fill_lean_job(Job *job, const LeanJob *lean) {
    *job = Job{};
    job->function = FUNCTION_SAMPLE;
    job->from_logits = job->races = true;
    job->first_array_word = 1;
    job->order = lean->order;
    job->keep_ties = lean->keep_ties;
    job->seed_per_row = lean->seed_per_row;
    job->takes_fingerprint = lean->takes_fingerprint;
    job->row_length = lean->length;
    job->first_row = lean->first_subsequence;
}

DEVICE void fill_lean_task(Task *task, const LeanJob *lean, uint32_t row) {
    *task = Task{};
    task->index.number = row;
#define AS_DEFAULT(ID, ...)                                                                        \
    task->settings[ARG_##ID] = setting_of(ARG_##ID, default_number(ARG_##ID));
    REAL_OPERANDS(AS_DEFAULT)
    INTEGER_OPERANDS(AS_DEFAULT)
#define AS_SCALAR(ID) task->settings[ARG_##ID] = lean->settings[LEAN_##ID];
    LEAN_SETTINGS(AS_SCALAR)
#define AS_READ(ID) task->settings[ARG_##ID] = on_chip()->task.settings[ARG_##ID];
    if (lean->has_arrays) {
        LEAN_SETTINGS(AS_READ)
    }
    task->strips[ARG_LOGITS - FIRST_VECTOR_ARG].length = lean->length;
    task->strips[OUT_TOKENS - FIRST_VECTOR_ARG] =
        Strip{lean->tokens + row * lean->tokens_stride, 0, 1, lean->tokens_dtype, true, false};
#undef AS_DEFAULT
#undef AS_SCALAR
#undef AS_READ
}

// One copy of the conversions, for the rarer dtypes.
DEVICE_CALL Number fetch_number(const char *address, int dtype, bool is_real) {
    Number number;
    if (is_real)
        number.real = read_double(address, dtype);
    else
        number.integer = read_integer(address, dtype);
    return number;
}

// A warp to each setting, so that their trips to memory overlap. The last warps have the fewest
// tiles. A barrier must follow.
DEVICE void read_lean_settings(const Launch *launch, const Job *rules, uint32_t row) {
    static_assert((int)LEAN_SETTING_COUNT <= WARPS, "a warp to each");
    OnChip *chip = on_chip();
    if (lane_index() > 0 || warp_index() >= WARPS) return;
    const int place = (WARPS - 1 - warp_index()) % LEAN_SETTING_COUNT;
    const LeanArray array = launch->lean.arrays[place];
    const bool is_real = place < LEAN_TOP_K;
    bool in_range = true;
    int64_t index = row;
    if (launch->lean.has_slots) {
        const int64_t number = launch->first_row + row;
        RowIndex mapped = {number, {number, 0, 0, 0}, number, number};
        in_range = map_row(&launch->job, &mapped);
        if (array.by_slot) index = mapped.slot;
    }
    const bool is_read = array.given && in_range && warp_index() >= WARPS - LEAN_SETTING_COUNT;
    const char *outside = (const char *)array.place; // NOLINT(performance-no-int-to-ptr)
    const char *address =
        (array.is_inline ? (const char *)launch->job.words + array.place : outside) +
        index * array.stride;
    Number number = {};
    if (is_read && array.dtype == SAMPLER_INT64 && !is_real)
        number.integer = read_integer(address, SAMPLER_INT64);
    else if (is_read && array.dtype == SAMPLER_INT32 && !is_real)
        number.integer = read_integer(address, SAMPLER_INT32);
    else if (is_read && array.dtype == SAMPLER_FLOAT32)
        number.real = read_float(address, SAMPLER_FLOAT32);
    else if (is_read)
        number = fetch_number(address, array.dtype, is_real);
    number.integer = read_once(number.integer);
#define AS_CASE(ID)                                                                                \
    if (warp_index() == WARPS - 1 - LEAN_##ID) {                                                   \
        in_range &= !is_read || number_in_range(rules, ARG_##ID, number);                          \
        chip->task.settings[ARG_##ID] =                                                            \
            is_read && in_range ? setting_of(ARG_##ID, number) : launch->lean.settings[LEAN_##ID]; \
    }
    LEAN_SETTINGS(AS_CASE)
#undef AS_CASE
    chip->is_in_range[warp_index()] = in_range;
}

template <int DTYPE>
DEVICE_CALL void read_spaced_logits(Slice slice) {
    note_spaced_logits(
        key_of(packed_logit<DTYPE>(&slice, fingerprint_id(lane_index(), slice.length))));
}

// All that the block that goes on can do before it has the tiles. A barrier must follow.
template <int DTYPE>
DEVICE void prepare_lean_list(const Launch *launch, uint32_t row, const Slice *slice) {
    const LeanJob *lean = &launch->lean;
    OnChip *chip = on_chip();
    take_scratch(TILE_MAXIMA);
    take_scratch(LEAN_LIST);
    if (thread_index() < DEPTHS) chip->groups_by_depth[thread_index()] = 0;
    if (thread_index() < FINALISTS) chip->lean_list.tokens[thread_index()] = 0;
    if (thread_index() == 0) {
        chip->slice = *slice;
        if (RELOADS_FIELDS) {
            chip->task.index.number = row;
            chip->share_count = lean_share_count(launch);
        }
        chip->edited = chip->task.strips[ARG_ALLOWED_IDS - FIRST_VECTOR_ARG].given = false;
        chip->list_floor = chip->hot_count = chip->staged_count = chip->finalist_count = 0;
    }
    if (lean->takes_fingerprint && warp_index() == WARPS - 1) read_spaced_logits<DTYPE>(*slice);
}

DEVICE int share_count_of(const Launch *launch) {
    return RELOADS_FIELDS ? on_chip()->share_count : lean_share_count(launch);
}

// Each thread's tiles are one group. Gives the row's maximum, and counts the groups by depth.
DEVICE float count_lean_groups() {
    float own = on_chip()->tile_maxima[own_tile(0)];
    UNROLL
    for (int place = 1; place < TILES_PER_THREAD; place++)
        own = max_keeping_nan(own, on_chip()->tile_maxima[own_tile(place)]);
    const uint32_t key = key_keeping_nan(own);
    const uint32_t max_key = largest_key_of_block(key);
    count_group(key, max_key, true);
    block_sync(); // the counts are complete
    return value_of_key(max_key);
}

// Races first, and then asks whether top_p keeps the winner, which spares the search for its cut.
DEVICE int race_in_lean_nucleus(const Launch *launch, Row *row, const Filters *filters,
                                Measure weights, Prefix prefix, const Race *race) {
    LeanRow *lean = row->lean;
    Nucleus nucleus = {weights, filters->top_p, filters->keep_ties, UNKNOWN_BOUNDS};
    if (LIKELY(prefix.base >= lean->floor)) {
        nucleus.whole.low = nucleus.whole.high = weigh_lean_list(prefix.base);
    } else if (filters->top_p != TOP_P_OFF) {
        const uint64_t total =
            total_of_gathered_shares(share_count_of(launch), weights.scale, lean->max);
        if (prefix.base > KEEP_ALL || total == 0) return NO_WINNER;
        nucleus.whole = rough_bounds(total, lean->length);
        if (weigh_lean_list(KEEP_ALL) > fraction_of(nucleus.whole.high, nucleus.top_p))
            prefix.cut = shorter_cut(prefix.cut, lean->floor);
    }
    return race_in_nucleus(row, nucleus, race->measure, prefix.cut, &race->random);
}

// At any maximum up to 2^100 and at an ordinary temperature, only the shift depends on the maximum.
DEVICE Measure shifted_to(float max, const Measure *at_zero) {
    return Measure{MEASURE_LOGITS, 1.0F, shift_for(max, 1.0F), at_zero->scale, 0.0F};
}

template <int DTYPE>
DEVICE int draw_lean_token(const Launch *launch, const Job *job, const Task *task,
                           const Slice *slice) {
    // Tuned: with no top_k, a list of about so many mostly holds all that a filter keeps.
    constexpr int USUAL_GROUPS = 48;
    // This much is done while the tiles are on their way.
    const Filters filters = active_filters(job, task->settings);
    const Measure drawn_at_zero = drawn_weights(job, task, 0.0F);
    const Measure at_zero =
        filters.temperature == 1.0F ? measure_logits(0.0F, 1.0F) : drawn_at_zero;
    const bool is_ordinary =
        drawn_at_zero.prescale == 1.0F &&
        !(launch->lean.has_arrays && warp_ballot(!on_chip()->is_in_range[lane_index() % WARPS]));
    receive_tiles(launch);

    const float max = count_lean_groups();
    if (!LIKELY(is_ordinary && fabsf(max) <= 0x1p100F)) return NO_WINNER;
    LeanRow lean = {slice->length, max, NOTHING_LISTED, 0, 0, false};
    Row row = {DTYPE, 0.0F, max, true, false, {}, &lean};
    start_protocol(&row.protocol, task);
    set_stage(&row.protocol, ROW_OPEN);
    const Measure weights = shifted_to(max, &at_zero);
    const Race race = {shifted_to(max, &drawn_at_zero),
                       draw_randomness(job, task, row_offset(&row, job, task, max)), 0, 0.0F};

    const Priority floor =
        cut_at_depth_of(filters.top_k > 0 ? filters.top_k : USUAL_GROUPS, max, true);
    const int count = collect_lean_list<DTYPE>(slice, launch->lean.layers, priority_value(floor));
    if (!LIKELY(count <= FINALISTS)) return NO_WINNER;
    lean.floor = floor;
    judge_lean_list(&lean, count, &filters, &weights, &race);

    const Prefix prefix = kept_prefix(&row, job, task->settings, max);
    if (!LIKELY(!lean.has_given_up)) return NO_WINNER;
    if (keeps_one_token(&filters)) return priority_id(prefix.cut);
    const int winner = race_in_lean_nucleus(launch, &row, &filters, weights, prefix, &race);
    return lean.has_given_up ? NO_WINNER : winner;
}

// Returns false where this thread is to go on to the general code.
template <int DTYPE>
DEVICE bool run_lean(const Launch *launch) {
    const LeanJob *given = &launch->lean;
    const uint32_t row = block_index() >> launch->split_shift;
    const int part = (int)(block_index() - (row << launch->split_shift));
    const int block_tiles = TILES >> launch->split_shift;
    const int tile = part * block_tiles + thread_index();
    const Slice slice =
        whole_slice<DTYPE>(given->logits + row * given->logits_stride, given->length);
    Batch batch;
    load_batch(&batch, &slice, first_whole_of(&slice, tile),
               thread_index() < block_tiles ? wholes_end(&slice) : 0);

    const bool may_go_on = part == 0 || !has_clusters();
    if (is_in_cluster(launch)) {
        if (part == 0 && thread_index() == 0)
            open_mailbox(&on_chip()->mailbox, (int)(TILES * sizeof(float) +
                                                    lean_share_count(launch) * sizeof(RoughShare)));
        announce_start();
    }
    Job job;
    Task task;
    fill_lean_job(&job, given);
    if (given->has_arrays && (may_go_on || given->may_weigh)) read_lean_settings(launch, &job, row);
    if (may_go_on) prepare_lean_list<DTYPE>(launch, row, &slice);
    const int end = (part + 1) * block_tiles;
    if (is_in_cluster(launch)) await_starts();
    if (given->may_weigh) {
        if (given->has_arrays) block_sync(); // the settings are written before any is read
        fill_lean_task(&task, given, row);
        const Filters filters = active_filters(&job, task.settings);
        const Rough rough =
            scan_tiles<DTYPE, true>(launch, &slice, tile, end, &batch, rough_scale_for(&filters));
        hand_over_share(launch, part, rough.scale > 0.0F ? share_of_warp(rough) : RoughShare{});
    } else {
        scan_tiles<DTYPE, false>(launch, &slice, tile, end, &batch, 0.0F);
    }
    if (!goes_on(launch, part)) return true;

    if (RELOADS_FIELDS) fill_lean_job(&job, given);
    fill_lean_task(&task, given, row);
    const int token = draw_lean_token<DTYPE>(launch, &job, &task, &slice);
    if (LIKELY(token != NO_WINNER)) {
        if (RELOADS_FIELDS) fill_lean_task(&task, given, (uint32_t)on_chip()->task.index.number);
        if (thread_index() == 0) write_token(&task, 0, token);
        return true;
    }
    block_sync(); // the lean path is done with the chip
    if (thread_index() == 0) note_gathered(true, share_count_of(launch), 0, NULL);
    return false;
}

#endif

// The measure of a cut, from the list or from the row.
#ifndef SAMPLER_CUDA_TOTAL_CUH
#define SAMPLER_CUDA_TOTAL_CUH

#include "histogram.cuh"
#include "lean_row.cuh"
#include "shortlist.cuh"

template <int DTYPE>
DEVICE_CALL Vector<DTYPE> residual_of(Vector<DTYPE> weights, int id) {
    const Vector<DTYPE> draft = fetch_beside<DTYPE>(ARG_DRAFT_PROBS, id);
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        weights.at[i] = residual_weight(&on_chip()->query.measure, weights.at[i], draft.at[i]);
    return weights;
}

// What each of a vector's tokens adds to the query's total.
template <int DTYPE>
DEVICE Vector<DTYPE> weigh_vector(uint4 raw, int vector) {
    constexpr int SIZE = Vector<DTYPE>::SIZE;
    const Vector<DTYPE> logits = logits_of<DTYPE>(raw, vector);
    const int id = vector_id<DTYPE>(&on_chip()->slice, vector);
    const Measure *measure = &on_chip()->query.measure;
    const Priority cut = on_chip()->query.cut;
    Vector<DTYPE> weights = weights_of(measure, logits);
    // A token at -inf has no weight anyway.
    if (cut != KEEP_ALL || measure->kind == MEASURE_COUNT) {
        const Threshold threshold = threshold_of(cut);
        UNROLL
        for (int i = 0; i < SIZE; i++)
            weights.at[i] = or_zero(keeps(&threshold, logits.at[i], id + i), weights.at[i]);
    }
    return measure->kind == MEASURE_RESIDUAL ? residual_of<DTYPE>(weights, id) : weights;
}

// For a draw, a slice is cut into at most BINS segments of 2^this vectors, a chunk or more.
DEVICE int segment_shift() {
    return highest_bit((uint64_t)larger(on_chip()->slice.vectors - 1, BINS * CHUNK - 1)) -
           highest_bit(BINS - 1);
}

// Where unfiltered rows spend their time: logits as they lie, with all of a lane's loads in flight.
template <int DTYPE>
DEVICE uint64_t weigh_plain_chunk(const Measure *measure, const char *address) {
    uint4 raw[CHUNK_ROUNDS];
    UNROLL
    for (int round = 0; round < CHUNK_ROUNDS; round++)
        raw[round] = load_16_bytes(address + (ptrdiff_t)round * WARP_LANES * VECTOR_BYTES);
    Tally tally = empty_tally();
    UNROLL
    for (uint4 each : raw)
        tally_vector(&tally, weights_as(MEASURE_LOGITS, measure, unpack<DTYPE>(each)));
    return tally_value(tally.high, tally.low, CHUNK_ROUNDS * Vector<DTYPE>::SIZE);
}

template <int DTYPE>
DEVICE uint64_t weigh_chunk(int first) {
    const float lowest = priority_value(on_chip()->query.cut);
    uint64_t total = 0;
    NO_UNROLL
    for (int vector = first; vector < first + CHUNK; vector += WARP_LANES)
        if (is_hot(vector, lowest))
            total +=
                vector_total(weigh_vector<DTYPE>(fetch<DTYPE>(&on_chip()->slice, vector), vector));
    return total;
}

// The query's total. With `by_segment`, also leaves each segment's total in its bin.
template <int DTYPE>
DEVICE_CALL uint64_t weigh_row(bool by_segment) {
    const OnChip *chip = on_chip();
    const Slice *slice = &chip->slice;
    const Measure measure = chip->query.measure;
    const bool is_plain =
        measure.kind == MEASURE_LOGITS && chip->query.cut == KEEP_ALL && !chip->edited;
    const int shift = segment_shift();
    uint64_t total = 0;
    if (by_segment) clear_bins(SEGMENT_TOTALS);
    for (int chunk = warp_index() * CHUNK; chunk < slice->vectors; chunk += WARPS * CHUNK) {
        const int first = chunk + lane_index();
        const uint64_t amount =
            is_plain && is_whole(slice, chunk) && is_whole(slice, chunk + CHUNK - 1)
                ? weigh_plain_chunk<DTYPE>(&measure, whole_address(slice, first))
                : weigh_chunk<DTYPE>(first);
        total += amount;
        if (!by_segment) continue;
        const uint64_t chunk_total = warp_total(amount);
        if (lane_index() == 0) add_to_bin(chunk >> shift, chunk_total);
    }
    return cluster_total(total);
}

DEVICE_CALL uint64_t weigh_long_list(Measure measure, Priority cut) {
    uint64_t total = 0;
    NO_UNROLL
    for (int first = thread_index(); first < on_chip()->listed;
         first += LaneWeights::SIZE * THREADS)
        total += vector_total(weigh_listed(&measure, cut, first).weights);
    return block_total(total);
}

// The list does not serve many draws, as each would search it anew, nor a residual, as it holds no
// draft probabilities.
DEVICE bool suits_list(const Measure *measure, bool for_draw) {
    return measure->kind != MEASURE_RESIDUAL && !(for_draw && strip(OUT_TOKENS)->length != 1);
}

INLINE uint64_t backend_total(Row *row, Measure measure, Priority cut, bool is_kept_set) {
    if (row->lean) return give_up(row->lean);
    if (!has_clusters() && cut == KEEP_ALL && is_plain_weight(measure) && on_chip()->gathered_total)
        return on_chip()->gathered_total;
    const bool for_draw = is_kept_set && strip(OUT_TOKENS)->given;
    if (suits_list(&measure, for_draw)) {
        if (cut > KEEP_ALL && !is_sorted(cut)) FOR_DTYPE(row, try_to_list, cut, row->max);
        if (is_sorted(cut))
            return warp_total(vector_total(weigh_finalists(measure, cut, BY_PRIORITY)));
        if (is_listed(cut)) return weigh_long_list(measure, cut);
    }
    pose_query(measure, cut, Range{}, 0, BY_ID);
    return FOR_DTYPE(row, weigh_row, for_draw);
}

#endif

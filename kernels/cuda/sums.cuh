// All the sums that score a row, from the list or in one pass.
#ifndef SAMPLER_CUDA_SUMS_CUH
#define SAMPLER_CUDA_SUMS_CUH

#include "moments.cuh"
#include "stow.cuh"

// One thread's share. No row is long enough for a count to carry into the other's half.
typedef struct {
    uint64_t total;
    uint64_t spread;
    uint64_t counts; // kept, and above it ahead
} OwnSums;

typedef struct {
    Tally total;
    Tally spread;
    uint32_t kept;
    uint32_t ahead;
} Tallies;

DEVICE Tallies empty_tallies() { return Tallies{empty_tally(), empty_tally(), 0, 0}; }

// A token that is not kept comes as -inf.
DEVICE void tally_token(Tallies *tallies, const Measure *measure, bool with_spread, float logit,
                        bool is_ahead) {
    const float gap = logit_gap(measure, logit);
    const float weight = exp2_of_product(gap, measure->scale);
    tally_add(&tallies->total, weight);
    if (with_spread) tally_add_spread(&tallies->spread, weight, log2_weight(measure, gap));
    tallies->kept += logit > -INFINITY;
    tallies->ahead += is_ahead;
}

DEVICE void add_tallies(OwnSums *own, const Tallies *tallies, bool with_spread, int terms) {
    own->total += tally_value(tallies->total.high, tallies->total.low, terms);
    if (with_spread) own->spread += tally_value(tallies->spread.high, tallies->spread.low, terms);
    own->counts += (uint64_t)tallies->ahead << 32 | tallies->kept;
}

DEVICE Sums sums_from(OwnSums all) {
    return Sums{all.total, all.spread, (uint32_t)all.counts, all.counts >> 32};
}

DEVICE_CALL Sums sum_list(SumsQuery query) {
    OwnSums own = {0, 0, 0};
    NO_UNROLL
    for (int place = thread_index(); place < on_chip()->listed; place += THREADS) {
        const Priority token = listed_token(place);
        Tallies tallies = empty_tallies();
        tally_token(&tallies, &query.weights, query.with_spread,
                    token >= query.cut ? priority_value(token) : -INFINITY, token >= query.ahead);
        add_tallies(&own, &tallies, query.with_spread, 1);
    }
    return sums_from(OwnSums{block_total(own.total),
                             query.with_spread ? block_total(own.spread) : 0,
                             block_total(own.counts)});
}

// Where a trainer's rows spend their time: logits as they lie, with all of a lane's loads in
// flight. Tokens from `lowest` up are ahead.
template <int DTYPE, bool WITH_SPREAD>
DEVICE void sum_plain_chunk(OwnSums *own, const Measure *measure, float lowest,
                            const char *address) {
    uint4 raw[CHUNK_ROUNDS];
    UNROLL
    for (int round = 0; round < CHUNK_ROUNDS; round++)
        raw[round] = load_16_bytes(address + (ptrdiff_t)round * WARP_LANES * VECTOR_BYTES);
    Tallies tallies = empty_tallies();
    // Unrolled, this would take most of the registers.
    NO_UNROLL
    for (int round = 0; round < CHUNK_ROUNDS; round++) {
        const Vector<DTYPE> logits = unpack<DTYPE>(raw[0]);
        UNROLL
        for (float logit : logits.at)
            tally_token(&tallies, measure, WITH_SPREAD, logit, logit >= lowest);
        UNROLL
        for (int i = 1; i < CHUNK_ROUNDS; i++) raw[i - 1] = raw[i];
    }
    add_tallies(own, &tallies, WITH_SPREAD, CHUNK_ROUNDS * Vector<DTYPE>::SIZE);
}

// For the query that was posed.
template <int DTYPE>
DEVICE void sum_vector(OwnSums *own, Priority ahead_cut, bool with_spread, int vector) {
    const Slice *slice = &on_chip()->slice;
    const Vector<DTYPE> logits = logits_of<DTYPE>(fetch<DTYPE>(slice, vector), vector);
    const int id = vector_id<DTYPE>(slice, vector);
    const Threshold kept = threshold_of(on_chip()->query.cut);
    const Threshold ahead = threshold_of(ahead_cut);
    Tallies tallies = empty_tallies();
    UNROLL
    for (int i = 0; i < Vector<DTYPE>::SIZE; i++)
        tally_token(&tallies, &on_chip()->query.measure, true,
                    keeps(&kept, logits.at[i], id + i) ? logits.at[i] : -INFINITY,
                    keeps(&ahead, logits.at[i], id + i));
    add_tallies(own, &tallies, with_spread, Vector<DTYPE>::SIZE);
}

template <int DTYPE>
DEVICE_CALL Sums sum_row(Priority ahead, bool with_spread) {
    const OnChip *chip = on_chip();
    const Slice *slice = &chip->slice;
    OwnSums own = {0, 0, 0};
    NO_UNROLL
    for (int chunk = warp_index() * CHUNK; chunk < slice->vectors; chunk += WARPS * CHUNK) {
        const int first = chunk + lane_index();
        const int ties_left = priority_id(ahead) - vector_id<DTYPE>(slice, chunk);
        if (chip->query.cut == KEEP_ALL && !chip->edited && is_whole(slice, chunk) &&
            is_whole(slice, chunk + CHUNK - 1) &&
            !is_below(ties_left, CHUNK * Vector<DTYPE>::SIZE)) {
            const Measure measure = chip->query.measure;
            const float lowest =
                ties_left < 0 ? next_above(priority_value(ahead)) : priority_value(ahead);
            if (with_spread)
                sum_plain_chunk<DTYPE, true>(&own, &measure, lowest, whole_address(slice, first));
            else
                sum_plain_chunk<DTYPE, false>(&own, &measure, lowest, whole_address(slice, first));
            continue;
        }
        NO_UNROLL
        for (int vector = first; vector < first + CHUNK; vector += WARP_LANES)
            if (is_hot(vector, priority_value(chip->query.cut)))
                sum_vector<DTYPE>(&own, ahead, with_spread, vector);
    }
    return sums_from(OwnSums{cluster_total(own.total), with_spread ? cluster_total(own.spread) : 0,
                             cluster_total(own.counts)});
}

INLINE Sums backend_sums(Row *row, const SumsQuery *query) {
    if (query->cut > KEEP_ALL) FOR_DTYPE(row, try_to_list, query->cut, row->max);
    if (is_listed(query->cut)) return sum_list(*query);
    pose_query(query->weights, query->cut, Range{}, 0, BY_ID);
    return FOR_DTYPE(row, sum_row, query->ahead, query->with_spread);
}

#endif

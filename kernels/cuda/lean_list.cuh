// The lean path's primitives. One list of the likely tokens answers nearly every question. Each of
// them is weighed and timed once, and then each warp answers on its own, with no barrier.
#ifndef SAMPLER_CUDA_LEAN_LIST_CUH
#define SAMPLER_CUDA_LEAN_LIST_CUH

#include "finalists.cuh"
#include "rivals.cuh"
#include "rough.cuh"

enum { FINALISTS_PER_LANE = FINALISTS / WARP_LANES, PLACE_BITS = 8 };

DEVICE void stage_vector(int vector, uint4 raw) {
    HotVectors *hot = &on_chip()->hot_vectors;
    const uint32_t place = atomic_add(&on_chip()->finalist_count, 1);
    if (place >= FINALISTS) return;
    hot->raw[place] = raw;
    hot->vectors[place] = vector;
}

// A row's first and last vector may reach past it.
template <int DTYPE>
DEVICE_CALL void stage_ends() {
    const Slice *slice = &on_chip()->slice;
    const int vector = thread_index() * (slice->vectors - 1);
    if (thread_index() < smaller(2, slice->vectors) && !is_whole(slice, vector))
        stage_vector(vector, fetch_partial<DTYPE>(slice, vector));
}

// Copies the vectors that reach `lowest` on chip. Returns how many, even where they do not fit.
template <int DTYPE>
DEVICE int stage_hot_vectors(const Slice *slice, Layers layers, float lowest) {
    // Enough for all but the longest lists of 128,256 tokens in one trip.
    constexpr int AT_ONCE = DTYPE == SAMPLER_FLOAT32 ? 5 : 3;
    const int tiles = list_tiles([=](int, float max) { return max >= lowest; });
    if (tiles > FINALISTS) return tiles;
    take_scratch(HOT_VECTORS);
    if (slice->wholes != slice->vectors) stage_ends<DTYPE>();
    NO_UNROLL
    for (int number = thread_index(); number < tiles * layers.count; number += AT_ONCE * THREADS) {
        int vectors[AT_ONCE];
        uint4 raw[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            vectors[i] = hot_vector(number + i * THREADS, tiles, layers);
            raw[i] = padding_vector<DTYPE>();
            if (is_whole(slice, vectors[i]))
                raw[i] = load_16_bytes(whole_address(slice, vectors[i]));
        }
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (vector_max<DTYPE>(raw[i]) >= lowest) stage_vector(vectors[i], raw[i]);
    }
    block_sync(); // the vectors are all staged
    return (int)on_chip()->finalist_count;
}

// Lists the tokens from `lowest` up, and returns how many there are, even where they do not fit.
// The list's padding of 0 and the counts are cleared before. Likely tokens bunch in a few vectors,
// so a thread takes an element and not a vector.
template <int DTYPE>
DEVICE int collect_lean_list(const Slice *slice, Layers layers, float lowest) {
    constexpr uint32_t SIZE = Vector<DTYPE>::SIZE;
    OnChip *chip = on_chip();
    const int vectors = stage_hot_vectors<DTYPE>(slice, layers, lowest);
    if (vectors > FINALISTS) return vectors;
    NO_UNROLL
    for (uint32_t element = thread_index(); element < vectors * SIZE; element += THREADS) {
        const float logit = read_float(
            (const char *)chip->hot_vectors.raw + element * (VECTOR_BYTES / SIZE), DTYPE);
        const int id = vector_id<DTYPE>(slice, chip->hot_vectors.vectors[element / SIZE]) +
                       (int)(element % SIZE);
        if (!(logit >= lowest)) continue;
        const uint32_t place = atomic_add(&chip->staged_count, 1);
        if (place < FINALISTS) chip->lean_list.tokens[place] = priority_of(logit, id);
    }
    block_sync(); // the tokens are all collected
    return (int)chip->staged_count;
}

// As a tally of no terms, so that tokens can be left out of a sum.
DEVICE Tally weight_in_halves(float weight) {
    Tally tally = {-bits_of(HIGH_ROUNDER), -bits_of(LOW_ROUNDER)};
    tally_add(&tally, weight);
    return tally;
}

// times_of, by two neighbouring lanes, of which the first gets it. That one draws for the bucket,
// and the other for the token.
DEVICE float time_by_pair(const Randomness *random, int id) {
    const bool is_for_bucket = lane_index() % 2 == 0;
    const int bucket = id >> BUCKET_BITS;
    const PhiloxWords words =
        philox(random, is_for_bucket ? FIRST_BUCKET_DRAW + bucket / 2 : FIRST_TOKEN_DRAW + id);
    const bool takes_last_words = is_for_bucket && bucket % 2;
    const BucketStart start = bucket_start_of(takes_last_words ? words.at[2] : words.at[0],
                                              takes_last_words ? words.at[3] : words.at[1]);
    const float later = float_of(warp_shuffle(bits_of(start.time), lane_index() | 1)) * BUCKET;
    return start.first == (uint32_t)id % BUCKET ? start.time : start.time + later;
}

// How many of the listed tokens are ahead of one, by two neighbouring lanes.
DEVICE int count_ahead_by_pair(Priority token, int count) {
    constexpr int AT_ONCE = 8;
    uint32_t ahead = 0;
    NO_UNROLL
    for (int first = lane_index() % 2 * AT_ONCE; first < count; first += 2 * AT_ONCE) {
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            ahead += is_less(token, on_chip()->lean_list.tokens[first + i]);
    }
    return (int)(ahead + warp_shuffle(ahead, lane_index() ^ 1));
}

// Ranks, weighs and times each token. `weights` are top_p's, and the race has its own. A lead
// carries its token's place in its lowest bits.
DEVICE void judge_lean_list(LeanRow *lean, int count, const Filters *filters,
                            const Measure *weights, const Race *race) {
    static_assert(THREADS == 2 * FINALISTS && FINALISTS <= 1 << PLACE_BITS, "two to a token");
    LeanList *list = &on_chip()->lean_list;
    const uint32_t place = (uint32_t)thread_index() / 2;
    const Priority token = list->tokens[place];
    const float logit = priority_value(token);
    Lead lead = 0;
    if (warp_index() * (WARP_LANES / 2) < count) {
        const int id = priority_id(token);
        if (filters->top_k > 0 && count_ahead_by_pair(token, count) == filters->top_k - 1 &&
            thread_index() % 2 && token != 0)
            on_chip()->list_floor = token;
        if (!keeps_one_token(filters))
            lead = lead_of(scores_of(&race->measure, token != 0 ? logit : lean->max,
                                     time_by_pair(&race->random, id)),
                           id);
    }
    if (thread_index() % 2 == 0) {
        list->weights[place] = weight_in_halves(logit_weight(weights, logit));
        list->leads[place] = lead << PLACE_BITS | place;
    }
    block_sync(); // all of that is written before any is read
    lean->kth = on_chip()->list_floor;
}

DEVICE int lean_place(int i) { return lane_index() * FINALISTS_PER_LANE + i; }

// The weight of the listed tokens that the cut keeps.
DEVICE uint64_t weigh_lean_list(Priority cut) {
    const LeanList *list = &on_chip()->lean_list;
    ASSERT(owns_scratch(LEAN_LIST));
    Tally own = empty_tally();
    UNROLL
    for (int i = 0; i < FINALISTS_PER_LANE; i++) {
        const Tally weight = list->weights[lean_place(i)];
        if (list->tokens[lean_place(i)] >= cut)
            own = Tally{own.high + weight.high, own.low + weight.low};
    }
    return tally_value(warp_sum(own.high), warp_sum(own.low), 0);
}

// The only count that is asked for is top_k.
DEVICE Priority select_in_lean_list(LeanRow *lean, const Measure *measure, uint64_t,
                                    Priority within) {
    ASSERT(measure->kind == MEASURE_COUNT);
    if (lean->floor == NOTHING_LISTED || (lean->kth == 0 && lean->floor > within)) give_up(lean);
    return lean->floor == NOTHING_LISTED ? within : shorter_cut(lean->kth, within);
}

template <int DTYPE>
DEVICE int race_lean_list(LeanRow *lean, const Measure *measure, Priority cut,
                          const Randomness *random) {
    const LeanList *list = &on_chip()->lean_list;
    ASSERT(owns_scratch(LEAN_LIST));
    uint64_t best = 0;
    UNROLL
    for (int i = 0; i < FINALISTS_PER_LANE; i++) {
        const uint64_t lead = list->leads[lean_place(i)];
        if (list->tokens[lean_place(i)] >= cut && lead > best) best = lead;
    }
    best = warp_max_wide(best);
    lean->winner = list->tokens[best % FINALISTS];
    // Only a row that changed leaves no winner.
    if (LIKELY(cut >= lean->floor)) return smaller(priority_id(lean->winner), lean->length - 1);

    const Race race = {*measure, *random, cut, priority_value(lean->floor - 1)};
    const Lead listed = better_lead(best >> PLACE_BITS, NO_LEAD);
    const Lead lead = race_rivals<DTYPE>(race, listed);
    if (priority_id(lead) != priority_id(lean->winner)) lean->winner = 0;
    return priority_id(lead);
}

// Bounds on the weight of a cut that reaches beyond the list, from a rough pass over its tiles.
template <int DTYPE>
DEVICE_CALL Bounds weigh_cut_roughly(float scale, float max, Priority cut) {
    constexpr int AT_ONCE = TILES_PER_THREAD;
    const Slice own_slice = on_chip()->slice;
    const Slice *slice = &own_slice;
    const Threshold threshold = threshold_of(cut);
    Rough rough = start_rough(scale);
    raise_anchor(&rough, max * scale);
    const auto weigh = [&](uint4 raw, int vector) {
        Vector<DTYPE> logits = unpack<DTYPE>(raw);
        const int id = vector_id<DTYPE>(slice, vector);
        const float lowest = id > threshold.last_id ? threshold.lowest_after : threshold.lowest;
        UNROLL
        for (float &logit : logits.at) logit = choose(logit >= lowest, logit, -INFINITY);
        return rough_weight(&rough, logits);
    };
    // The vector in which the cut's ties end is left for later, as are partial ones.
    const int last = (threshold.last_id - slice->first_id) / Vector<DTYPE>::SIZE;
    uint32_t hot = 0;
    UNROLL
    for (int i = 0; i < AT_ONCE; i++)
        hot |= (uint32_t)(on_chip()->tile_maxima[own_tile(i)] >= threshold.lowest) << i;
    NO_UNROLL
    for (int first = 0; first < slice->vectors; first += TILES) {
        uint4 raw[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const int vector = first + own_tile(i);
            raw[i] = padding_vector<DTYPE>();
            if ((hot >> i & 1) & is_whole(slice, vector) & (vector != last))
                raw[i] = load_16_bytes(whole_address(slice, vector));
        }
        float sum = 0.0F;
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) sum += weigh(raw[i], first + own_tile(i));
        add_rough(&rough, sum);
    }
    const int vector = warp_index() == 0 ? last : warp_index() == 1 ? 0 : slice->vectors - 1;
    const int id = vector_id<DTYPE>(slice, vector) + lane_index();
    const bool is_left =
        warp_index() == 0 || (warp_index() <= 2 && vector != last && !is_whole(slice, vector) &&
                              (warp_index() == 1 || vector != 0));
    if (is_left && lane_index() < Vector<DTYPE>::SIZE && is_below(id, slice->length)) {
        const float logit = packed_logit<DTYPE>(slice, id);
        if (keeps(&threshold, logit, id))
            add_rough(&rough, hardware_exp2(fmaf(logit, rough.scale, -rough.anchor)));
    }
    const RoughShare share = share_of_warp(rough);
    const uint64_t own = weight_of_share(share, scale, max);
    return rough_bounds(warp_total(gather_warps(own)), slice->length);
}

// The nucleus holds bounds on the whole weight already.
template <int DTYPE>
DEVICE Split split_lean_list(const LeanRow *lean, const Measure *measure, Priority cut,
                             Effort effort) {
    Split split = {UNKNOWN_BOUNDS, UNKNOWN_BOUNDS};
    if (effort == EFFORT_LIST) {
        split.part.low = weigh_lean_list(cut);
        if (cut >= lean->floor) split.part.high = split.part.low;
    } else if (effort == EFFORT_PASS) {
        split.part = weigh_cut_roughly<DTYPE>(measure->scale, lean->max, cut);
    }
    return split;
}

#endif

// One step of a search: spread a range of priorities over bins, and narrow it to the bin in which
// the running measure, from the highest priority down, reaches a target.
#ifndef SAMPLER_CUDA_HISTOGRAM_CUH
#define SAMPLER_CUDA_HISTOGRAM_CUH

#include "weigh.cuh"

// A step by priority settles 10 of its 56 bits. So one step by value and six by priority end a
// search, unless the row changes meanwhile.
enum { MOST_SEARCH_STEPS = 7 };

DEVICE Binning bin_by_priority(Range range) {
    const int shift =
        highest_bit((range.highest - range.lowest) | (BINS - 1)) - highest_bit(BINS - 1);
    return Binning{range, 0.0F, shift};
}

// Covers no more than `reach` below the highest logit. The keys of given weights already grow like
// logarithms, so those are binned by priority. So are logits too close together, or too far from 0,
// for a bin's number to be exact in a float.
DEVICE Binning bin_by_value(Range range, float reach) {
    if (!on_chip()->from_logits) {
        const Priority thirty_two_halvings = (Priority)32 << 23 << ID_BITS;
        return bin_by_priority(Range{
            shorter_cut(range.lowest, range.highest - thirty_two_halvings + 1), range.highest});
    }
    const float highest = priority_value(range.highest);
    const float extent = fminf(highest - priority_value(range.lowest), reach);
    if (!(extent > 0x1p-90F && extent < BINS - 2)) return bin_by_priority(range);
    const int exponent = (int)(bits_of(extent * (1.0F / (BINS - 2))) >> 23) - 126;
    const float inverse_width = power_of_two(-smaller(exponent, 0));
    if (!(fabsf(highest * inverse_width) < 0x1p22F)) return bin_by_priority(range);
    const int top = (int)floorf(highest * inverse_width);
    const float lowest = (float)(top - (BINS - 1)) * power_of_two(smaller(exponent, 0));
    return Binning{Range{shorter_cut(range.lowest, cut_at_value(lowest)), range.highest},
                   inverse_width, top};
}

// An estimate of how far below the largest logit a search ends: where weights have fallen to 2^-23,
// or for a count as far as bins a 32nd wide reach. A search that goes further takes another step.
DEVICE float reach_of(const Measure *measure) {
    return measure->kind == MEASURE_LOGITS ? 23.0F / (measure->prescale * measure->scale) : 31.0F;
}

// For a token outside the binning's range, anything.
DEVICE int bin_of(const Binning *binning, float value, uint64_t priority) {
    const int by_priority = (int)((binning->range.highest - priority) >> (binning->top & 63));
    const uint32_t by_value =
        (uint32_t)binning->top - (uint32_t)floor_to_integer(value * binning->inverse_width);
    return binning->inverse_width == 0.0F ? by_priority : (int)by_value;
}

DEVICE Range range_of_bin(const Binning *binning, int bin) {
    Range range = binning->range;
    if (binning->inverse_width == 0.0F) {
        range.highest -= (uint64_t)bin << binning->top;
        const uint64_t others = ((uint64_t)1 << binning->top) - 1;
        if (range.highest - range.lowest > others) range.lowest = range.highest - others;
    } else {
        const float width = reciprocal_of_power(binning->inverse_width);
        const float edge = (float)(binning->top - bin) * width;
        range.lowest = shorter_cut(range.lowest, cut_at_value(edge));
        if (bin > 0) range.highest = cut_at_value(edge + width) - 1;
    }
    return range;
}

DEVICE void clear_bins(ScratchUse use) {
    take_scratch(use);
    static_assert(BINS == 4 * THREADS, "a vector of bins to each thread");
    ((uint4 *)on_chip()->bins.low)[thread_index()] =
        ((uint4 *)on_chip()->bins.high)[thread_index()] = uint4{0, 0, 0, 0};
    block_sync(); // bins are clear before anything is added
}

// Chooses and clears the bins of the search's next step.
DEVICE_CALL void start_step() {
    Search *search = &on_chip()->search;
    if (thread_index() == 0) {
        const bool by_value = search->is_first_step && search->compared_bits == BY_PRIORITY;
        search->binning = by_value
                              ? bin_by_value(search->range, reach_of(&on_chip()->query.measure))
                              : bin_by_priority(search->range);
        search->is_first_step = false;
    }
    clear_bins(SEARCH_BINS);
}

// What a thread adds to several bins.
template <int COUNT>
struct Deposits {
    int bins[COUNT];
    uint64_t amounts[COUNT]; // where 0, the bin may be anything
};

// Issues all additions to the low words before it waits for any carry.
template <int COUNT>
DEVICE void deposit(const Deposits<COUNT> *deposits) {
    Bins *bins = &on_chip()->bins;
    uint32_t before[COUNT] = {};
    UNROLL
    for (int i = 0; i < COUNT; i++)
        if (deposits->amounts[i])
            before[i] = atomic_add(&bins->low[deposits->bins[i]], (uint32_t)deposits->amounts[i]);
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        const uint32_t high = (uint32_t)((deposits->amounts[i] + before[i]) >> 32);
        if (high) atomic_add(&bins->high[deposits->bins[i]], high);
    }
}

DEVICE void add_to_bin(int bin, uint64_t amount) {
    const Deposits<1> one = {{bin}, {amount}};
    deposit(&one);
}

DEVICE uint64_t bin_total(const OnChip *chip, int bin) {
    return (uint64_t)chip->bins.high[bin] << 32 | chip->bins.low[bin];
}

DEVICE void sum_bands() {
    constexpr int BINS_PER_THREAD = BINS / THREADS;
    constexpr int THREADS_PER_BAND = WARP_LANES / BINS_PER_THREAD;
    block_sync(); // everything is added before bins are summed
    uint64_t total = 0;
    UNROLL
    for (int i = 0; i < BINS_PER_THREAD; i++)
        total += bin_total(on_chip(), thread_index() * BINS_PER_THREAD + i);
    UNROLL
    for (int distance = 1; distance < THREADS_PER_BAND; distance *= 2)
        total += warp_shuffle_wide(total, lane_index() ^ distance);
    if (thread_index() % THREADS_PER_BAND == 0)
        on_chip()->bins.bands[thread_index() / THREADS_PER_BAND] = total;
}

DEVICE uint64_t bin_or_band(const OnChip *chip, bool is_band, int place) {
    return is_band ? chip->bins.bands[place] : bin_total(chip, place);
}

// Over the first `blocks` of the cluster, with half of their loads in flight at once.
DEVICE uint64_t sum_among(int blocks, bool is_band, int place) {
    if (blocks == 1) return bin_or_band(on_chip(), is_band, place);
    uint64_t amount = 0;
    NO_UNROLL
    for (int first = 0; first < blocks; first += LARGEST_CLUSTER / 2) {
        UNROLL
        for (int peer = first; peer < first + LARGEST_CLUSTER / 2; peer++) {
            const uint64_t part = bin_or_band(published_chip(peer & (blocks - 1)), is_band, place);
            amount += peer < blocks ? part : 0;
        }
    }
    return amount;
}

// By one warp, over this block's bins or over their sums in all `blocks` of the cluster.
DEVICE Crossing cross_bins(int blocks, uint64_t target) {
    const Crossing band = cross_in_warp(sum_among(blocks, true, lane_index()), 0, target);
    if (band.place == NOWHERE) return band;
    const int first = band.place * WARP_LANES;
    Crossing crossing =
        cross_in_warp(sum_among(blocks, false, first + lane_index()), band.before, target);
    crossing.place += first;
    return crossing;
}

DEVICE void narrow(Search *search, const Crossing *crossing) {
    const Priority lowest_binned = search->binning.range.lowest;
    search->target -= crossing->before;
    search->inside = crossing->inside;
    search->falls_short = crossing->place == NOWHERE && lowest_binned <= search->range.lowest;
    set_search_range(crossing->place == NOWHERE ? Range{search->range.lowest, lowest_binned - 1}
                                                : range_of_bin(&search->binning, crossing->place));
}

// Narrows the search by this block's bins alone, or by their sums over all `blocks` of the cluster.
DEVICE_CALL void finish_step(int blocks) {
    OnChip *chip = on_chip();
    ASSERT(owns_scratch(SEARCH_BINS));
    sum_bands();
    const uint64_t target = chip->search.target;
    // All totals are written before any is read.
    if (blocks > 1)
        CLUSTER_PUBLISH();
    else
        block_sync();
    if (warp_index() == 0) {
        const Crossing crossing = cross_bins(blocks, target);
        if (lane_index() == 0) narrow(&chip->search, &crossing);
    }
    // The search is narrowed, and nobody still reads these bins.
    if (blocks > 1)
        CLUSTER_SYNC();
    else
        block_sync();
}

#endif

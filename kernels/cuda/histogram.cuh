// One step of a search: spread a range of keys over bins, and narrow it to the bin in which the
// running measure, from the highest key down, reaches a target.
#ifndef SAMPLER_CUDA_HISTOGRAM_CUH
#define SAMPLER_CUDA_HISTOGRAM_CUH

#include "weigh.cuh"

DEVICE Binning bin_by_key(Range range) {
    const int shift =
        highest_bit((range.highest - range.lowest) | (BINS - 1)) - highest_bit(BINS - 1);
    return Binning{range, 0.0F, shift};
}

// Covers no more than `reach` below the highest logit. Given weights are already spread like
// logarithms in their keys.
DEVICE Binning bin_by_value(Range range, float reach) {
    if (!on_chip()->from_logits) {
        const Rank thirty_two_halvings = (Rank)32 << 23 << ID_BITS;
        return bin_by_key(Range{shorter_cut(range.lowest, range.highest - thirty_two_halvings + 1),
                                range.highest});
    }
    const float highest = rank_value(range.highest);
    const float span = fminf(highest - rank_value(range.lowest), reach);
    if (!(span > 0x1p-90F && span < BINS - 2)) return bin_by_key(range);
    const int exponent = (int)(bits_of(span * (1.0F / (BINS - 2))) >> 23) - 126;
    const float inverse_width = power_of_two(-smaller(exponent, 0));
    if (!(fabsf(highest * inverse_width) < 0x1p22F)) return bin_by_key(range);
    const int top = (int)floorf(highest * inverse_width);
    const float lowest = (float)(top - (BINS - 1)) * power_of_two(smaller(exponent, 0));
    return Binning{Range{shorter_cut(range.lowest, cut_at_value(lowest)), range.highest},
                   inverse_width, top};
}

// How far below the largest logit a search is likely to end.
DEVICE float reach_of(const Measure *measure) {
    return measure->kind == MEASURE_LOGITS ? 23.0F / (measure->prescale * measure->scale) : 31.0F;
}

DEVICE int bin_of(const Binning *binning, float value, uint64_t key) {
    if (binning->inverse_width == 0.0F)
        return (int)((binning->range.highest - key) >> binning->top);
    return binning->top - (int)floorf(value * binning->inverse_width);
}

DEVICE Range range_of_bin(const Binning *binning, int bin) {
    Range range = binning->range;
    if (binning->inverse_width == 0.0F) {
        range.highest -= (uint64_t)bin << binning->top;
        const uint64_t others = ((uint64_t)1 << binning->top) - 1;
        if (range.highest - range.lowest > others) range.lowest = range.highest - others;
    } else {
        const float width = float_of(0x7F000000U - bits_of(binning->inverse_width));
        const float edge = (float)(binning->top - bin) * width;
        range.lowest = shorter_cut(range.lowest, cut_at_value(edge));
        if (bin > 0) range.highest = cut_at_value(edge + width) - 1;
    }
    return range;
}

DEVICE void clear_bins() {
    for (int bin = thread_index(); bin < BINS; bin += THREADS)
        on_chip()->bins.low[bin] = on_chip()->bins.high[bin] = 0;
    block_sync(); // bins are clear before anything is added
}

// Chooses and clears the bins of the search's next step.
DEVICE_CALL void start_step() {
    Search *search = &on_chip()->search;
    if (thread_index() == 0) {
        const bool by_value = search->is_first_step && search->key_bits == BY_RANK;
        search->binning = by_value
                              ? bin_by_value(search->range, reach_of(&on_chip()->query.measure))
                              : bin_by_key(search->range);
        search->is_first_step = false;
    }
    clear_bins();
}

DEVICE void add_to_bin(int bin, uint64_t amount) {
    const uint32_t low = (uint32_t)amount;
    const uint32_t carry = atomic_add(&on_chip()->bins.low[bin], low) > ~low;
    const uint32_t high = (uint32_t)(amount >> 32) + carry;
    if (high) atomic_add(&on_chip()->bins.high[bin], high);
}

DEVICE uint64_t bin_total(const OnChip *chip, int bin) {
    return (uint64_t)chip->bins.high[bin] << 32 | chip->bins.low[bin];
}

DEVICE const OnChip *chip_among(int blocks, int rank) {
    return blocks > 1 ? cluster_peer(on_chip(), rank) : on_chip();
}

DEVICE void sum_bands() {
    block_sync(); // everything is added before bins are summed
    UNROLL
    for (int first = 0; first < BINS; first += THREADS) {
        const int bin = first + thread_index();
        const uint64_t total = warp_total(bin_total(on_chip(), bin));
        if (lane_index() == 0) on_chip()->bins.bands[bin / WARP_LANES] = total;
    }
}

// By one warp, over this block's bins or over their sums in all `blocks` of the cluster.
DEVICE Crossing cross_bins(int blocks, uint64_t target) {
    uint64_t amount = 0;
    UNROLL_BY_FOUR
    for (int rank = 0; rank < blocks; rank++)
        amount += chip_among(blocks, rank)->bins.bands[lane_index()];
    const Crossing band = cross_in_warp(amount, 0, target);
    if (band.place == NOWHERE) return band;

    amount = 0;
    UNROLL_BY_FOUR
    for (int rank = 0; rank < blocks; rank++)
        amount += bin_total(chip_among(blocks, rank), band.place * WARP_LANES + lane_index());
    Crossing crossing = cross_in_warp(amount, band.before, target);
    crossing.place += band.place * WARP_LANES;
    return crossing;
}

DEVICE void sync_among(int blocks) {
    if (blocks > 1)
        cluster_sync();
    else
        block_sync();
}

DEVICE void narrow(Search *search, const Crossing *crossing) {
    const Rank lowest_binned = search->binning.range.lowest;
    search->target -= crossing->before;
    search->inside = crossing->inside;
    search->falls_short = crossing->place == NOWHERE && lowest_binned <= search->range.lowest;
    set_search_range(crossing->place == NOWHERE ? Range{search->range.lowest, lowest_binned - 1}
                                                : range_of_bin(&search->binning, crossing->place));
}

// Narrows the search by this block's bins alone, or by their sums over all `blocks` of the cluster.
DEVICE_CALL void finish_step(int blocks) {
    OnChip *chip = on_chip();
    sum_bands();
    const uint64_t target = chip->search.target;
    sync_among(blocks); // all totals are written before any is read
    if (warp_index() == 0) {
        const Crossing crossing = cross_bins(blocks, target);
        if (lane_index() == 0) narrow(&chip->search, &crossing);
    }
    sync_among(blocks); // the search is narrowed, and nobody still reads these bins
}

#endif

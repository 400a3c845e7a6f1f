// The select primitive: shortlist as few tokens as will do, then search the shortlist.
#ifndef SAMPLER_CPU_SELECT_H
#define SAMPLER_CPU_SELECT_H

#include "quickselect.h"
#include "shortlist.h"

enum {
    // A sample takes one run of tokens in every 37. The rate is tuned, and a prime, so that it
    // seldom matches a period of the row. A shorter row would give under two runs.
    SAMPLE_RUN = WORD_BITS,
    RUNS_PER_STRETCH = 37,
    SHORTEST_SAMPLED_ROW = 4096,
};

INLINE Pile listed_pile(const Row *row) {
    return (Pile){owned_scratch(row, SHORTLIST), (int)row->list.length};
}

// The place of a value's n-th occurrence, from 1. It is missing only if the caller changes the row
// meanwhile, which must not send any search here out of bounds.
INLINE int find_occurrence(Span span, int count, float value, uint64_t n) {
    for (int i = 0; i < count; i += LANES) {
        const Floats values = span_load(span, i);
        const Flags equal = both(at_least(values, splat(value)), at_least(splat(value), values));
        if ((uint64_t)count_flags(equal) >= n) {
            uint32_t bits = bits_of_flags(equal);
            while (--n > 0) bits &= bits - 1;
            return i + __builtin_ctz(bits);
        }
        n -= (uint64_t)count_flags(equal);
    }
    return 0;
}

// The first token at the row's maximum, which every cut keeps.
static int find_heaviest(const Row *row) {
    _Alignas(64) float buffer[CHUNK];
    const int chunk =
        find_occurrence((Span)row->tile_maxima, row->chunks * LANES, row->max, 1) / LANES;
    const int count = chunk_length(row->length, chunk);
    return chunk * CHUNK +
           find_occurrence(load_span(row, chunk * CHUNK, count, buffer), count, row->max, 1);
}

static Priority select_first(Row *row) {
    const int id = find_heaviest(row);
    take_scratch(row, SHORTLIST);
    // The token's own value, since the maximum of 0.0 and -0.0 may be either.
    row->list.values[0] = lone_logit(row, id);
    row->list.ids[0] = (float)id;
    close_list(&row->list, 1, priority_of(row->max, id));
    return row->list.floor;
}

// A cut among the tokens that tie at `lowest`. It falls at the end of the first chunk by which
// `count` tiles have reached that value, and so keeps at least `count` tokens.
static Priority cut_among_ties(const Row *row, float lowest, int count) {
    int chunk = 0;
    for (; chunk < row->chunks && count > 0; chunk++)
        count -= count_flags(at_least(chunk_maxima(row, chunk), splat(lowest)));
    return priority_of(lowest, chunk * CHUNK - 1);
}

// A cut that keeps at least `count` tokens, and seldom many more: the largest logits of `count`
// groups of tiles are that many different tokens.
static Priority cut_keeping_at_least(Row *row, int count) {
    const int tiles = row->chunks * LANES;
    if (row->chunks == 1) return KEEP_ALL;
    // With four times as many groups, about one in eight of the top tokens shares a group with a
    // larger one.
    const int groups = smaller(tiles, whole_vectors(4 * count));
    float *maxima = take_scratch(row, GROUP_MAXIMA);
    for (int group = 0; group < groups; group += LANES) {
        Floats even = load(row->tile_maxima + group);
        Floats odd = even;
        int tile = group + groups;
        for (; tile + groups < tiles; tile += 2 * groups) {
            even = maximum(even, load(row->tile_maxima + tile));
            odd = maximum(odd, load(row->tile_maxima + tile + groups));
        }
        if (tile < tiles) even = maximum(even, load(row->tile_maxima + tile));
        store(maxima + group, maximum(even, odd));
    }
    const Boundary boundary = nth_largest(row, (Pile){maxima, groups}, count);
    // Where many groups tie, the row may hold a great many more ties.
    return boundary.all_ties > count ? cut_among_ties(row, boundary.value, count)
                                     : cut_at_value(boundary.value);
}

// Takes an even sample of the row.
static Pile sample_row(Row *row) {
    _Alignas(64) float buffer[CHUNK];
    const int stretch = SAMPLE_RUN * RUNS_PER_STRETCH;
    float *sample = take_scratch(row, ROW_SAMPLE);
    int count = 0;
    for (int first = RUNS_PER_STRETCH / 2 * SAMPLE_RUN; first + SAMPLE_RUN <= row->length;
         first += stretch) {
        memcpy(sample + count, load_span(row, first, SAMPLE_RUN, buffer),
               SAMPLE_RUN * sizeof(float));
        count += SAMPLE_RUN;
    }
    return (Pile){sample, count};
}

// A cut that probably leaves out less than `tail` of the row's measure. A sample misses the few
// heavy tokens, but tells well what the many light ones weigh.
static Priority cut_sparing(Row *row, const Measure *weights, uint64_t tail, int attempt) {
    if (row->length < SHORTEST_SAMPLED_ROW) return KEEP_ALL;
    const Pile sample = sample_row(row);
    const uint64_t total = weigh_pile(weights, sample);
    const uint64_t sample_tail = tail / RUNS_PER_STRETCH;
    Boundary kept = {0};
    if (total > sample_tail) kept = find_boundary(row, weights, sample, total - sample_tail, total);
    const float needed = (float)kept.above + (float)kept.ties;
    // The sample's count is off by about its square root, so go three times that further. The 5%
    // and the 3 are tuned margins, and a second attempt goes eight times as far.
    const float place =
        (1.05F * needed + 3.0F * sqrtf(needed) + 3.0F) * (float)(1 << (3 * attempt));
    if (place >= (float)sample.count) return KEEP_ALL;
    ASSERT(owns_scratch(row, ROW_SAMPLE));
    const Boundary boundary = nth_largest(row, sample, (int)place);
    // Of a long run of ties, the row needs about the same share as the sample.
    if (boundary.all_ties < SAMPLE_RUN) return cut_at_value(boundary.value);
    return priority_of(boundary.value, (int)((uint64_t)(row->length - 1) * boundary.ties /
                                             (uint64_t)boundary.all_ties));
}

// Lists tokens whose measure reaches the target, or else all that are within. Returns their
// measure.
static uint64_t list_enough(Row *row, const Measure *measure, uint64_t target, Priority within,
                            uint64_t whole) {
    if (measure->kind == MEASURE_COUNT) whole = (uint64_t)row->length;
    // Tuned: for a count of over three quarters of the tiles, a sample gives a closer floor than
    // their maxima do. A short row has no sample, and uses the tiles for as long as it can.
    const uint64_t most_for_tiles =
        (uint64_t)row->chunks * LANES * (row->length < SHORTEST_SAMPLED_ROW ? 4 : 3) / 4;
    for (int attempt = 0;; attempt++) {
        if (row->list.floor != NOTHING_LISTED) {
            const uint64_t total = weigh_pile(measure, listed_pile(row));
            // The third attempt lists all that is within.
            if (total >= target || is_listed(row, within) || attempt == 3) return total;
        }
        Priority floor = KEEP_ALL;
        if (measure->kind == MEASURE_COUNT && attempt == 0 && target <= most_for_tiles)
            floor = cut_keeping_at_least(row, (int)target);
        else if (whole > 0 && attempt < 2)
            floor = cut_sparing(row, measure, whole - target, attempt);
        gather(row, shorter_cut(floor, within));
    }
}

// `is_final` says that later steps will want no more than the cut keeps.
static Priority find_cut(Row *row, Measure measure, uint64_t target, Priority within,
                         uint64_t whole, bool is_final) {
    const bool takes_first = measure.kind == MEASURE_COUNT && target == 1;
    if (takes_first && row->list.floor == NOTHING_LISTED) return select_first(row);
    const uint64_t total = list_enough(row, &measure, target, within, whole);
    if (total < target) return within;
    const Boundary boundary = takes_first
                                  ? first_boundary(row)
                                  : find_boundary(row, &measure, listed_pile(row), target, total);

    const int last = find_occurrence((Span)row->list.values, (int)row->list.length, boundary.value,
                                     boundary.ties);
    const Priority cut = priority_of(boundary.value, (int)row->list.ids[last]);
    // Tuned: shortening repays its pass where it drops a third of the list, and a few vectors.
    // A short row is quickly listed again, so there one vector will do.
    const ptrdiff_t worth_dropping = row->chunks == 1 ? LANES : 4 * LANES;
    if (is_final && !row->is_all_listed &&
        row->list.length > 3 * (ptrdiff_t)boundary.above / 2 + worth_dropping)
        shorten_list(&row->list, boundary.value);
    return shorter_cut(cut, within);
}

INLINE Priority backend_select(Row *row, Measure measure, uint64_t target, Priority within,
                               uint64_t whole) {
    return find_cut(row, measure, target, within, whole, true);
}

#endif

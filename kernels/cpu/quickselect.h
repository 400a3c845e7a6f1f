// Finds the value at which a measure, summed from the largest value down, reaches a target.
#ifndef SAMPLER_CPU_QUICKSELECT_H
#define SAMPLER_CPU_QUICKSELECT_H

#include "row.h"

enum {
    // Tuned: up to this many values are all compared with each other, which nearly always finds the
    // boundary in one round. More are judged by a sample.
    FEW_VALUES = LANES < 4 ? 16 : 4 * LANES,
    PIVOT_SAMPLE = 16,
    // A round is poor unless it drops an eighth of the values. 125 good rounds leave none of 2^24,
    // which is doubled here for a margin. Every third poor round halves the 2^32 keys. More rounds
    // are only needed where the row changed meanwhile.
    MOST_ROUNDS = 2 * 125 + 3 * 33,
};

// Values padded with NaN to a whole vector.
typedef struct {
    const float *values;
    int count;
} Pile;

typedef struct {
    float value;
    uint64_t ties; // how many of that value it takes to reach the target
    int all_ties;  // how many of it there are, where that is known
    int above;     // how many values are larger
} Boundary;

INLINE Boundary first_boundary(const Row *row) { return (Boundary){row->max, 1, 1, 0}; }

INLINE uint64_t weigh_pile(const Measure *measure, Pile pile) {
    if (measure->kind == MEASURE_COUNT) return (uint64_t)pile.count;
    return sum_weights(measure, (Span)pile.values, pile.count);
}

// The largest of a few values at which the running measure reaches `share` of their total. Float
// sums do here: a pivot only guides the search.
static float estimate_boundary(const Measure *measure, Pile pile, float share) {
    _Alignas(64) float weights[FEW_VALUES];
    for (int i = 0; i < pile.count; i += LANES)
        store(weights + i, weight_of(measure, measure->kind, load(pile.values + i)));
    Floats best = splat(-INFINITY);
    Floats running[FEW_VALUES / LANES];
    Floats total = splat(0.0F);
    for (int i = 0; i < pile.count; i += LANES) {
        const Floats values = load(pile.values + i);
        Floats even = splat(0.0F);
        Floats odd = even;
        for (int other = 0; other + 1 < pile.count; other += 2) {
            even += or_zero(at_least(splat(pile.values[other]), values), splat(weights[other]));
            odd +=
                or_zero(at_least(splat(pile.values[other + 1]), values), splat(weights[other + 1]));
        }
        if (pile.count % 2)
            even += or_zero(at_least(splat(pile.values[pile.count - 1]), values),
                            splat(weights[pile.count - 1]));
        running[i / LANES] = even + odd;
        total = maximum(total, even + odd);
    }
    const Floats target = splat(max_of_lanes(total) * share);
    for (int i = 0; i < pile.count; i += LANES) {
        const Floats values = load(pile.values + i);
        const Flags reached =
            both(at_least(running[i / LANES], target), neither_nan(values, values));
        best = maximum(best, choose(reached, values, splat(-INFINITY)));
    }
    return max_of_lanes(best);
}

static float choose_pivot(const Measure *measure, Pile pile, uint64_t target, uint64_t total) {
    const float share = ((float)target - 0.5F) / (float)total;
    if (pile.count <= FEW_VALUES) return estimate_boundary(measure, pile, share);
    _Alignas(64) float sample[PIVOT_SAMPLE];
    const int stride = pile.count / PIVOT_SAMPLE;
    for (int i = 0; i < PIVOT_SAMPLE; i++) sample[i] = pile.values[i * stride + stride / 2];
    // A pivot a little nearer the middle than the boundary leaves that in the smaller part. A fifth
    // of the way is a tuned value.
    return estimate_boundary(measure, (Pile){sample, PIVOT_SAMPLE}, share * 0.8F + 0.1F);
}

typedef struct {
    Pile upper;
    Pile lower;
} Parts;

// Either part may be written over the pile.
static Parts partition(Pile pile, float pivot, float *upper, float *lower) {
    ptrdiff_t uppers = 0;
    ptrdiff_t lowers = 0;
    for (int i = 0; i < pile.count; i += LANES) {
        const Floats values = load(pile.values + i);
        const Flags up = above(values, splat(pivot));
        const Flags down = above(splat(pivot), values);
        append(upper + uppers, up, values);
        append(lower + lowers, down, values);
        uppers += count_flags(up);
        lowers += count_flags(down);
    }
    store(upper + uppers, splat(CANONICAL_NAN));
    store(lower + lowers, splat(CANONICAL_NAN));
    return (Parts){{upper, (int)uppers}, {lower, (int)lowers}};
}

// `total` is the pile's measure, and at least `target`. Takes both work rooms, and the pile may lie
// in either.
static Boundary find_boundary(Row *row, const Measure *measure, Pile pile, uint64_t target,
                              uint64_t total) {
    uint32_t lowest_key = key_of(-INFINITY);
    uint32_t highest_key = key_of(row->max);
    int passed = 0;
    int poor_pivots = 0;
    for (int round = 0; round < MOST_ROUNDS && pile.count > 0; round++) {
        prefetch_upcoming(row, 2048);
        // Halving the range of keys ends the search in a bounded number of rounds on any input.
        const float pivot = poor_pivots % 3 == 2
                                ? value_of_key(lowest_key + (highest_key - lowest_key) / 2)
                                : choose_pivot(measure, pile, target, total);
        const Parts parts =
            partition(pile, pivot, take_scratch(row, UPPER_PART), take_scratch(row, LOWER_PART));
        const int ties = pile.count - parts.upper.count - parts.lower.count;
        const uint64_t each = fixed_weight(measure, pivot);
        const uint64_t tied = (uint64_t)ties * each;
        const uint64_t upper = parts.upper.count <= parts.lower.count
                                   ? weigh_pile(measure, parts.upper)
                                   : total - tied - weigh_pile(measure, parts.lower);
        const int before = pile.count;
        if (target <= upper) {
            pile = parts.upper;
            total = upper;
            lowest_key = key_of(pivot);
        } else if (target <= upper + tied) {
            return (Boundary){pivot, (target - upper - 1) / each + 1, ties,
                              passed + parts.upper.count};
        } else {
            pile = parts.lower;
            passed += parts.upper.count + ties;
            target -= upper + tied;
            total -= upper + tied;
            highest_key = key_of(pivot);
        }
        poor_pivots += pile.count >= before - before / 8;
    }
    return first_boundary(row); // the row changed meanwhile
}

// For a place from 1 to the pile's count.
static Boundary nth_largest(Row *row, Pile pile, int place) {
    const Measure count = measure_count();
    return find_boundary(row, &count, pile, (uint64_t)place, (uint64_t)pile.count);
}

#endif

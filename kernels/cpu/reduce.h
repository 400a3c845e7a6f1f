// The reduce primitives: a row's maximum, and the measure of a cut.
#ifndef SAMPLER_CPU_REDUCE_H
#define SAMPLER_CPU_REDUCE_H

#include "shortlist.h"

typedef struct {
    Floats max;
    Flags sound;
} Extremes;

// Runs `call` with the constants `dtype` and `hides_tokens` in scope.
#define WITH_ROW_LAYOUT(row, call)                                                                 \
    do {                                                                                           \
        if ((row)->hides_tokens) {                                                                 \
            const bool hides_tokens = true;                                                        \
            WITH_FLOAT_DTYPE((row)->logits.dtype, call);                                           \
        } else {                                                                                   \
            const bool hides_tokens = false;                                                       \
            WITH_FLOAT_DTYPE((row)->logits.dtype, call);                                           \
        }                                                                                          \
    } while (0)

// The loop that most calls spend most of their time in, for blocks with a vector of the row on
// either side. Loads that straddle cache lines would take half as long again, so it loads aligned
// vectors, and joins the two that reach out of the block.
SHARED void scan_inner_blocks(int dtype, bool hides_tokens, Row *row, int end, Extremes *extremes) {
    const int skew = aligned_start(dtype, row->logits.data);
    const Flags leading = flags_of_bits(ALL_FLAGS << (LANES - skew));
    Source source = row_source(dtype, row, hides_tokens, BLOCK + skew);
    float *tile_maxima = row->tile_maxima;
    Floats before = source_load(&source, -LANES);
    for (ptrdiff_t block = 1; block < end; block++) {
        const Floats after = source_load(&source, BLOCK - LANES);
        const Floats maxima =
            lane_maxima(source, BLOCK - LANES, choose(leading, before, after), &extremes->sound);

        store(tile_maxima + block * LANES, maxima);
        extremes->max = maximum(extremes->max, maxima);
        before = after;
        source.data += (ptrdiff_t)BLOCK * element_bytes(dtype);
        source.visible += BLOCK / 8;
    }
}

SHARED void scan_block(Row *row, int block, Extremes *extremes) {
    _Alignas(64) float buffer[BLOCK];
    const int count = block_length(row->length, block);
    const Span span = load_unpatched(row, block * BLOCK, count, buffer);
    const Floats maxima = lane_maxima(span_source(span), count, splat(-INFINITY), &extremes->sound);
    store(row->tile_maxima + (ptrdiff_t)block * LANES, maxima);
    extremes->max = maximum(extremes->max, maxima);
}

// Patched tokens join tiles of their blocks once the first pass has brought the row into the cache.
SHARED void merge_patches(Row *row, Extremes *extremes) {
    const Patches patches = row->patches;
    float *tile_maxima = row->tile_maxima;
    work_out_patches(row);
#pragma GCC unroll 4
    for (size_t i = 0; i < (size_t)patches.count; i++) {
        float *tile = &tile_maxima[(size_t)patches.ids[i] / BLOCK * LANES + i % LANES];
        *tile = patches.logits[i] > *tile ? patches.logits[i] : *tile;
    }
    extremes->max =
        maximum(extremes->max, lane_maxima(span_source((Span)patches.logits), patches.count,
                                           splat(-INFINITY), &extremes->sound));
}

// Whether every element is finite and at least 0.
static bool are_weights(const Strip *strip) {
    _Alignas(64) float buffer[BLOCK];
    Flags sound = flags_of_bits(ALL_FLAGS);
    Floats max = splat(0.0F);
    for (int first = 0; first < strip->length; first += BLOCK) {
        const int count = smaller(BLOCK, strip->length - first);
        const Span span = view_span(strip, first, count, 0.0F, buffer);
        Floats largest = splat(0.0F);
        Flags in_order = flags_of_bits(ALL_FLAGS);
        for (int i = 0; i < count; i += LANES) {
            in_order = both(in_order, at_least(span_load(span, i), splat(0.0F)));
            largest = maximum(largest, span_load(span, i));
        }
        sound = both(sound, in_order);
        max = maximum(max, largest);
    }
    return bits_of_flags(sound) == ALL_FLAGS && max_of_lanes(max) <= FLT_MAX;
}

static float find_max(Row *row) {
    Extremes extremes = {splat(-INFINITY), flags_of_bits(ALL_FLAGS)};
    const int inner_end = row->has_dense_bias ? 1 : larger(1, (row->length - LANES) / BLOCK);
    scan_block(row, 0, &extremes);
    if (inner_end > 1)
        WITH_ROW_LAYOUT(row, scan_inner_blocks(dtype, hides_tokens, row, inner_end, &extremes));
    for (int block = inner_end; block < row->blocks; block++) scan_block(row, block, &extremes);
    if (row->patches.count > 0) merge_patches(row, &extremes);
    const bool sound = bits_of_flags(extremes.sound) == ALL_FLAGS &&
                       (row->from_logits || are_weights(&row->logits));
    return sound ? max_of_lanes(extremes.max) : CANONICAL_NAN;
}

SHARED float row_max(Row *row) { return row->max = find_max(row); }

SHARED bool row_draft_is_sound(Row *row) {
    return are_weights(task_strip(row->task, ARG_DRAFT_PROBS));
}

// The residual needs draft probabilities, which lie by id.
SHARED Walk walk_to_weigh(const Row *row, const Measure *measure, Rank cut) {
    return walk_of(row, cut, is_listed(row, cut) && measure->kind != MEASURE_RESIDUAL);
}

// Stores what each of a block's tokens adds to a total, and returns their sum.
static uint64_t weigh_block(const Walk *walk, const Measure *measure, const Block *block,
                            float *weights) {
    store_weights(measure, block->values, block->count, 1.0F, weights);
    if (measure->kind == MEASURE_RESIDUAL) {
        _Alignas(64) float buffer[BLOCK];
        const Span draft = view_span(task_strip(walk->row->task, ARG_DRAFT_PROBS), block->first_id,
                                     block->count, 0.0F, buffer);
        for (int i = 0; i < block->count; i += LANES)
            store(weights + i, residual_weight(measure, load(weights + i), span_load(draft, i)));
    }
    const Sieve sieve = sieve_of(walk, block);
    Tally tally = empty_tally();
    for (int i = 0; i < sieve.count; i += LANES) {
        const Floats kept = or_zero(kept_lanes(&sieve, i), load(weights + i));
        store(weights + i, kept);
        tally_add(&tally, kept);
    }
    return tally_total(tally, sieve.count);
}

SHARED uint64_t block_total(const Walk *walk, const Measure *measure, Rank cut,
                            const Block *block) {
    if (measure->kind == MEASURE_COUNT) {
        const Sieve sieve = sieve_of(walk, block);
        int count = 0;
        for (int i = 0; i < sieve.count; i += LANES) count += count_flags(kept_lanes(&sieve, i));
        return (uint64_t)count;
    }
    if (cut == KEEP_ALL && measure->kind != MEASURE_RESIDUAL)
        return sum_weights(measure, block->values, block->count);
    _Alignas(64) float weights[BLOCK];
    return weigh_block(walk, measure, block, weights);
}

// For each block. In a batch the result is seldom in the cache, but fetching it early only helps
// if it fits there beside this row and the next.
SHARED ptrdiff_t result_bytes_to_prefetch(const Row *row) {
    const ptrdiff_t usable_cache_bytes = 800 << 10;
    const Strip *dense = task_strip(row->task, OUT_DENSE);
    if (row->upcoming_bytes == 0 || !is_packed_floats(dense)) return 0;
    return (2 * row->logits.step + dense->step) * row->length <= usable_cache_bytes
               ? BLOCK * dense->step
               : 0;
}

SHARED void weigh_whole_blocks(int dtype, bool hides_tokens, Row *row, Measure measure,
                               int blocks) {
    uint64_t *totals = row->running_totals;

    char *stored = row->stored_weights;
    const char *result = task_strip(row->task, OUT_DENSE)->data;
    const ptrdiff_t result_bytes = result_bytes_to_prefetch(row);
    // As constants, these turn an FMA, of which there are too many, into an addition.
    measure.kind = MEASURE_LOGITS;
    measure.prescale = 1.0F;
    for (ptrdiff_t block = 0; block < blocks; block++) {
        prefetch_upcoming(row, BLOCK * element_bytes(dtype));
        for (ptrdiff_t byte = 0; byte < result_bytes; byte += 64)
            __builtin_prefetch(result + block * result_bytes + byte, 1, 2);
        const Source source = row_source(dtype, row, hides_tokens, block * BLOCK);
        Tally tally = empty_tally();
        if (stored)
            weigh_span(SUM_WEIGHTS | STORE_WEIGHTS, measure, source, BLOCK, 1.0F,
                       stored + block * BLOCK * 4, &tally);
        else
            weigh_span(SUM_WEIGHTS, measure, in_any_order(source), BLOCK, 1.0F, NULL, &tally);
        totals[block] = tally_total(tally, BLOCK);
    }
}

// Weights can wait in the result itself, unless a draw must still read the row from there.
SHARED char *room_for_weights(const Row *row) {
    const Strip *dense = task_strip(row->task, OUT_DENSE);
    return strip_is_packed(dense, DTYPE_FLOAT32) && dense->data != row->logits.data
               ? dense->data
               : (char *)row->list.values;
}

// The quick way to weigh all of a row's logits: straight from memory, with patched tokens added
// afterwards. Leaves the running totals of the whole blocks, and returns their number.
static int weigh_unfiltered(Row *row, const Measure *measure, bool stores_weights) {
    const Patches patches = row->patches;
    const int blocks = row->length / BLOCK;
    if (stores_weights) {
        row->stored_weights = room_for_weights(row);
        row->list.floor = NOTHING_LISTED;
    }
    WITH_ROW_LAYOUT(row, weigh_whole_blocks(dtype, hides_tokens, row, *measure, blocks));
    float *weights = row->work[0];
    uint64_t *totals = row->running_totals;
    store_weights(measure, (Span)patches.logits, patches.count, 1.0F, weights);
    for (int i = 0; i < patches.count && patches.ids[i] < blocks * BLOCK; i++) {
        totals[(size_t)patches.ids[i] / BLOCK] += fixed_point(weights[i]);
        if (stores_weights) ((Loose32 *)row->stored_weights)[patches.ids[i]] = bits_of(weights[i]);
    }
    for (int block = 1; block < blocks; block++) totals[block] += totals[block - 1];
    return blocks;
}

static uint64_t find_total(Row *row, Measure measure, Rank cut, bool is_kept_set) {
    _Alignas(64) float buffer[BLOCK];
    if (measure.kind != MEASURE_RESIDUAL) gather_if_sparse(row, cut);
    const Walk walk = walk_to_weigh(row, &measure, cut);
    const bool unfiltered = cut == KEEP_ALL && measure.kind == MEASURE_LOGITS &&
                            measure.prescale == 1.0F && !walk.listed && !row->has_dense_bias &&
                            row->length > BLOCK;
    int index = unfiltered ? weigh_unfiltered(row, &measure, is_kept_set && row->writes_probs) : 0;
    uint64_t total = index > 0 ? row->running_totals[index - 1] : 0;
    for (; index < walk.blocks; index++) {
        if (!is_cold(&walk, index)) {
            const Block block = walk_block(&walk, index, buffer);
            total += block_total(&walk, &measure, cut, &block);
        }
        row->running_totals[index] = total;
    }
    return total;
}

SHARED uint64_t row_total(Row *row, Measure measure, Rank cut, bool is_kept_set) {
    return find_total(row, measure, cut, is_kept_set);
}

#endif

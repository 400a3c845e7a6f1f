// The reduce primitives: a row's maximum, and the measure of a cut.
#ifndef SAMPLER_CPU_REDUCE_H
#define SAMPLER_CPU_REDUCE_H

#include "shortlist.h"

// The loop that most calls spend most of their time in. Returns the blocks done.
SHARED int scan_whole_blocks(int dtype, Row *row, Floats *max, Flags *sound) {
    const char *logits = row->logits.data;
    float *tile_maxima = row->tile_maxima;
    const int blocks = row->length / BLOCK;
    for (ptrdiff_t block = 0; block < blocks; block++) {
        const Floats maxima =
            lane_maxima(dtype, logits + block * BLOCK * element_bytes(dtype), BLOCK, sound);
        store(tile_maxima + block * LANES, maxima);
        *max = maximum(*max, maxima);
    }
    return blocks;
}

// Patched tokens join their tiles afterwards, which spares the first pass a branch for each.
static float merge_patches(Row *row, float max) {
    const Patches patches = row->patches;
    bool sound = true;
    for (int i = 0; i < patches.count; i++) {
        const int id = patches.ids[i];
        const bool allowed = allowed_bits(row, id >> 5) >> (id & 31) & 1;
        const float logit = allowed ? patches.logits[id] : -INFINITY;
        float *tile = &row->tile_maxima[id / BLOCK * LANES + id % LANES];
        *tile = logit > *tile ? logit : *tile;
        max = logit > max ? logit : max;
        sound &= logit == logit;
    }
    return sound ? max : CANONICAL_NAN;
}

// Whether every element is finite and at least 0.
static bool are_weights(const Strip *strip) {
    _Alignas(64) float buffer[BLOCK];
    Flags sound = flags_of_bits(ALL_FLAGS);
    Floats max = splat(0.0F);
    for (int first = 0; first < strip->length; first += BLOCK) {
        const int count = smaller(BLOCK, strip->length - first);
        const Span span = view_span(strip, first, count, 0.0F, buffer);
        for (int i = 0; i < count; i += LANES) {
            sound = both(sound, at_least(span_load(span, i), splat(0.0F)));
            max = maximum(max, span_load(span, i));
        }
    }
    return bits_of_flags(sound) == ALL_FLAGS && max_of_lanes(max) <= FLT_MAX;
}

static float find_max(Row *row) {
    _Alignas(64) float buffer[BLOCK];
    Floats max = splat(-INFINITY);
    Flags sound = flags_of_bits(ALL_FLAGS);
    int block = 0;
    if (!row->edited)
        WITH_FLOAT_DTYPE(row->logits.dtype, block = scan_whole_blocks(dtype, row, &max, &sound));
    for (; block < row->blocks; block++) {
        const int count = block_length(row->length, block);
        const Span span = row->edited ? edit_span(row, block * BLOCK, count, buffer)
                                      : load_span(row, block * BLOCK, count, buffer);
        const Floats maxima = lane_maxima(DTYPE_FLOAT32, span, count, &sound);
        store(row->tile_maxima + (ptrdiff_t)block * LANES, maxima);
        max = maximum(max, maxima);
    }
    if (bits_of_flags(sound) != ALL_FLAGS) return CANONICAL_NAN;
    if (!row->from_logits && !are_weights(&row->logits)) return CANONICAL_NAN;
    return row->patches.count > 0 ? merge_patches(row, max_of_lanes(max)) : max_of_lanes(max);
}

SHARED float row_max(Row *row) { return row->max = find_max(row); }

SHARED bool row_draft_is_sound(Row *row) {
    return are_weights(task_strip(row->task, ARG_DRAFT_PROBS));
}

// The residual needs draft probabilities, which lie by id.
SHARED Walk walk_to_weigh(const Row *row, const Measure *measure, Rank cut) {
    return walk_of(row, cut, is_listed(row, cut) && measure->kind != MEASURE_RESIDUAL);
}

// Stores what each of a block's tokens adds to a total.
static void weigh_block(const Walk *walk, const Measure *measure, const Block *block,
                        float *weights) {
    for (int i = 0; i < block->count; i += LANES) {
        const Floats values = span_load(block->values, i);
        store(weights + i, or_zero(kept_lanes(walk, block, i, values),
                                   weight_of(measure, measure->kind, values)));
    }
    if (measure->kind != MEASURE_RESIDUAL) return;
    _Alignas(64) float buffer[BLOCK];
    const Span draft = view_span(task_strip(walk->row->task, ARG_DRAFT_PROBS), block->first_id,
                                 block->count, 0.0F, buffer);
    for (int i = 0; i < block->count; i += LANES)
        store(weights + i, residual_weight(measure, load(weights + i), span_load(draft, i)));
}

SHARED uint64_t block_total(const Walk *walk, const Measure *measure, Rank cut,
                            const Block *block) {
    Tally tally = empty_tally();
    if (measure->kind == MEASURE_COUNT) {
        int count = 0;
        for (int i = 0; i < block->count; i += LANES)
            count += count_flags(kept_lanes(walk, block, i, span_load(block->values, i)));
        return (uint64_t)count;
    }
    if (measure->kind == MEASURE_LOGITS && cut == KEEP_ALL) {
        for (int i = 0; i < block->count; i += LANES)
            tally_add(&tally, logit_weight(measure, span_load(block->values, i)));
    } else {
        _Alignas(64) float weights[BLOCK];
        weigh_block(walk, measure, block, weights);
        for (int i = 0; i < block->count; i += LANES) tally_add(&tally, load(weights + i));
    }
    return tally_total(tally, block->count);
}

static uint64_t find_total(Row *row, Measure measure, Rank cut) {
    _Alignas(64) float buffer[BLOCK];
    if (measure.kind != MEASURE_RESIDUAL) gather_if_sparse(row, cut);
    const Walk walk = walk_to_weigh(row, &measure, cut);
    uint64_t total = 0;
    for (int index = 0; index < walk.blocks; index++) {
        if (!is_cold(&walk, index)) {
            const Block block = walk_block(&walk, index, buffer);
            total += block_total(&walk, &measure, cut, &block);
        }
        row->running_totals[index] = total;
    }
    return total;
}

SHARED uint64_t row_total(Row *row, Measure measure, Rank cut, bool for_draw) {
    (void)for_draw; // running totals cost nothing here
    return find_total(row, measure, cut);
}

#endif

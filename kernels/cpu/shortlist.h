// Gathers the tokens from some rank up, and walks whichever of the shortlist and the row is the
// cheaper home of a cut's tokens.
#ifndef SAMPLER_CPU_SHORTLIST_H
#define SAMPLER_CPU_SHORTLIST_H

#include "load.h"

#define FOUR_FROM(n) (n), (n) + 1, (n) + 2, (n) + 3
#define SIXTEEN_FROM(n) FOUR_FROM(n), FOUR_FROM((n) + 4), FOUR_FROM((n) + 8), FOUR_FROM((n) + 12)
#define SIXTY_FOUR_FROM(n)                                                                         \
    SIXTEEN_FROM(n), SIXTEEN_FROM((n) + 16), SIXTEEN_FROM((n) + 32), SIXTEEN_FROM((n) + 48)
static _Alignas(64) const float block_positions[BLOCK] = {
    SIXTY_FOUR_FROM(0), SIXTY_FOUR_FROM(64), SIXTY_FOUR_FROM(128), SIXTY_FOUR_FROM(192)};

SHARED bool is_listed(const Row *row, Rank cut) { return row->list.floor <= cut; }

typedef struct {
    int blocks;
    int tiles;
} Heat;

// Lists the blocks that hold a logit of at least `lowest`.
static Heat find_hot_blocks(Row *row, float lowest) {
    Heat heat = {0, 0};
    int32_t *restrict hot_blocks = row->hot_blocks;
    const int blocks = row->blocks;
    for (int block = 0; block < blocks; block++) {
        const int tiles = count_flags(at_least(block_maxima(row, block), splat(lowest)));
        hot_blocks[heat.blocks] = block;
        heat.blocks += tiles > 0;
        heat.tiles += tiles;
    }
    return heat;
}

static void close_list(Shortlist *list, int length, Rank floor) {
    store(list->values + length, splat(CANONICAL_NAN));
    store(list->ids + length, splat(0.0F));
    list->length = length;
    list->floor = floor;
}

static void gather_hot_blocks(Row *row, Heat heat, float lowest) {
    _Alignas(64) float buffer[BLOCK];
    float *values = row->list.values;
    float *ids = row->list.ids;
    ptrdiff_t length = 0;
    for (int hot = 0; hot < heat.blocks; hot++) {
        const int block = row->hot_blocks[hot];
        const int count = block_length(row->length, block);
        const Span span = load_span(row, block * BLOCK, count, buffer);
        const Floats first_id = splat((float)(block * BLOCK));
        for (int i = 0; i < count; i += LANES) {
            const Floats logits = span_load(span, i);
            const Flags kept = at_least(logits, splat(lowest));
            append(values + length, kept, logits);
            append(ids + length, kept, first_id + load(block_positions + i));
            length += count_flags(kept);
        }
    }
    close_list(&row->list, (int)length, cut_at_value(lowest));
}

static void gather(Row *row, Rank cut) {
    const float lowest = rank_value(cut);
    gather_hot_blocks(row, find_hot_blocks(row, lowest), lowest);
}

// Gathers a cut's tokens if they are few enough to repay it.
static void gather_if_sparse(Row *row, Rank cut) {
    if (is_listed(row, cut) || cut < KEEP_ALL || row->blocks == 1) return;
    const Heat heat = find_hot_blocks(row, rank_value(cut));
    if (heat.tiles < row->blocks * LANES / 2) gather_hot_blocks(row, heat, rank_value(cut));
}

// A walk over the tokens that a cut keeps, block by block.
typedef struct {
    const Row *row;
    bool listed;
    int length;
    int blocks;
    float lowest;       // kept logit, up to `last_id`
    float lowest_after; // that id
    int last_id;
} Walk;

typedef struct {
    Span values;
    const float *ids; // less `first_id`
    int first_id;
    int count;
} Block;

SHARED Walk walk_of(const Row *row, Rank cut, bool listed) {
    const int length = listed ? row->list.length : row->length;
    const float lowest = rank_value(cut);
    return (Walk){row,         listed, length, divide_up(length, BLOCK), lowest, next_above(lowest),
                  rank_id(cut)};
}

// Whether a block holds no kept token, as far as that shows without reading it.
SHARED bool is_cold(const Walk *walk, int block) {
    if (walk->listed) return false;
    const float lowest = block * BLOCK > walk->last_id ? walk->lowest_after : walk->lowest;
    return bits_of_flags(at_least(block_maxima(walk->row, block), splat(lowest))) == 0;
}

SHARED Block walk_block(const Walk *walk, int block, float *buffer) {
    const int first = block * BLOCK;
    const int count = block_length(walk->length, block);
    const Shortlist *list = &walk->row->list;
    if (walk->listed) return (Block){(Span)(list->values + first), list->ids + first, 0, count};
    return (Block){load_span(walk->row, first, count, buffer), block_positions, first, count};
}

SHARED int block_id(const Block *block, int position) {
    return block->first_id + (int)block->ids[position];
}

SHARED Flags kept_lanes(const Walk *walk, const Block *block, int position, Floats values) {
    const Flags early =
        at_least(splat((float)(walk->last_id - block->first_id)), load(block->ids + position));
    return at_least(values, choose(early, splat(walk->lowest), splat(walk->lowest_after)));
}

#endif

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

static void close_list(Shortlist *list, ptrdiff_t length, Rank floor) {
    store(list->values + length, splat(CANONICAL_NAN));
    store(list->ids + length, splat(0.0F));
    list->length = length;
    list->floor = floor;
}

// Where few tokens are kept, a bitmap of them is cheaper than compressing every vector. The first
// of each word is copied whether it exists or not, which spares most mispredicted branches.
SHARED void list_sparse(Shortlist *list, Span span, int first, int count, float lowest) {
    uint64_t words[BLOCK_WORDS] = {0};
#pragma GCC unroll 64
    for (int i = 0; i < count; i += LANES)
        words[i / WORD_BITS] |= (uint64_t)bits_of_flags(at_least(span_load(span, i), splat(lowest)))
                                << (i % WORD_BITS);
    for (int word = 0; word * WORD_BITS < count; word++) {
        uint64_t bits = words[word];
        do {
            const int position = bits ? word * WORD_BITS + __builtin_ctzll(bits) : 0;
            list->values[list->length] = span_value(span, position);
            list->ids[list->length] = (float)(first + position);
            list->length += bits != 0;
            bits &= bits - 1;
        } while (bits);
    }
}

// Loading several vectors before storing any is measurably faster than alternating.
SHARED void list_dense(Shortlist *list, Span span, int first, float lowest) {
    Floats ids = splat((float)first) + load(block_positions);
    for (int i = 0; i < BLOCK; i += INTERLEAVED * LANES) {
        Floats logits[INTERLEAVED];
        for (int v = 0; v < INTERLEAVED; v++) logits[v] = span_load(span, i + v * LANES);
        for (int v = 0; v < INTERLEAVED; v++, ids += splat(LANES)) {
            const Flags kept = at_least(logits[v], splat(lowest));
            append(list->values + list->length, kept, logits[v]);
            append(list->ids + list->length, kept, ids);
            list->length += count_flags(kept);
        }
    }
}

static void gather_hot_blocks(Row *row, Heat heat, float lowest) {
    _Alignas(64) float buffer[BLOCK];
    Shortlist list = row->list;
    list.length = 0;
    const bool sparse = heat.tiles <= heat.blocks * smaller(4, LANES / 2);
    for (int hot = 0; hot < heat.blocks; hot++) {
        const int first = row->hot_blocks[hot] * BLOCK;
        const int count = block_length(row->length, row->hot_blocks[hot]);
        const Span span = load_span(row, first, count, buffer);
        prefetch_upcoming(row, 256);
        if (count < BLOCK)
            list_sparse(&list, span, first, count, lowest);
        else if (sparse)
            list_sparse(&list, span, first, BLOCK, lowest);
        else
            list_dense(&list, span, first, lowest);
    }
    close_list(&row->list, list.length, cut_at_value(lowest));
}

static void gather(Row *row, Rank cut) {
    const float lowest = rank_value(cut);
    gather_hot_blocks(row, find_hot_blocks(row, lowest), lowest);
}

// Gathers a cut's tokens if they are few enough to repay it.
static void gather_if_sparse(Row *row, Rank cut) {
    if (is_listed(row, cut) || cut < KEEP_ALL || row->blocks == 1) return;
    const Heat heat = find_hot_blocks(row, rank_value(cut));
    const int tiles = row->blocks * LANES;
    if (heat.tiles < tiles - tiles / 64) gather_hot_blocks(row, heat, rank_value(cut));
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
    const int length = listed ? (int)row->list.length : row->length;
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

// Tells a block's kept tokens. It is a copy, so that it stays in registers across stores.
typedef struct {
    Floats last_id;
    Floats lowest;
    Floats lowest_after;
    Span values;
    const float *ids;
    int count;
} Sieve;

SHARED Sieve sieve_of(const Walk *walk, const Block *block) {
    return (Sieve){splat((float)(walk->last_id - block->first_id)),
                   splat(walk->lowest),
                   splat(walk->lowest_after),
                   block->values,
                   block->ids,
                   block->count};
}

SHARED Flags kept_lanes(const Sieve *sieve, int position) {
    const Flags early = at_least(sieve->last_id, load(sieve->ids + position));
    return at_least(span_load(sieve->values, position),
                    choose(early, sieve->lowest, sieve->lowest_after));
}

#endif

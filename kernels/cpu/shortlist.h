// Gathers the tokens from some priority up, and traverses a cut's tokens, in the shortlist or in
// the row.
#ifndef SAMPLER_CPU_SHORTLIST_H
#define SAMPLER_CPU_SHORTLIST_H

#include "load.h"

#define FOUR_FROM(n) (n), (n) + 1, (n) + 2, (n) + 3
#define SIXTEEN_FROM(n) FOUR_FROM(n), FOUR_FROM((n) + 4), FOUR_FROM((n) + 8), FOUR_FROM((n) + 12)
#define SIXTY_FOUR_FROM(n)                                                                         \
    SIXTEEN_FROM(n), SIXTEEN_FROM((n) + 16), SIXTEEN_FROM((n) + 32), SIXTEEN_FROM((n) + 48)
static _Alignas(64) const float chunk_positions[CHUNK] = {
    SIXTY_FOUR_FROM(0), SIXTY_FOUR_FROM(64), SIXTY_FOUR_FROM(128), SIXTY_FOUR_FROM(192)};

INLINE bool is_listed(const Row *row, Priority cut) { return row->list.floor <= cut; }

// The chunks of some stretch of the row that hold a logit of at least `lowest`.
typedef struct {
    float lowest;
    const int32_t *list;
    int chunks;
    int tiles;
} Heat;

static Heat find_hot_chunks(Row *row, float lowest, int begin, int end) {
    int32_t *restrict hot_chunks = row->hot_chunks + begin;
    Heat heat = {lowest, hot_chunks, 0, 0};
    for (int chunk = begin; chunk < end; chunk++) {
        const int tiles = count_flags(at_least(chunk_maxima(row, chunk), splat(lowest)));
        hot_chunks[heat.chunks] = chunk;
        heat.chunks += tiles > 0;
        heat.tiles += tiles;
    }
    return heat;
}

// Drops the tokens below `lowest`, which later steps would only weigh in vain.
static void shorten_list(Shortlist *list, float lowest) {
    const Shortlist old = *list;
    ptrdiff_t length = 0;
    for (ptrdiff_t i = 0; i < old.length; i += LANES) {
        const Floats logits = load(old.values + i);
        const Floats ids = load(old.ids + i);
        const Flags kept = at_least(logits, splat(lowest));
        append(old.values + length, kept, logits);
        append(old.ids + length, kept, ids);
        length += count_flags(kept);
    }
    close_list(list, length, shorter_cut(old.floor, cut_at_value(lowest)));
}

// Loading several vectors before storing any is measurably faster than alternating.
INLINE void list_vectors(Shortlist *list, Source source, int position, int vectors, int first_id,
                         float lowest) {
    Floats logits[INTERLEAVED];
    for (int v = 0; v < vectors; v++) logits[v] = source_load(&source, position + v * LANES);
    for (int v = 0; v < vectors; v++) {
        const Flags kept = at_least(logits[v], splat(lowest));
        append(list->values + list->length, kept, logits[v]);
        append(list->ids + list->length, kept,
               splat((float)first_id) + load(chunk_positions + (ptrdiff_t)v * LANES));
        list->length += count_flags(kept);
    }
}

INLINE void list_span(Shortlist *list, Span span, int first, int count, float lowest) {
    int i = 0;
    for (; i + INTERLEAVED * LANES <= count; i += INTERLEAVED * LANES)
        list_vectors(list, span_source(span), i, INTERLEAVED, first + i, lowest);
    for (; i < count; i += LANES) list_vectors(list, span_source(span), i, 1, first + i, lowest);
}

// Where few tokens are kept, compressing every vector would be waste, and any branch on them would
// mispredict. So the runs of several chunks are first flagged, and the flagged ones listed.
enum {
    RUN = LANES < 4 ? 4 : 16,
    CHUNK_RUNS = CHUNK / RUN,
    FLAGGED_CHUNKS = BUFFER_CHUNKS,
    // Tuned: that pays while fewer of a chunk's tiles than this are hot.
    SPARSE_TILES = LANES == 16 ? 7 : LANES * 3 / 4,
};

INLINE void flag_runs(Source source, float lowest, uint16_t *flags) {
#pragma GCC unroll 16
    for (int run = 0; run < CHUNK_RUNS; run++) {
        Floats largest = source_load(&source, run * RUN);
        for (int i = LANES; i < RUN; i += LANES)
            largest = maximum(largest, source_load(&source, run * RUN + i));
        flags[run] = (uint16_t)bits_of_flags(at_least(largest, splat(lowest)));
    }
}

// For whole chunks. Edited ones are loaded into a buffer, and others are read where they lie.
INLINE void list_sparse_chunks(int dtype, bool edited, Shortlist *list, Row *row,
                               const int32_t *chunks, int count, float lowest) {
    float *buffer = take_scratch(row, EDITED_CHUNKS);
    _Alignas(64) uint16_t flags[FLAGGED_CHUNKS * CHUNK_RUNS];
    float flagged[FLAGGED_CHUNKS * CHUNK_RUNS + LANES];
    for (ptrdiff_t i = 0; i < count; i++) {
        const int first = chunks[i] * CHUNK;
        prefetch_upcoming(row, 256);
        flag_runs(edited ? span_source(load_span(row, first, CHUNK, buffer + i * CHUNK))
                         : row_source(dtype, row, false, first),
                  lowest, flags + i * CHUNK_RUNS);
    }
    ptrdiff_t runs = 0;
    for (int run = 0; run < count * CHUNK_RUNS; run += LANES) {
        const Flags any =
            above(floats_from_integers(as_words(load_bfloat16(flags + run)) >> 16), splat(0.0F));
        append(flagged + runs, any, splat((float)run) + load(chunk_positions));
        runs += count_flags(any);
    }
    ASSERT(owns_scratch(row, EDITED_CHUNKS));
    const Source source = edited ? span_source((Span)buffer) : row_source(dtype, row, false, 0);
    for (ptrdiff_t i = 0; i < runs; i++) {
        const uint32_t position = (uint32_t)(int)flagged[i] * RUN;
        const int id = chunks[position / CHUNK] * CHUNK + (int)(position % CHUNK);
        list_vectors(list, source, edited ? (int)position : id, RUN / LANES, id, lowest);
    }
}

// Adds to the end of the list, and leaves it open.
static void gather_hot_chunks(Row *row, Heat heat) {
    _Alignas(64) float buffer[CHUNK];
    Shortlist list = row->list;
    int sparse = 0;
    if (heat.tiles < heat.chunks * SPARSE_TILES)
        sparse = heat.chunks - (chunk_length(row->length, heat.list[heat.chunks - 1]) < CHUNK);
    for (int hot = 0; hot < sparse; hot += FLAGGED_CHUNKS) {
        const int count = smaller(FLAGGED_CHUNKS, sparse - hot);
        if (is_edited(row))
            list_sparse_chunks(SAMPLER_FLOAT32, true, &list, row, heat.list + hot, count,
                               heat.lowest);
        else
            WITH_FLOAT_DTYPE(
                row->logits.dtype,
                list_sparse_chunks(dtype, false, &list, row, heat.list + hot, count, heat.lowest));
    }
    for (int hot = sparse; hot < heat.chunks; hot++) {
        const int first = heat.list[hot] * CHUNK;
        const int count = chunk_length(row->length, heat.list[hot]);
        prefetch_upcoming(row, 256);
        list_span(&list, load_span(row, first, count, buffer), first, count, heat.lowest);
    }
    row->list.length = list.length;
}

// Lists a cut's tokens if fewer than `most_tiles` tiles hold any. Its last token's ties are listed
// only to the end of that token's chunk, as a row may be all ties.
static void gather_within(Row *row, Priority cut, int most_tiles) {
    const float lowest = priority_value(cut);
    const int tied_chunks = smaller(priority_id(cut) / CHUNK + 1, row->chunks);
    const Heat with_ties = find_hot_chunks(row, lowest, 0, tied_chunks);
    const Heat without = find_hot_chunks(row, next_above(lowest), tied_chunks, row->chunks);
    if (with_ties.tiles + without.tiles >= most_tiles) return;
    take_scratch(row, SHORTLIST);
    row->list.length = 0;
    gather_hot_chunks(row, with_ties);
    if (without.chunks > 0) gather_hot_chunks(row, without);
    close_list(&row->list, row->list.length,
               priority_of(lowest, tied_chunks < row->chunks ? tied_chunks * CHUNK - 1 : LAST_ID));
}

INLINE void gather(Row *row, Priority cut) { gather_within(row, cut, INT32_MAX); }

// Gathers a cut's tokens if they are few enough to repay it. Tuned: they are, until all but a 64th
// of the tiles hold one.
INLINE void gather_if_sparse(Row *row, Priority cut) {
    const int tiles = row->chunks * LANES;
    if (!is_listed(row, cut) && cut >= KEEP_ALL && row->chunks > 1)
        gather_within(row, cut, tiles - tiles / 64);
}

// A traversal of the tokens that a cut keeps, chunk by chunk.
typedef struct {
    const Row *row;
    bool listed;
    int length;
    int chunks;
    float lowest;       // kept logit, up to `last_id`
    float lowest_after; // that id
    int last_id;
} Traversal;

typedef struct {
    Span values;
    const float *ids; // less `first_id`
    int first_id;
    int count;
} Chunk;

INLINE Traversal traversal_of(const Row *row, Priority cut, bool listed) {
    ASSERT(!listed || owns_scratch(row, SHORTLIST));
    const int length = listed ? (int)row->list.length : row->length;
    const float lowest = priority_value(cut);
    return (Traversal){row,
                       listed,
                       length,
                       divide_up(length, CHUNK),
                       lowest,
                       next_above(lowest),
                       priority_id(cut)};
}

// Exact for every chunk of the row but the one that holds `last_id`, where it is a lower bound.
INLINE float lowest_kept_in(const Traversal *traversal, int chunk) {
    return chunk * CHUNK > traversal->last_id ? traversal->lowest_after : traversal->lowest;
}

// Whether a chunk holds no kept token, as far as that shows without reading it.
INLINE bool is_cold(const Traversal *traversal, int chunk) {
    if (traversal->listed) return false;
    const float lowest = lowest_kept_in(traversal, chunk);
    return bits_of_flags(at_least(chunk_maxima(traversal->row, chunk), splat(lowest))) == 0;
}

INLINE Chunk traversal_chunk(const Traversal *traversal, int chunk, float *buffer) {
    const int first = chunk * CHUNK;
    const int count = chunk_length(traversal->length, chunk);
    const Shortlist *list = &traversal->row->list;
    if (traversal->listed)
        return (Chunk){(Span)(list->values + first), list->ids + first, 0, count};
    return (Chunk){load_span(traversal->row, first, count, buffer), chunk_positions, first, count};
}

INLINE int chunk_id(const Chunk *chunk, int position) {
    return chunk->first_id + (int)chunk->ids[position];
}

// What kept_lanes needs to tell which of a chunk's tokens are kept. It is a copy, so that it stays
// in registers across stores.
typedef struct {
    Floats last_id;
    Floats lowest;
    Floats lowest_after;
    Span values;
    const float *ids;
    int count;
} Sieve;

INLINE Sieve sieve_of(const Traversal *traversal, const Chunk *chunk) {
    return (Sieve){splat((float)(traversal->last_id - chunk->first_id)),
                   splat(traversal->lowest),
                   splat(traversal->lowest_after),
                   chunk->values,
                   chunk->ids,
                   chunk->count};
}

INLINE Flags kept_lanes(const Sieve *sieve, int position) {
    const Flags early = at_least(sieve->last_id, load(sieve->ids + position));
    return at_least(span_load(sieve->values, position),
                    choose(early, sieve->lowest, sieve->lowest_after));
}

#endif

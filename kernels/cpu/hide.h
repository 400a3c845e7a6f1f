// What the chain of filters needs. Hiding a row's first tokens reads only the chunks that hold
// them.
#ifndef SAMPLER_CPU_HIDE_H
#define SAMPLER_CPU_HIDE_H

#include "select.h"
#include "total.h"

// Returns the largest logit that stays listed.
static float hide_listed(Shortlist *list, Priority hidden) {
    ptrdiff_t length = 0;
    float max = -INFINITY;
    for (ptrdiff_t i = 0; i < list->length; i++) {
        const float logit = list->values[length] = list->values[i];
        const int id = (int)(list->ids[length] = list->ids[i]);
        const bool stays = priority_of(logit, id) < hidden;
        max = stays && logit > max ? logit : max;
        length += stays;
    }
    close_list(list, length, list->floor);
    return max;
}

static void hide_in_chunk(Row *row, const Traversal *hidden, int index) {
    _Alignas(64) float buffer[CHUNK];
    const Chunk chunk = traversal_chunk(hidden, index, buffer);
    const Sieve sieve = sieve_of(hidden, &chunk);
    Floats maxima = splat(-INFINITY);
    for (int i = 0; i < chunk.count; i += LANES) {
        const int id = chunk.first_id + i;
        const Flags hides = kept_lanes(&sieve, i);
        row->visible[id / WORD_BITS] &= ~((uint64_t)bits_of_flags(hides) << (id % WORD_BITS));
        maxima = maximum(choose(hides, splat(-INFINITY), span_load(chunk.values, i)), maxima);
    }
    store(row->tile_maxima + (ptrdiff_t)index * LANES, maxima);
}

static float hide_tokens(Row *row, Priority hidden) {
    if (row->is_all_listed) return hide_listed(&row->list, hidden);
    // A list is never empty, and may hold a few tokens below its floor, but not all of them.
    if (row->list.floor != NOTHING_LISTED &&
        !(hide_listed(&row->list, hidden) > priority_value(row->list.floor)))
        row->list.floor = NOTHING_LISTED;
    if (!row->hides_tokens)
        memset(row->visible, 0xFF, (size_t)row->chunks * CHUNK_WORDS * sizeof *row->visible);
    row->hides_tokens = true;

    const Traversal traversal = traversal_of(row, hidden, false);
    Floats max = splat(-INFINITY);
    for (int index = 0; index < row->chunks; index++) {
        if (!is_cold(&traversal, index)) hide_in_chunk(row, &traversal, index);
        max = maximum(max, chunk_maxima(row, index));
    }
    const Patches patches = row->patches;
    for (int i = 0; i < patches.count; i++)
        if (priority_of(patches.logits[i], patches.ids[i]) >= hidden) patches.logits[i] = -INFINITY;
    return max_of_lanes(max);
}

INLINE float backend_hide(Row *row, Priority hidden) { return row->max = hide_tokens(row, hidden); }

INLINE uint64_t backend_answer(Row *row, Measure measure, Priority cut, uint64_t target,
                               uint64_t whole) {
    // A search by weight may be one of several for typical_p.
    return target ? find_cut(row, measure, target, cut, whole, measure.kind == MEASURE_COUNT)
                  : row_total(row, measure, cut, false);
}

#endif

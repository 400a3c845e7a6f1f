// The draw primitive.
#ifndef SAMPLER_CPU_DRAW_H
#define SAMPLER_CPU_DRAW_H

#include "total.h"

enum {
    // Tuned: draw_many's tables cost about as much as 8 calls of draw_one, plus one for each 128
    // tokens.
    MOST_LONE_DRAWS = 8,
    TOKENS_PER_LONE_DRAW = 128,
    // Random numbers made at once, so that their loop vectorises.
    DRAW_BATCH = 64,
    // A draw's doubt averages a third of 2^-ROUGH_BITS of the total, on either side of a token. So
    // in a flat row of 3/4 * 2^19 tokens, half of all draws need the exact total too.
    LONGEST_ROUGH_FLAT_ROW = 400000,
};

// The first of `count` running totals that reaches the target. The last one is taken to reach it.
INLINE int first_reaching(const uint64_t *running, int count, uint64_t target) {
    int first = 0;
    for (; count > 1; count -= count / 2)
        first += running[first + count / 2 - 1] < target ? count / 2 : 0;
    return first;
}

// Returns -1 if the token could be another for running totals that are off by `doubt`.
static int draw_one(const Traversal *traversal, const Measure *measure, uint64_t target,
                    uint64_t doubt) {
    _Alignas(64) float buffer[CHUNK];
    _Alignas(64) float weights[CHUNK];
    const uint64_t *running = traversal->row->running_totals;
    const int index = first_reaching(running, traversal->chunks, target);
    if (index > 0) target -= running[index - 1];
    const Chunk chunk = traversal_chunk(traversal, index, buffer);
    weigh_chunk(traversal, measure, &chunk, weights);

    int position = 0;
    for (; position + LANES < chunk.count; position += LANES) {
        Tally tally = empty_tally();
        tally_add(&tally, load(weights + position));
        const uint64_t vector_total = tally_total(tally, LANES);
        if (vector_total >= target) break;
        target -= vector_total;
    }
    const int end = smaller(position + LANES, chunk.count) - 1;
    for (; position < end && fixed_point(weights[position]) < target; position++)
        target -= fixed_point(weights[position]);
    if (doubt > 0 && (target <= doubt || target + doubt > fixed_point(weights[position])))
        return -1;
    return chunk_id(&chunk, position);
}

static void tabulate_running_totals(const Traversal *traversal, const Measure *measure,
                                    Loose64 *running) {
    _Alignas(64) float buffer[CHUNK];
    _Alignas(64) float weights[CHUNK];
    uint64_t total = 0;
    for (int index = 0; index < traversal->chunks; index++) {
        const Chunk chunk = traversal_chunk(traversal, index, buffer);
        weigh_chunk(traversal, measure, &chunk, weights);
        for (int i = 0; i < chunk.count; i++) *running++ = total += fixed_point(weights[i]);
    }
}

// Gives each range of 2^shift targets the number of running totals below it, up to `last`. A merge
// of the two sequences would mispredict at every step.
INLINE void fill_guide(uint32_t *guide, const Loose64 *running, int last, int shift,
                       size_t ranges) {
    memset(guide, 0, ranges * sizeof *guide);
    for (int i = 0; i < last; i++) {
        // The total is stale if the caller changed the row meanwhile.
        const uint64_t next = (running[i] >> shift) + 1;
        guide[next < ranges ? next : ranges] = (uint32_t)i + 1;
    }
    uint32_t start = 0;
    for (size_t range = 0; range < ranges; range++)
        guide[range] = start = guide[range] > start ? guide[range] : start;
}

// A guide table (Chen and Asau, 1974) says where each range of targets starts, which leaves each
// draw about one step to search.
static void draw_many(Row *row, const Traversal *traversal, const Measure *measure, uint64_t total,
                      Randomness random, Strip tokens) {
    Loose64 *running = take_scratch(row, TOKEN_TOTALS);
    tabulate_running_totals(traversal, measure, running);
    ASSERT(owns_scratch(row, TOKEN_TOTALS));
    const int last = traversal->length - 1;
    const int shift =
        larger(0, highest_bit(total) + 1 - highest_bit((uint64_t)larger(last, CHUNK)));
    fill_guide(row->draw_guide, running, last, shift, (total >> shift) + 1);

    for (int64_t first = 0; first < tokens.length; first += DRAW_BATCH) {
        Loose32 words[2][DRAW_BATCH];
        for (uint32_t i = 0; i < DRAW_BATCH; i += LANES) {
            const PhiloxWords drawn =
                philox(&random, integers_from_floats(load(chunk_positions)) +
                                    (random.first_draw + (uint32_t)first + i));
            store(words[0] + i, as_floats(drawn.at[0]));
            store(words[1] + i, as_floats(drawn.at[1]));
        }
        for (int i = 0; i < smaller(DRAW_BATCH, (int)(tokens.length - first)); i++) {
            const uint64_t target = draw_target(fraction_from(words[0][i], words[1][i]), total);
            int position = (int)row->draw_guide[target >> shift];
            while (position < last && running[position] < target) position++;
            strip_set_integer(&tokens, (int)first + i,
                              traversal->listed ? (int)row->list.ids[position] : position);
        }
    }
}

INLINE void backend_draw(Row *row, Measure measure, Priority cut, uint64_t total,
                         const Randomness *random) {
    const Strip *tokens = task_strip(row->task, OUT_TOKENS);
    const Traversal traversal = traversal_to_weigh(row, cut);
    // A total of 0 is only found where the row changed meanwhile.
    if (tokens->length > MOST_LONE_DRAWS + traversal.length / TOKENS_PER_LONE_DRAW && total > 0) {
        draw_many(row, &traversal, &measure, total, *random, *tokens);
        return;
    }
    for (int draw = 0; draw < tokens->length; draw++) {
        const uint64_t target = draw_target(random_fraction(random, (uint32_t)draw), total);
        write_token(row->task, draw, draw_one(&traversal, &measure, target, 0));
    }
}

// Draws from a rough total. Counted from the start of its chunk, the target is u times the weight
// from that chunk on, less 1 - u times the weight before it. Each of the two may be off by the
// rough error, and together they give the doubt.
INLINE bool backend_draw_early(Row *row, Measure measure, Priority cut, const Randomness *random) {
    const Strip *tokens = task_strip(row->task, OUT_TOKENS);
    if (cut != KEEP_ALL || tokens->length != 1 || !repays_rough_total(row, &measure)) return false;
    if (row->length > LONGEST_ROUGH_FLAT_ROW && has_heavy_tail(row, &measure)) return false;
    const uint64_t total = rough_unfiltered_total(row, &measure);
    const uint64_t u = random_fraction(random, 0);
    const uint64_t target = draw_target(u, total);
    const int chunk = first_reaching(row->running_totals, row->chunks, target);
    const uint64_t before = chunk > 0 ? row->running_totals[chunk - 1] : 0;
    const uint64_t doubt =
        rough_error(row, fraction_of(total - before, u) + fraction_of(before, ~u));
    const Traversal traversal = traversal_of(row, cut, false);
    const int token = draw_one(&traversal, &measure, target, doubt);
    if (token >= 0) strip_set_integer(tokens, 0, token);
    return token >= 0;
}

#endif

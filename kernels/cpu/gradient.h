// Writes a row's gradient in one pass. Each logit is read before its place is written, so the
// gradient may lie over the row.
#ifndef SAMPLER_CPU_GRADIENT_H
#define SAMPLER_CPU_GRADIENT_H

#include "maximum.h"
#include "write.h"

enum { SHARES_AT_ONCE = 4 };

// Where a trainer's rows spend their time: a whole chunk, in the logits' own dtype.
INLINE void write_plain_shares(int dtype, Gradient gradient, Source values, float lowest,
                               char *to) {
    const ptrdiff_t size = element_bytes(dtype);
    // With no first pass, this loop is the one that waits for memory.
    for (int byte = 0; byte < CHUNK * size; byte += 64) {
        __builtin_prefetch(values.data + FIRST_PASS_LEAD + byte);
        __builtin_prefetch(to + FIRST_PASS_LEAD + byte, 1);
    }
    for (int i = 0; i < CHUNK; i += SHARES_AT_ONCE * LANES) {
        Floats logits[SHARES_AT_ONCE];
        Floats weights[SHARES_AT_ONCE];
        for (int v = 0; v < SHARES_AT_ONCE; v++) {
            logits[v] = source_load(&values, i + v * LANES);
            weights[v] = logit_gap(&gradient.weights, logits[v]);
        }
        exp2_of_products(weights, SHARES_AT_ONCE, splat(gradient.weights.scale));
        for (int v = 0; v < SHARES_AT_ONCE; v++) {
            const Floats shares =
                shares_of(&gradient, logit_gap(&gradient.weights, logits[v]), weights[v]);
            store_as(dtype, to + (i + v * LANES) * size,
                     or_zero(at_least(logits[v], splat(lowest)), shares));
        }
    }
}

static void write_shares_of_chunk(const Gradient *gradient, const Traversal *weighty, int index,
                                  const Strip *dense) {
    _Alignas(64) float buffer[CHUNK];
    _Alignas(64) float shares[CHUNK];
    const Chunk chunk = traversal_chunk(weighty, index, buffer);
    const Sieve sieve = sieve_of(weighty, &chunk);
    store_weights(&gradient->weights, chunk.values, chunk.count, 1.0F, shares);
    for (int i = 0; i < chunk.count; i += LANES) {
        const Floats gaps = logit_gap(&gradient->weights, span_load(chunk.values, i));
        store(shares + i,
              or_zero(kept_lanes(&sieve, i), shares_of(gradient, gaps, load(shares + i))));
    }
    if (gradient->hidden != NOTHING_HIDDEN) {
        const Traversal hidden = traversal_of(weighty->row, gradient->hidden, false);
        const Sieve dropped = sieve_of(&hidden, &chunk);
        for (int i = 0; i < chunk.count; i += LANES)
            store(shares + i, choose(kept_lanes(&dropped, i), splat(0.0F), load(shares + i)));
    }
    if (has_softcap(weighty->row->task)) {
        const Span capped =
            view_span(&weighty->row->logits, chunk.first_id, chunk.count, 0.0F, buffer);
        for (int i = 0; i < chunk.count; i += LANES)
            store(shares + i, load(shares + i) * softcap_slopes(span_load(capped, i),
                                                                softcap_of(weighty->row->task)));
    }
    write_span(dense, chunk.first_id, chunk.count, shares);
}

static void write_shares(const Row *row, const Gradient *gradient, Strip dense) {
    const Traversal weighty = traversal_of(row, gradient->weighty, false);
    const bool is_plain = !is_edited(row) && strip_is_packed(&dense, row->logits.dtype) &&
                          !has_softcap(row->task) && gradient->hidden == NOTHING_HIDDEN;
    const float scored = gradient->token >= 0 ? lone_logit(row, gradient->token) : 0.0F;
    for (int index = 0; index < weighty.chunks; index++) {
        if (is_plain && index < row->length / CHUNK && index != weighty.last_id / CHUNK)
            WITH_FLOAT_DTYPE(dense.dtype, write_plain_shares(dtype, *gradient,
                                                             row_source(dtype, row, false,
                                                                        (ptrdiff_t)index * CHUNK),
                                                             lowest_kept_in(&weighty, index),
                                                             strip_address(&dense, index * CHUNK)));
        else
            write_shares_of_chunk(gradient, &weighty, index, &dense);
    }
    if (gradient->token < 0) return;
    float own = token_gradient(gradient, scored, gradient->token);
    if (has_softcap(row->task))
        own *= first_lane(softcap_slopes(splat(strip_float(&row->logits, gradient->token)),
                                         softcap_of(row->task)));
    strip_set_float(&dense, gradient->token, own);
}

// Readies the loader with no first pass. Returns false if an id is out of range.
static bool open_for_gradient(Row *row) {
    reset_row(row);
    if (!(row->is_all_listed ? enter_allowed(row) && record_edits(row) : open_row(row)))
        return false;
    if (row->patches.count > 0) work_out_patches(row, true);
    return true;
}

__attribute__((noinline)) static void write_gradient(Row *row, const Gradient *gradient) {
    const Strip dense = *task_strip(row->task, OUT_DENSE);
    if (gradient->is_fill || !open_for_gradient(row)) {
        fill_dense(row, dense, gradient->fill);
        return;
    }
    if (row->is_all_listed)
        fill_dense(row, dense, 0.0F);
    else
        write_shares(row, gradient, dense);
    const Patches patches = row->patches;
    for (int i = 0; i < patches.count; i++) {
        const float *slopes = owned_scratch(row, PATCH_SLOPES);
        strip_set_float(&dense, patches.ids[i],
                        token_gradient(gradient, patches.logits[i], patches.ids[i]) * slopes[i]);
    }
}

INLINE void backend_write_gradient(Row *row, const Gradient *gradient) {
    write_gradient(row, gradient);
}

#endif

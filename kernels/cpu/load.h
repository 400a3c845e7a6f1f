// The one loader: blocks of a row as floats, after its edits.
#ifndef SAMPLER_CPU_LOAD_H
#define SAMPLER_CPU_LOAD_H

#include "patches.h"

// Returns false if an id is out of range.
SHARED bool open_row(Row *row) {
    const Task *task = row->task;
    row->logits = *task_strip(task, ARG_LOGITS);
    row->list.floor = NOTHING_LISTED;
    row->patches.count = 0;
    if (!is_packed_floats(&row->logits)) {
        read_span(&row->logits, 0, row->length, -INFINITY, row->packed);
        row->logits =
            (Strip){(char *)row->packed, sizeof(float), row->length, DTYPE_FLOAT32, true, false};
    }
    if (has_sparse_edits(task) && !build_patches(row)) return false;
    row->edited =
        row->patches.count > 0 || has_dense_bias(task) || task_strip(task, ARG_ALLOWED)->given;
    return true;
}

SHARED uint32_t allowed_bits(const Row *row, int word) {
    const Strip *allowed = task_strip(row->task, ARG_ALLOWED);
    return allowed->given ? allowed_word(allowed, word) : UINT32_MAX;
}

// Applies the dense edits to at most a block, from a multiple of 32. Patched tokens are left at
// -inf.
static Span edit_span(const Row *row, int first, int count, float *buffer) {
    Span span = view_span(&row->logits, first, count, -INFINITY, buffer);
    if (has_dense_bias(row->task)) {
        _Alignas(64) float bias_buffer[BLOCK];
        const Span bias =
            view_span(task_strip(row->task, ARG_BIAS), first, count, 0.0F, bias_buffer);
        for (int i = 0; i < count; i += LANES)
            store(buffer + i, span_load(span, i) + span_load(bias, i));
        span = (Span)buffer;
    }
    if (row->patches.count == 0 && !task_strip(row->task, ARG_ALLOWED)->given) return span;
    for (int start = 0; start < count; start += 32) {
        const int word = (first + start) / 32;
        const uint32_t visible =
            allowed_bits(row, word) & ~(row->patches.count > 0 ? row->patches.touched[word] : 0);
        for (int i = 0; i < 32 && start + i < count; i += LANES)
            store(buffer + start + i, choose(flags_of_bits(visible >> i),
                                             span_load(span, start + i), splat(-INFINITY)));
    }
    return (Span)buffer;
}

// At most a block, from a multiple of 32, padded with -inf to a whole vector.
SHARED Span load_span(const Row *row, int first, int count, float *buffer) {
    if (!row->edited) return view_span(&row->logits, first, count, -INFINITY, buffer);
    const Span span = edit_span(row, first, count, buffer);
    for (int start = 0; row->patches.count > 0 && start < count; start += 32) {
        const int word = (first + start) / 32;
        for (uint32_t bits = row->patches.touched[word] & allowed_bits(row, word); bits;
             bits &= bits - 1) {
            const int i = start + __builtin_ctz(bits);
            buffer[i] = row->patches.logits[first + i];
        }
    }
    return span;
}

SHARED float row_logit(Row *row, int id) {
    _Alignas(64) float buffer[32];
    const int first = id & -32;
    const Span span = load_span(row, first, smaller(32, row->length - first), buffer);
    return read_float(span + (ptrdiff_t)(id - first) * 4, DTYPE_FLOAT32);
}

#endif

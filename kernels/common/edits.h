// The arithmetic of bias, penalties and masks. Each back end finds the touched tokens its own way.
#ifndef SAMPLER_COMMON_EDITS_H
#define SAMPLER_COMMON_EDITS_H

#include "lanes.h"
#include "task.h"

INLINE bool has_dense_bias(const Task *task) {
    return task_strip(task, ARG_BIAS)->given && !task_strip(task, ARG_BIAS_IDS)->given;
}

// A row whose penalties are all off never reads its history.
INLINE bool penalises(const Task *task) {
    bool any = false;
#define AS_TEST(ID, name, functions, traits, value, ...)                                           \
    any |= ((traits) & IS_PENALTY) && task->settings[ARG_##ID].real != (float)(value);
    REAL_OPERANDS(AS_TEST)
#undef AS_TEST
    return any;
}

INLINE int history_length(const Task *task) {
    return penalises(task) ? (int)task->settings[ARG_HISTORY_LENGTH].integer : 0;
}

// The draft tokens that lead to a row count as history.
INLINE int earlier_drafts(const Task *task) {
    return task->depth > 0 && penalises(task) ? task->depth : 0;
}

INLINE int prompt_length(const Task *task) {
    return smaller((int)task->settings[ARG_PROMPT_LENGTH].integer, history_length(task));
}

INLINE bool has_sparse_edits(const Task *task) {
    return task_strip(task, ARG_BIAS_IDS)->length > 0 || history_length(task) > 0 ||
           earlier_drafts(task) > 0;
}

// A bitmask's bits for ids from 32 * word on. Tokens past a narrow mask's end are banned.
INLINE uint32_t allowed_word(const Strip *mask, int word) {
    return word >= 0 && word < mask->length ? *(const Loose32 *)strip_address(mask, word) : 0;
}

// For a mask of either kind, or none, and any id.
INLINE bool mask_allows(const Strip *mask, int id) {
    if (!mask->given) return true;
    if (mask->dtype != SAMPLER_BOOL) return allowed_word(mask, id >> 5) >> (id & 31) & 1;
    return id >= 0 && id < mask->length && *strip_address(mask, id) != 0;
}

// `counts` says how often each token appears after the prompt, or is -1 if not in the history.
INLINE Floats penalised(const Task *task, Floats logits, Floats counts) {
    const Floats zero = splat(0.0F);
    const Floats repetition = splat(task->settings[ARG_REPETITION_PENALTY].real);
    const Floats repeated = choose(above(logits, zero), logits / repetition, logits * repetition);
    const Floats generated = repeated - splat(task->settings[ARG_FREQUENCY_PENALTY].real) * counts -
                             splat(task->settings[ARG_PRESENCE_PENALTY].real);
    return choose(above(counts, zero), generated, choose(at_least(counts, zero), repeated, logits));
}

#endif

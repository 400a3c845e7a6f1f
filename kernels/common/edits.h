// The arithmetic of bias, penalties and masks. Each back end finds the touched tokens its own way.
#ifndef SAMPLER_COMMON_EDITS_H
#define SAMPLER_COMMON_EDITS_H

#include "repeats.h"
#include "softcap.h"

INLINE bool has_dense_bias(const Task *task) {
    return task_strip(task, ARG_BIAS)->given && !task_strip(task, ARG_BIAS_IDS)->given;
}

INLINE bool has_sparse_edits(const Task *task) {
    const bool has_tokens = task->settings[ARG_HISTORY_LENGTH].integer > 0 || task->depth > 0;
    return task_strip(task, ARG_BIAS_IDS)->length > 0 || (has_tokens && widest_window(task) > 0);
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

// An infinite penalty bans the token, whatever its logit.
INLINE Floats less_repeat_penalty(Floats logits, Floats penalties) {
    return choose(above(penalties, splat(FLT_MAX)), splat(-INFINITY), logits - penalties);
}

// The derivative of a patch's edits, given its logit after softcap and after the bias.
INLINE Floats patch_slopes(const Task *task, Floats capped, Floats biased, Floats counts) {
    const float repetition = task->settings[ARG_REPETITION_PENALTY].real;
    const Floats repeated = choose(above(biased, splat(0.0F)),
                                   splat(fminf(1.0F / repetition, FLT_MAX)), splat(repetition));
    const Floats slopes = choose(at_least(counts, splat(0.0F)), repeated, splat(1.0F));
    if (!has_softcap(task)) return slopes;
    return slopes * softcap_slopes(capped, softcap_of(task));
}

#endif

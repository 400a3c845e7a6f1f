// The arithmetic of bias, penalties and masks. Each back end finds the touched tokens its own way.
// Include a header of lane operations first.
#ifndef SAMPLER_COMMON_EDITS_H
#define SAMPLER_COMMON_EDITS_H

#include "task.h"

SHARED bool has_dense_bias(const Task *task) {
    return task_strip(task, ARG_BIAS)->given && !task_strip(task, ARG_BIAS_IDS)->given;
}

SHARED int history_length(const Task *task) {
    return (int)task->settings[ARG_HISTORY_LENGTH].integer;
}

// The draft tokens before a row's position count as history.
SHARED int earlier_drafts(const Task *task) {
    return task_strip(task, ARG_DRAFT_TOKENS)->given ? (int)task->index.at[1] : 0;
}

SHARED int prompt_length(const Task *task) {
    return smaller((int)task->settings[ARG_PROMPT_LENGTH].integer, history_length(task));
}

SHARED bool has_sparse_edits(const Task *task) {
    const Setting *settings = task->settings;
    const bool penalises = settings[ARG_REPETITION_PENALTY].real != 1.0F ||
                           settings[ARG_FREQUENCY_PENALTY].real != 0.0F ||
                           settings[ARG_PRESENCE_PENALTY].real != 0.0F;
    return task_strip(task, ARG_BIAS_IDS)->length > 0 || history_length(task) > 0 ||
           (penalises && earlier_drafts(task) > 0);
}

// The mask's bits for ids from 32 * word on. Tokens past a narrow mask's end are banned.
SHARED uint32_t allowed_word(const Strip *allowed, int word) {
    return word >= 0 && word < allowed->length ? *(const Loose32 *)strip_address(allowed, word) : 0;
}

// `counts` says how often each token appears after the prompt, or is -1 if not in the history.
SHARED Floats penalised(const Task *task, Floats logits, Floats counts) {
    const Floats zero = splat(0.0F);
    const Floats repetition = splat(task->settings[ARG_REPETITION_PENALTY].real);
    const Floats repeated = choose(above(logits, zero), logits / repetition, logits * repetition);
    const Floats generated = repeated - splat(task->settings[ARG_FREQUENCY_PENALTY].real) * counts -
                             splat(task->settings[ARG_PRESENCE_PENALTY].real);
    return choose(above(counts, zero), generated, choose(at_least(counts, zero), repeated, logits));
}

#endif

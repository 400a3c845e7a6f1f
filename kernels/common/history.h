// The tokens that lead to a row: its history, and then any draft tokens. Negative ids at the end of
// the history are padding. Any other takes up a place, so that every place can be read at once.
#ifndef SAMPLER_COMMON_HISTORY_H
#define SAMPLER_COMMON_HISTORY_H

#include "tree.h"

#define WHOLE_HISTORY UINT32_MAX

INLINE bool penalises(const Task *task) {
    bool any = false;
#define AS_TEST(ID, name, functions, traits, value, ...)                                           \
    any |= ((traits) & IS_PENALTY) && task->settings[ARG_##ID].real != (float)(value);
    REAL_OPERANDS(AS_TEST)
#undef AS_TEST
    return any;
}

INLINE bool has_dry(const Task *task) { return task->settings[ARG_DRY_MULTIPLIER].real != 0.0F; }
INLINE bool bans_ngrams(const Task *task) {
    return task->settings[ARG_NO_REPEAT_NGRAM].integer != 0;
}
INLINE bool seeks_repeats(const Task *task) { return has_dry(task) || bans_ngrams(task); }

// How many of the last tokens a window holds.
HOST_INLINE uint32_t window_size(int64_t setting) {
    return (uint64_t)setting < WHOLE_HISTORY ? (uint32_t)setting : WHOLE_HISTORY;
}

HOST_INLINE uint32_t wider(uint32_t a, uint32_t b) { return a > b ? a : b; }

INLINE uint32_t window_if(bool is_on, const Task *task, OperandId window) {
    return is_on ? window_size(task->settings[window].integer) : 0;
}

INLINE uint32_t penalty_window(const Task *task) {
    return window_if(penalises(task), task, ARG_PENALTY_WINDOW);
}

// No edit of the row reads further back. Where they are all off, none reads the history at all.
INLINE uint32_t widest_window(const Task *task) {
    return wider(penalty_window(task), wider(window_if(has_dry(task), task, ARG_DRY_WINDOW),
                                             window_if(bans_ngrams(task), task, ARG_NGRAM_WINDOW)));
}

INLINE int history_length(const Task *task) {
    return widest_window(task) > 0 ? (int)task->settings[ARG_HISTORY_LENGTH].integer : 0;
}

INLINE int prompt_length(const Task *task) {
    return (int)task->settings[ARG_PROMPT_LENGTH].integer;
}

// Whether any edit counts from the history's end.
INLINE bool minds_padding(const Task *task) {
    return seeks_repeats(task) || penalty_window(task) != WHOLE_HISTORY;
}

// The history's length without its padding is the largest of what all workers find.
INLINE int unpadded_length(const Task *task, int worker, int workers) {
    int last = history_length(task) - 1 - worker;
    while (last >= 0 && strip_integer(task_strip(task, ARG_HISTORY), last) < 0) last -= workers;
    return larger(last + 1, 0);
}

// The tokens in a window.
typedef struct {
    int first;  // place in the history
    int drafts; // how many of the last
} Stretch;

// `end` is the history's length, without its padding where that matters.
INLINE Stretch stretch_of(const Task *task, int end, uint32_t window) {
    const uint32_t drafts = window < (uint32_t)task->depth ? window : (uint32_t)task->depth;
    const Stretch stretch = {window - drafts < (uint32_t)end ? end - (int)(window - drafts) : 0,
                             (int)drafts};
    return stretch;
}

// The token `back` places before the last one. It may be any number, and must be checked before it
// serves as an index.
INLINE int64_t recent_token(const Task *task, int end, int back) {
    const Strip *source = task_strip(task, ARG_HISTORY);
    int place = end - 1 - (back - task->depth);
    if (back < task->depth) {
        const Strip *parents = task_strip(task, ARG_PARENTS);
        source = task_strip(task, ARG_DRAFT_TOKENS);
        place = parents->given ? (int)task->index.at[1] : task->depth - 1 - back;
        for (; parents->given && back > 0 && place > 0; back--)
            place = larger(parent_of(parents, place), 0);
    }
    ASSERT(place >= 0 && place < source->length);
    return read_once(strip_integer(source, place));
}

#endif

// DRY and the n-gram ban. Both act on a token that would extend a repeat: the last few tokens
// occurred before, and that token came next.
//
// The search is Crochemore's (1992), as simplified by Kärkkäinen, Kempa and Puglisi (2013). It
// takes linear time and no memory, so each GPU thread can run it on a part of the window. It skips
// a distance only if the repeat there ends inside the one at hand. A nearer distance then has the
// same next token, after a repeat that is at least as long.
#ifndef SAMPLER_COMMON_REPEATS_H
#define SAMPLER_COMMON_REPEATS_H

#include "history.h"

// In the order in which they act.
typedef enum { REPEATS_PENALISED, REPEATS_BANNED, REPEAT_KINDS } RepeatKind;

// Keeps sums of lengths within an int.
enum { LONGEST_REPEAT = 1 << 29 };

typedef struct {
    int end;      // of the history
    int window;   // as far as there are tokens
    int farthest; // distance
    int shortest; // repeat that counts
    int longest;  // that acts differently from a shorter one
} RepeatRule;

INLINE bool acts_on_repeats(const Task *task, RepeatKind kind) {
    return kind == REPEATS_BANNED ? bans_ngrams(task) : has_dry(task);
}

// The tokens that are spared.
INLINE OperandId exempt_from(RepeatKind kind) {
    return kind == REPEATS_BANNED ? ARG_NGRAM_EXEMPT : ARG_DRY_BREAKERS;
}

INLINE int shortest_repeat(const Task *task, RepeatKind kind) {
    const int64_t length = kind == REPEATS_BANNED ? task->settings[ARG_NO_REPEAT_NGRAM].integer - 1
                                                  : task->settings[ARG_DRY_ALLOWED_LENGTH].integer;
    return length < LONGEST_REPEAT ? (int)length : LONGEST_REPEAT;
}

// What is subtracted for a repeat of this length. DRY's stays finite, so that it bans no token.
INLINE float repeat_penalty(const Task *task, RepeatKind kind, int length) {
    if (kind == REPEATS_BANNED) return INFINITY;
    double penalty = task->settings[ARG_DRY_MULTIPLIER].real;
    double power = task->settings[ARG_DRY_BASE].real;
    for (int excess = length - shortest_repeat(task, kind); excess > 0; excess >>= 1) {
        if (excess & 1) penalty *= power;
        power *= power;
    }
    return penalty < FLT_MAX ? (float)penalty : FLT_MAX;
}

// An exponent from which DRY's penalty grows no more.
INLINE int saturating_excess(const Task *task) {
    const float multiplier = task->settings[ARG_DRY_MULTIPLIER].real;
    double power = task->settings[ARG_DRY_BASE].real;
    if (power == 1.0) return 0;
    int excess = 1;
    for (; excess < LONGEST_REPEAT && multiplier * power < FLT_MAX; excess *= 2) power *= power;
    return excess;
}

INLINE RepeatRule repeat_rule(const Task *task, RepeatKind kind, int end) {
    const bool bans = kind == REPEATS_BANNED;
    const Stretch stretch =
        stretch_of(task, end, window_if(true, task, bans ? ARG_NGRAM_WINDOW : ARG_DRY_WINDOW));
    const int window = smaller(end - stretch.first, LONGEST_REPEAT) + stretch.drafts;
    const int shortest = shortest_repeat(task, kind);
    // The window's first token follows only an empty repeat, which DRY does not count.
    const RepeatRule rule = {end, window, window - !bans, shortest,
                             shortest + (bans ? 0 : saturating_excess(task))};
    return rule;
}

// The last `length` tokens also stand `distance` places earlier. They are read backwards.
typedef struct {
    int distance;
    int length;
    // Of the first `known` of them: where their greatest suffix starts, and its period.
    int known;
    int start;
    int period;
} Repeat;

INLINE Repeat empty_repeat(int distance) {
    const Repeat repeat = {distance, 0, 1, 0, 1};
    return repeat;
}

// How far the tokens from `distance` back agree with the last ones, given that `length` do.
INLINE int agreement(const Task *task, int end, int distance, int length, int most) {
    while (length < most &&
           recent_token(task, end, distance + length) == recent_token(task, end, length))
        length++;
    return length;
}

INLINE void lengthen_repeat(const Task *task, const RepeatRule *rule, Repeat *repeat) {
    repeat->length = agreement(task, rule->end, repeat->distance, repeat->length,
                               smaller(rule->longest, rule->window - repeat->distance));
}

// Moves on to the next distance that may matter.
INLINE Repeat next_repeat(const Task *task, int end, Repeat at) {
    if (at.length < 3) return empty_repeat(at.distance + 1);
    for (; at.known < at.length; at.known++) {
        const int64_t expected = recent_token(task, end, at.known - at.period);
        const int64_t token = recent_token(task, end, at.known);
        if (token > expected) {
            at.start = at.known -= (at.known - at.start) % at.period;
            at.period = 1;
        } else if (token < expected) {
            at.period = at.known - at.start + 1;
        }
    }
    // If the repeat has a period of at most a third of its length, that is its suffix's too.
    if (at.period > at.length / 3 || at.start >= at.period ||
        agreement(task, end, at.period, 0, at.start) < at.start)
        return empty_repeat(at.distance + at.length / 3 + 1);
    at.distance += at.period;
    at.known = at.length -= at.period;
    return at;
}

#endif

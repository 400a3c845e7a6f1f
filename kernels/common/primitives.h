// What a back end provides for one row. Every primitive sees the row
// after its edits. On the GPU all threads of a cluster make each call, and all get its result.
//
// The caller may change the row between two reads of it. Results are then unspecified, but every
// loop still ends, and every id that is written is in range.
#ifndef SAMPLER_COMMON_PRIMITIVES_H
#define SAMPLER_COMMON_PRIMITIVES_H

#include "output.h"
#include "philox.h"
#include "priority.h"
#include "rounding.h"
#include "task.h"

// A row and its working memory, which each back end defines in its own way.
typedef struct Row Row;

// The NaN that stands for a setting or id out of range. Its key is the largest of all.
#define OUT_OF_RANGE_BITS 0x7FFFFFFFU

// Reduce. The largest logit; NaN or +inf if the row holds either, or a negative weight; the NaN
// above if an edit names an id out of range. Comes before all the others.
INLINE float row_max(Row *row);

// Reduce. Over the row as the caller gave it, with no edits.
INLINE RoundingErrors row_rounding(Row *row, const RoundingTest *test);

// Reduce. The measure of the tokens that the cut keeps. `is_kept_set` says that row_draw and
// row_write may follow for this measure and cut.
INLINE uint64_t row_total(Row *row, Measure measure, Priority cut, bool is_kept_set);

typedef struct {
    uint64_t low;
    uint64_t high;
} Bounds;

// Reduce. Bounds on the measure of the whole row, for a search of a `share` of it, in 2^64ths, that
// will not go beyond `within`. Both are 0 where they would not spare that search the exact total.
INLINE Bounds row_estimate(Row *row, Measure measure, uint64_t share, Priority within);

// Reduce. Whether every draft probability is finite and at least 0.
INLINE bool row_draft_is_sound(Row *row);

// Select. The shortest cut whose measure reaches `target` (at least 1), or `within` if that is
// shorter. `whole` is the measure of the whole row where that is known, else 0; it only guides.
INLINE Priority row_select(Row *row, Measure measure, uint64_t target, Priority within,
                           uint64_t whole);

// Draw. Fills `tokens`. Comes right after the row_total that gave `total` for this measure and cut.
INLINE void row_draw(Row *row, Measure measure, Priority cut, uint64_t total,
                     const Randomness *random);

// Draw. Tries to fill `tokens` with no row_total, for a caller that needs nothing else.
INLINE bool row_draw_early(Row *row, Measure measure, Priority cut, const Randomness *random);

// Write. Fills the dense result. Comes last, as that may be the input.
INLINE void row_write(Row *row, const Output *output, Priority cut);

// Write. Lists the first `count` tokens of the ranking, which the row is known to have.
INLINE void row_write_top(Row *row, const Output *output, int count);

typedef struct {
    float logit;
    float draft_prob; // where the task weighs a draft
} TokenValues;

INLINE TokenValues row_token(Row *row, int id);

// The threads that share the writing of small results, and this one's place among them.
INLINE int row_workers(const Row *row);
INLINE int row_worker(const Row *row);

// Lowers the job's record of its first bad row.
INLINE void record_bad_row(uint64_t *first_bad_row, uint64_t record);

// Only a row that changed can give an id out of range.
INLINE void write_token(const Task *task, int draw, int id) {
    const bool in_range = (uint32_t)id < (uint32_t)task_strip(task, ARG_LOGITS)->length;
    strip_set_integer(task_strip(task, OUT_TOKENS), draw, in_range ? id : 0);
}

INLINE void write_top_padding(const Task *task, int place, float logprob) {
    strip_set_integer(task_strip(task, OUT_TOP_IDS), place, -1);
    strip_set_float(task_strip(task, OUT_TOP_LOGPROBS), place, logprob);
}

INLINE void write_top_token(const Task *task, const Output *output, int place, Priority priority) {
    strip_set_integer(task_strip(task, OUT_TOP_IDS), place, priority_id(priority));
    strip_set_float(task_strip(task, OUT_TOP_LOGPROBS), place,
                    output_value(output, priority_value(priority)));
}

#endif

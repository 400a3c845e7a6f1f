// The primitives from which every function is composed. Each row_ function here asserts its
// preconditions, and leaves the work to the back end's function of the same name. Every primitive
// sees the row after its edits. On the GPU all threads of a cluster make each call, and all get its
// result.
//
// The caller may change the row between two reads of it. Results are then unspecified, but every
// loop still ends, and every id that is written is in range.
#ifndef SAMPLER_COMMON_PRIMITIVES_H
#define SAMPLER_COMMON_PRIMITIVES_H

#include "gradient.h"
#include "moments.h"
#include "observer.h"
#include "output.h"
#include "philox.h"
#include "priority.h"
#include "protocol.h"
#include "rounding.h"
#include "sums.h"
#include "task.h"

// The NaN that stands for a setting or id out of range. Its key is the largest of all.
#define OUT_OF_RANGE_BITS 0x7FFFFFFFU

typedef struct {
    uint64_t low;
    uint64_t high;
} Bounds;

#define UNKNOWN_BOUNDS {0, UINT64_MAX}

// The weight of a cut, and of the whole row.
typedef struct {
    Bounds part;
    Bounds whole;
} Split;

// What a back end may read to find a Split, the cheapest first.
typedef enum { EFFORT_LIST, EFFORT_TILES, EFFORT_PASS, EFFORT_COUNT } Effort;

typedef struct {
    float logit;
    float draft_prob; // where the task weighs a draft
} TokenValues;

// Of the logits at each fingerprint_id.
typedef struct {
    uint64_t sum; // of their fingerprint_terms
    float least;
    int above_least;
} SpacedLogits;

// ---- What a back end defines -------------------------------------------------------------------

// A row and its working memory.
typedef struct Row Row;

INLINE Protocol *row_protocol(Row *row);

// The threads that share the writing of small results, and this one's place among them.
INLINE int row_workers(const Row *row);
INLINE int row_worker(const Row *row);

// Lowers the job's record of its first bad row.
INLINE void record_bad_row(uint64_t *first_bad_row, uint64_t record);

INLINE float backend_max(Row *row);
INLINE RoundingErrors backend_rounding(Row *row, const RoundingTest *test);
INLINE uint64_t backend_total(Row *row, Measure measure, Priority cut, bool is_kept_set);
INLINE Sums backend_sums(Row *row, const SumsQuery *query);
INLINE Moments backend_moments(Row *row, float scale);
INLINE float backend_hide(Row *row, Priority hidden);
INLINE uint64_t backend_broadcast(Row *row, uint64_t word);
INLINE bool backend_forget_edits(Row *row);
INLINE Bounds backend_estimate(Row *row, Measure measure, uint64_t share, Priority within);
INLINE bool backend_splits(const Row *row, Measure measure);
INLINE Split backend_split(Row *row, Measure measure, Priority cut, Effort effort);
INLINE SpacedLogits backend_spaced_logits(Row *row);
INLINE bool backend_draft_is_sound(Row *row);
INLINE TokenValues backend_token(Row *row, int id);
INLINE Priority backend_select(Row *row, Measure measure, uint64_t target, Priority within,
                               uint64_t whole);
INLINE uint64_t backend_answer(Row *row, Measure measure, Priority cut, uint64_t target,
                               uint64_t whole);
INLINE int backend_race(Row *row, Measure measure, Priority cut, const Randomness *random);
INLINE void backend_draw(Row *row, Measure measure, Priority cut, uint64_t total,
                         const Randomness *random);
INLINE bool backend_draw_early(Row *row, Measure measure, Priority cut, const Randomness *random);
INLINE void backend_write(Row *row, const Output *output, Priority cut);
INLINE void backend_write_top(Row *row, const Output *output, int count);
INLINE void backend_write_gradient(Row *row, const Gradient *gradient);

// ---- Reduce ------------------------------------------------------------------------------------

// The largest logit; NaN or +inf if the row holds either, or a negative weight; OUT_OF_RANGE_BITS
// if an edit names an id out of range. Comes first. Unless it is finite, only a fill may follow.
INLINE float row_max(Row *row) {
    ASSERT(row_protocol(row)->stage == ROW_UNREAD);
    const float max = backend_max(row);
    set_stage(row_protocol(row), fabsf(max) <= FLT_MAX ? ROW_OPEN : ROW_WITHOUT_MAXIMUM);
    return max;
}

// What rounding to float32 does to the row as the caller gave it, with no edits.
INLINE RoundingErrors row_rounding(Row *row, const RoundingTest *test) {
    use_open_row(row_protocol(row));
    ASSERT(is_wider_than_float32(task_strip(row_protocol(row)->task, ARG_LOGITS)->dtype));
    return backend_rounding(row, test);
}

// The measure of the tokens that the cut keeps. Only a count may reach down to tokens at -inf.
// `is_kept_set` says that row_draw and row_write may follow for this measure and cut.
INLINE uint64_t row_total(Row *row, Measure measure, Priority cut, bool is_kept_set) {
    use_open_row(row_protocol(row));
    ASSERT(cut >= KEEP_ALL || measure.kind == MEASURE_COUNT);
    ASSERT(measure.kind != MEASURE_RESIDUAL || weighs_draft(row_protocol(row)->task));
    const uint64_t total = backend_total(row, measure, cut, is_kept_set);
    if (is_kept_set) note_kept_total(row_protocol(row), measure, cut, total);
    if (cut == KEEP_ALL && is_plain_weight(measure)) OBSERVE(row, OBSERVED_WHOLE_TOTAL, total);
    return total;
}

// The weights may be relative to a maximum above the row's own.
INLINE Sums row_sums(Row *row, const SumsQuery *query) {
    use_open_row(row_protocol(row));
    ASSERT(query->weights.kind == MEASURE_LOGITS);
    ASSERT(query->cut >= KEEP_ALL && (query->ahead >= query->cut || query->ahead == AHEAD_OF_ALL));
    return backend_sums(row, query);
}

// `scale` is a power of two.
INLINE Moments row_moments(Row *row, float scale) {
    use_open_row(row_protocol(row));
    return backend_moments(row, scale);
}

// Bans the tokens that the cut `hidden` keeps, and returns the maximum of the rest, as row_max
// does.
INLINE float row_hide(Row *row, Priority hidden) {
    use_open_row(row_protocol(row));
    const float max = backend_hide(row, hidden);
    set_stage(row_protocol(row), fabsf(max) <= FLT_MAX ? ROW_OPEN : ROW_WITHOUT_MAXIMUM);
    return max;
}

// Gives every worker the first one's word. A branch may then depend on it.
INLINE uint64_t row_broadcast(Row *row, uint64_t word) { return backend_broadcast(row, word); }

// Makes the row the model's own again, with no edit but softcap, right after a broadcast. Returns
// whether that may have changed it, and if so it starts anew with row_max.
INLINE bool row_forget_edits(Row *row) {
    use_open_row(row_protocol(row));
    const bool had_edits = backend_forget_edits(row);
    if (had_edits) set_stage(row_protocol(row), ROW_UNREAD);
    return had_edits;
}

// Bounds on the weight of the whole row. They are for a search that aims at `share` of it, in
// 2^64ths, and will not go beyond `within`. Both are 0 where that search would probably need the
// exact total anyway.
INLINE Bounds row_estimate(Row *row, Measure measure, uint64_t share, Priority within) {
    use_open_row(row_protocol(row));
    ASSERT(is_plain_weight(measure) && within >= KEEP_ALL);
    const Bounds bounds = backend_estimate(row, measure, share, within);
    OBSERVE(row, OBSERVED_LOW_BOUND, bounds.low);
    OBSERVE(row, OBSERVED_HIGH_BOUND, bounds.high);
    return bounds;
}

// Whether row_split serves this row, and is quicker than finding top_p's cut.
INLINE bool row_splits(Row *row, Measure measure) {
    use_open_row(row_protocol(row));
    return backend_splits(row, measure);
}

// Either bound may be unknown at any effort. In a row that changes, they may be in any order.
INLINE Split row_split(Row *row, Measure measure, Priority cut, Effort effort) {
    use_open_row(row_protocol(row));
    ASSERT(is_plain_weight(measure) && cut > KEEP_ALL);
    return backend_split(row, measure, cut, effort);
}

// For a row that needs_fingerprint.
INLINE SpacedLogits row_spaced_logits(Row *row) {
    use_open_row(row_protocol(row));
    return backend_spaced_logits(row);
}

// Whether every draft probability is finite and at least 0.
INLINE bool row_draft_is_sound(Row *row) {
    use_open_row(row_protocol(row));
    ASSERT(weighs_draft(row_protocol(row)->task));
    return backend_draft_is_sound(row);
}

INLINE TokenValues row_token(Row *row, int id) {
    use_open_row(row_protocol(row));
    ASSERT(id >= 0 && id < operand_length(row_protocol(row), ARG_LOGITS));
    return backend_token(row, id);
}

// ---- Select ------------------------------------------------------------------------------------

// The shortest cut whose measure reaches `target`, or `within` if that is shorter. `whole` is the
// measure of the whole row, or a bound above it, or 0 for unknown. It only guides the search.
INLINE Priority row_select(Row *row, Measure measure, uint64_t target, Priority within,
                           uint64_t whole) {
    use_open_row(row_protocol(row));
    ASSERT(target >= 1);
    ASSERT(whole == 0 || whole >= target);
    ASSERT(measure.kind != MEASURE_RESIDUAL && within >= KEEP_ALL);
    return backend_select(row, measure, target, within, whole);
}

// row_select within the cut, or with a target of 0 the cut's row_total. One copy of the code serves
// all callers, which suits those that are rare.
INLINE uint64_t row_answer(Row *row, Measure measure, Priority cut, uint64_t target,
                           uint64_t whole) {
    use_open_row(row_protocol(row));
    return backend_answer(row, measure, cut, target, whole);
}

// ---- Draw --------------------------------------------------------------------------------------

// The winner of race.h among the tokens that the cut keeps. Only the first worker is sure to get
// it, unless the back end splits.
INLINE int row_race(Row *row, Measure measure, Priority cut, const Randomness *random) {
    use_open_row(row_protocol(row));
    ASSERT(is_plain_weight(measure) && cut >= KEEP_ALL && !random->uniform_given);
    return backend_race(row, measure, cut, random);
}

// Fills `tokens` by the walk in id order. Comes right after the row_total that gave `total` for
// this measure and cut, as it searches the partial sums that were left behind.
INLINE void row_draw(Row *row, Measure measure, Priority cut, uint64_t total,
                     const Randomness *random) {
    Protocol *protocol = row_protocol(row);
    ASSERT(protocol->stage == ROW_JUST_TOTALLED);
    ASSERT(was_totalled(protocol, measure, cut) && total == protocol->kept_total);
    ASSERT(measure.kind != MEASURE_COUNT && has_operand(protocol, OUT_TOKENS));
    use_open_row(protocol);
    backend_draw(row, measure, cut, total, random);
}

// Tries that walk with no row_total, for a row that needs nothing else. Returns whether it
// did.
INLINE bool row_draw_early(Row *row, Measure measure, Priority cut, const Randomness *random) {
    Protocol *protocol = row_protocol(row);
    use_open_row(protocol);
    ASSERT(is_plain_weight(measure) && cut >= KEEP_ALL);
    ASSERT(has_operand(protocol, OUT_TOKENS) && !has_operand(protocol, OUT_DENSE));
    const bool drew = backend_draw_early(row, measure, cut, random);
    if (drew) set_stage(protocol, ROW_FINISHED);
    OBSERVE(row, OBSERVED_EARLY_DRAW, drew);
    return drew;
}

// ---- Write -------------------------------------------------------------------------------------

// Fills the dense result. Comes last, as that may be the input. Probabilities must be those of the
// kept set's row_total, which may have stored their weights.
INLINE void row_write(Row *row, const Output *output, Priority cut) {
    Protocol *protocol = row_protocol(row);
    ASSERT(protocol->stage != ROW_FINISHED);
    ASSERT(has_operand(protocol, OUT_DENSE) && cut >= KEEP_ALL);
    if (output->kind != OUTPUT_FILL) use_open_row(protocol);
    ASSERT(output->kind == OUTPUT_FILL || output->kind == OUTPUT_LOGITS ||
           was_totalled(protocol, output->measure, cut));
    backend_write(row, output, cut);
    set_stage(protocol, ROW_FINISHED);
}

// Lists the first `count` tokens of the ranking, which a count has shown the row to have.
INLINE void row_write_top(Row *row, const Output *output, int count) {
    use_open_row(row_protocol(row));
    ASSERT(count >= 1 && count <= operand_length(row_protocol(row), OUT_TOP_IDS));
    backend_write_top(row, output, count);
}

// Fills the dense result. It needs no row_max, and is all that happens to its row.
INLINE void row_write_gradient(Row *row, const Gradient *gradient) {
    Protocol *protocol = row_protocol(row);
    ASSERT(protocol->stage == ROW_UNREAD && has_operand(protocol, OUT_DENSE));
    ASSERT(gradient->token < operand_length(protocol, ARG_LOGITS));
    backend_write_gradient(row, gradient);
    set_stage(protocol, ROW_FINISHED);
}

// Only a row that changed can give an id out of range.
INLINE int id_within_row(const Task *task, int id) {
    return (uint32_t)id < (uint32_t)task_strip(task, ARG_LOGITS)->length ? id : 0;
}

INLINE void write_token(const Task *task, int draw, int id) {
    strip_set_integer(task_strip(task, OUT_TOKENS), draw, id_within_row(task, id));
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

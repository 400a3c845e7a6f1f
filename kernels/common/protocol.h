// What the primitives have done to a row so far, for their assertions. Builds without assertions
// never write or read it.
#ifndef SAMPLER_COMMON_PROTOCOL_H
#define SAMPLER_COMMON_PROTOCOL_H

#include "assertions.h"
#include "priority.h"
#include "task.h"
#include "weight.h"

typedef enum {
    ROW_UNREAD,
    ROW_WITHOUT_MAXIMUM, // row_max gave NaN or an infinity
    ROW_OPEN,
    ROW_JUST_TOTALLED, // open, and the last primitive was the kept set's row_total
    ROW_FINISHED,
} RowStage;

typedef struct {
    const Task *task;
    RowStage stage;
    // The last row_total of a kept set. Until there is one, the cut is NOTHING_LISTED.
    Measure kept_measure;
    Priority kept_cut;
    uint64_t kept_total;
} Protocol;

INLINE void set_stage(Protocol *protocol, RowStage stage) {
    if (ASSERTS_ON) protocol->stage = stage;
}

INLINE void start_protocol(Protocol *protocol, const Task *task) {
    if (!ASSERTS_ON) return;
    const Protocol unread = {task, ROW_UNREAD, measure_count(), NOTHING_LISTED, 0};
    *protocol = unread;
}

// Any primitive may overwrite what a total left behind for a draw.
INLINE void use_open_row(Protocol *protocol) {
    ASSERT(protocol->stage == ROW_OPEN || protocol->stage == ROW_JUST_TOTALLED);
    set_stage(protocol, ROW_OPEN);
}

INLINE void note_kept_total(Protocol *protocol, Measure measure, Priority cut, uint64_t total) {
    if (!ASSERTS_ON) return;
    const Protocol totalled = {protocol->task, ROW_JUST_TOTALLED, measure, cut, total};
    *protocol = totalled;
}

INLINE bool was_totalled(const Protocol *protocol, Measure measure, Priority cut) {
    const Measure kept = protocol->kept_measure;
    return cut == protocol->kept_cut && measure.kind == kept.kind &&
           measure.prescale == kept.prescale && measure.shift == kept.shift &&
           measure.scale == kept.scale && measure.reciprocal == kept.reciprocal;
}

// 0 for an operand that was not given.
INLINE int operand_length(const Protocol *protocol, OperandId id) {
    return task_strip(protocol->task, id)->length;
}

INLINE bool has_operand(const Protocol *protocol, OperandId id) {
    return task_strip(protocol->task, id)->given;
}

#endif

// Finds one output row's share of a job: its settings and vectors, and whether they are in range.
#ifndef SAMPLER_COMMON_TASK_H
#define SAMPLER_COMMON_TASK_H

#include "elements.h"

typedef struct {
    int64_t number;
    int64_t at[JOB_AXES];
    int64_t source; // stands for at[0] in the logits
    int64_t slot;   // stands for at[0] in tables
} RowIndex;

typedef union {
    float real;
    int64_t integer;
    uint64_t fraction; // of 2^64: `uniform`, and top_p and typical_p with their slack
} Setting;

#define TOP_P_OFF UINT64_MAX
// Makes decimal ties come out as a person expects.
#define FILTER_SLACK (1.0 - 1e-5)

typedef struct {
    RowIndex index;
    int depth; // for a verifier, how many draft tokens lead to this row; otherwise 0
    Setting settings[FIRST_VECTOR_ARG];
    Strip strips[OPERAND_COUNT - FIRST_VECTOR_ARG];
} Task;

INLINE const Strip *task_strip(const Task *task, OperandId id) {
    return &task->strips[id - FIRST_VECTOR_ARG];
}

INLINE int task_token(const Task *task) { return (int)task->settings[ARG_TOKEN].integer; }

INLINE bool weighs_draft(const Task *task) {
    return task_strip(task, ARG_DRAFT_PROBS)->given && task_token(task) >= 0;
}

// For an operand that is an array.
INLINE char *operand_address(const Job *job, int id, const RowIndex *index) {
    const Operand *operand = job_array(job, id);
    int64_t first = operand->by_slot ? index->slot : index->at[0];
    if (id == ARG_LOGITS) first = index->source;
    int64_t offset = first * operand->stride[0];
    for (int axis = 1; axis < JOB_AXES; axis++)
        if (axis < job->axes) offset += index->at[axis] * operand->stride[axis];
    return operand->place == PLACE_INLINE ? (char *)job->words + operand->offset + offset
                                          : operand->data + offset;
}

INLINE Strip read_strip(const Job *job, int id, const RowIndex *index) {
    Strip strip = {NULL, 0, 0, SAMPLER_FLOAT32, false, false};
    if (!job_has(job, id)) return strip;
    const Operand *operand = job_array(job, id);
    strip.data = operand_address(job, id, index);
    strip.step = operand->step;
    strip.length = operand->length;
    strip.dtype = operand->dtype;
    strip.given = true;
    strip.inlined = operand->place == PLACE_INLINE;
    return strip;
}

INLINE Number read_number(const Job *job, int id, const RowIndex *index) {
    if (!job_has_array(job, id)) return job_scalar(job, id);
    const char *address = operand_address(job, id, index);
    Number number;
    if (id < FIRST_INTEGER_ARG)
        number.real = read_double(address, job_array(job, id)->dtype);
    else
        number.integer = read_integer(address, job_array(job, id)->dtype);
    number.integer = read_once(number.integer);
    return number;
}

// The draft's token at a position of verify_draft; -1 at the last.
INLINE int64_t read_draft_token(const Job *job, const RowIndex *index) {
    const Strip draft = read_strip(job, ARG_DRAFT_TOKENS, index);
    return index->at[1] < draft.length ? read_once(strip_integer(&draft, (int)index->at[1])) : -1;
}

// For an entry of the list of ids `source`. The table's ranges for lists need no more of a job.
INLINE bool id_in_range(int source, int64_t id, int row_length) {
    return id < row_length && (id >= -1 || has_range(source, RANGE_TOKEN_OR_PLACEHOLDER));
}

// For a number in range.
HOST_INLINE Setting setting_of(int id, Number number) {
    Setting setting;
    setting.integer = number.integer;
    if (id == ARG_UNIFORM) {
        setting.fraction = (uint64_t)(number.real * 0x1p64);
    } else if (id == ARG_TOP_P || id == ARG_TYPICAL_P) {
        const float top_p = (float)number.real;
        setting.fraction = top_p == 1.0F ? TOP_P_OFF : (uint64_t)(top_p * (FILTER_SLACK * 0x1p64));
    } else if (id < FIRST_INTEGER_ARG) {
        setting.real = (float)number.real + 0.0F; // -0.0 would flip the sign of a quotient
    }
    return setting;
}

// The row's place along the job's axes, with no map applied.
INLINE RowIndex unmapped_row(const Job *job, int64_t number) {
    RowIndex index = {number, {0, 0, 0, 0}, 0, 0};
    for (int axis = JOB_AXES - 1; axis > 0; axis--) {
        if (axis >= job->axes) continue;
        index.at[axis] = number % job->shape[axis];
        number /= job->shape[axis];
    }
    index.at[0] = index.source = index.slot = number;
    return index;
}

// From one unmapped row to the next, with no division.
INLINE void advance_row(const Job *job, RowIndex *index) {
    bool carry = true;
    for (int axis = JOB_AXES - 1; axis > 0; axis--) {
        if (axis >= job->axes || !carry) continue;
        carry = ++index->at[axis] == job->shape[axis];
        if (carry) index->at[axis] = 0;
    }
    index->source = index->slot = index->at[0] += carry;
    index->number++;
}

// Applies `indices` and `slots`. Where that fails, only operands that no map redirects may be read.
INLINE bool map_row(const Job *job, RowIndex *index) {
    bool in_range = true;
    if (job_has(job, ARG_INDICES)) {
        const Number source = read_number(job, ARG_INDICES, index);
        in_range = number_in_range(job, ARG_INDICES, source);
        index->source = in_range ? source.integer : 0;
    }
    if (job_has(job, ARG_SLOTS)) {
        const Number slot = read_number(job, ARG_SLOTS, index);
        in_range = in_range && number_in_range(job, ARG_SLOTS, slot);
        index->slot = in_range ? slot.integer : 0;
    }
    return in_range;
}

// Each position of a draft has that position's token as ARG_TOKEN. Returns false where it is out of
// range.
INLINE bool fill_draft_token(Task *task, const Job *job, const RowIndex *index) {
    const int64_t token = read_draft_token(job, index);
    const bool in_range = id_in_range(ARG_DRAFT_TOKENS, token, job->row_length);
    task->settings[ARG_TOKEN].integer = in_range ? token : -1;
    return in_range;
}

// Fills one operand's entry, so that GPU threads can share the work. `mapped` is map_row's result.
// Returns false where the row is bad. The host has checked every scalar.
INLINE bool fill_task(Task *task, const Job *job, int id, const RowIndex *index, bool mapped) {
    if (id >= FIRST_VECTOR_ARG) {
        task->strips[id - FIRST_VECTOR_ARG] = read_strip(job, id, index);
        return mapped;
    }
    // What a bad row gets in place of an invalid_token that does not fit.
    task->settings[id].integer = -1;
    const bool is_array = job_has_array(job, id);
    if (is_array && !mapped && job_array(job, id)->by_slot) return false;
    const Number number = read_number(job, id, index);
    if (is_array && !number_in_range(job, id, number)) return false;
    task->settings[id] = setting_of(id, number);
    return mapped;
}

#endif

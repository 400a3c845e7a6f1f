// Finds one output row's share of a job: its settings and vectors, and whether they are in range.
#ifndef SAMPLER_COMMON_TASK_H
#define SAMPLER_COMMON_TASK_H

#include "elements.h"

#include <float.h>

typedef struct {
    int64_t number;
    int64_t at[JOB_AXES];
    int64_t source; // stands for at[0] in the logits
    int64_t slot;   // stands for at[0] in tables
} RowIndex;

typedef union {
    float real;
    int64_t integer;
    uint64_t fraction; // of 2^64: `uniform`, and top_p with its slack
} Setting;

#define TOP_P_OFF UINT64_MAX
// Makes decimal ties come out as a person expects.
#define FILTER_SLACK (1.0 - 1e-5)

typedef struct {
    RowIndex index;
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

HOST_INLINE bool job_has(const Job *job, int id) {
    return job->operands[id].place != PLACE_NONE;
}

HOST_INLINE bool differs_by_row(const Job *job, int id) {
    return job->operands[id].place > PLACE_SCALAR;
}

HOST_INLINE int job_row_length(const Job *job) { return job->operands[ARG_LOGITS].length; }

HOST_INLINE int64_t job_rows(const Job *job) {
    int64_t rows = 1;
    for (int axis = 0; axis < job->axes; axis++) rows *= job->shape[axis];
    return rows;
}

INLINE char *operand_address(const Job *job, int id, const RowIndex *index) {
    const Operand *operand = &job->operands[id];
    int64_t first = operand->by_slot ? index->slot : index->at[0];
    if (id == ARG_LOGITS) first = index->source;
    int64_t offset = first * operand->stride[0];
    for (int axis = 1; axis < JOB_AXES; axis++) offset += index->at[axis] * operand->stride[axis];
    if (operand->place == PLACE_INLINE)
        return (char *)job->inline_bytes + operand->scalar.integer + offset;
    return operand->data + offset;
}

INLINE Strip read_strip(const Job *job, int id, const RowIndex *index) {
    const Operand *operand = &job->operands[id];
    Strip strip = {NULL, 0, 0, SAMPLER_FLOAT32, false, false};
    if (operand->place == PLACE_NONE) return strip;
    strip.data = operand_address(job, id, index);
    strip.step = operand->step;
    strip.length = operand->length;
    strip.dtype = operand->dtype;
    strip.given = true;
    strip.inlined = operand->place == PLACE_INLINE;
    return strip;
}

INLINE Number read_number(const Job *job, int id, const RowIndex *index) {
    const Operand *operand = &job->operands[id];
    Number number = operand->scalar;
    if (operand->place > PLACE_SCALAR) {
        const char *address = operand_address(job, id, index);
        if (id < FIRST_INTEGER_ARG)
            number.real = read_double(address, operand->dtype);
        else
            number.integer = read_integer(address, operand->dtype);
        number.integer = read_once(number.integer);
    } else if (id == ARG_HISTORY_LENGTH && operand->place == PLACE_NONE) {
        number.integer = job->operands[ARG_HISTORY].length;
    } else if (id == ARG_TOKEN && job->function == FUNCTION_VERIFY_DRAFT) {
        const Strip draft = read_strip(job, ARG_DRAFT_TOKENS, index);
        if (index->at[1] < draft.length)
            number.integer = read_once(strip_integer(&draft, (int)index->at[1]));
    }
    return number;
}

// Lists of ids are padded with -1. A history may also hold placeholders, such as those of images.
INLINE bool id_in_range(int source, int64_t id, int row_length) {
    return id < row_length && (id >= -1 || source == ARG_HISTORY);
}

HOST_INLINE bool is_penalty(int id) {
    return id >= ARG_REPETITION_PENALTY && id <= ARG_PRESENCE_PENALTY;
}

HOST_INLINE bool penalty_is_on(int id, float value) {
    return value != (id == ARG_REPETITION_PENALTY ? 1.0F : 0.0F);
}

HOST_INLINE bool job_may_penalise(const Job *job) {
    bool any = false;
    for (int id = ARG_REPETITION_PENALTY; is_penalty(id); id++)
        any |= differs_by_row(job, id) || penalty_is_on(id, (float)job->operands[id].scalar.real);
    return any;
}

INLINE bool number_in_range(const Job *job, int id, Number number) {
    const float real = id < FIRST_INTEGER_ARG ? (float)number.real : 0.0F;
    if (is_penalty(id) && !job_has(job, ARG_HISTORY)) return !penalty_is_on(id, real);
    switch (id) {
    case ARG_TEMPERATURE:
        return job->from_logits ? real >= 0.0F && real <= FLT_MAX : real == 0.0F || real == 1.0F;
    case ARG_TOP_P:
    case ARG_MIN_P: return real >= 0.0F && real <= 1.0F;
    case ARG_UNIFORM: return number.real >= 0.0 && number.real < 1.0;
    case ARG_SINK: return real <= FLT_MAX;
    case ARG_REPETITION_PENALTY: return real > 0.0F && real <= FLT_MAX;
    case ARG_FREQUENCY_PENALTY:
    case ARG_PRESENCE_PENALTY: return fabsf(real) <= FLT_MAX;
    case ARG_HISTORY_LENGTH:
    case ARG_PROMPT_LENGTH:
        return number.integer >= 0 && number.integer <= job->operands[ARG_HISTORY].length;
    case ARG_INVALID_TOKEN:
        return job->operands[OUT_TOKENS].dtype != SAMPLER_INT32 ||
               number.integer == (int32_t)number.integer;
    case ARG_TOKEN:
        return id_in_range(id, number.integer, job_row_length(job)) ||
               (number.integer == IGNORED_LABEL && job->function == FUNCTION_LOGPROBS);
    case ARG_INDICES:
        return !job_has(job, id) || (number.integer >= 0 && number.integer < job->logit_rows);
    case ARG_SLOTS:
        return !job_has(job, id) || (number.integer >= 0 && number.integer < job->slot_count);
    default: return true;
    }
}

// For a number in range.
HOST_INLINE Setting setting_of(int id, Number number) {
    Setting setting;
    setting.integer = number.integer;
    if (id == ARG_UNIFORM) {
        setting.fraction = (uint64_t)(number.real * 0x1p64);
    } else if (id == ARG_TOP_P) {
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

// Fills one operand's entry, so that GPU threads can share the work. `mapped` is map_row's
// result. Returns false where the row is bad.
INLINE bool fill_task(Task *task, const Job *job, int id, const RowIndex *index, bool mapped) {
    if (id >= FIRST_VECTOR_ARG) {
        task->strips[id - FIRST_VECTOR_ARG] = read_strip(job, id, index);
        return mapped;
    }
    // What a bad row gets in place of an invalid_token that does not fit.
    task->settings[id].integer = -1;
    if (!mapped && job->operands[id].by_slot) return false;
    const Number number = read_number(job, id, index);
    if (!number_in_range(job, id, number)) return false;
    task->settings[id] = setting_of(id, number);
    return mapped;
}

#endif

// Checks on the host, before anything is written, what the kernels could only call a bad row.
#include "common/task.h"
#include "cpu/float_mode.h"

#include <inttypes.h>
#include <stdio.h>

static bool host_can_read(const Job *job, int id) {
    const Operand *operand = &job->operands[id];
    if (operand->place == PLACE_DEVICE) return false;
    return !operand->by_slot || job->operands[ARG_SLOTS].place != PLACE_DEVICE;
}

static bool refuse(const Job *job, int id, int64_t row, int64_t position, Number value,
                   RangeError *error) {
    static const char *const real_ranges[FIRST_INTEGER_ARG] = {
        [ARG_TEMPERATURE] = "finite and at least 0",
        [ARG_TOP_P] = "in [0, 1]",
        [ARG_MIN_P] = "in [0, 1]",
        [ARG_UNIFORM] = "in [0, 1)",
        [ARG_SINK] = "finite or -inf",
        [ARG_REPETITION_PENALTY] = "finite and above 0",
        [ARG_FREQUENCY_PENALTY] = "finite",
        [ARG_PRESENCE_PENALTY] = "finite",
    };
    *error =
        (RangeError){.operand = (OperandId)id, .row = row, .position = position, .value = value};
    char *text = error->accepted;
    const size_t size = sizeof error->accepted;
    if (id == ARG_TEMPERATURE && !job->from_logits)
        (void)snprintf(text, size, "0 or 1 with from_logits=False");
    else if (is_penalty(id) && !job_has(job, ARG_HISTORY))
        (void)snprintf(text, size, "%d without history, the ids of the tokens to penalise",
                       id == ARG_REPETITION_PENALTY);
    else if (id == ARG_HISTORY)
        (void)snprintf(text, size, "a token id in [0, %d), or negative", job_row_length(job));
    else if (id == ARG_INVALID_TOKEN)
        (void)snprintf(text, size, "within int32, the dtype of out");
    else if (id < FIRST_INTEGER_ARG)
        (void)snprintf(text, size, "%s", real_ranges[id]);
    else if (id == ARG_HISTORY_LENGTH || id == ARG_PROMPT_LENGTH)
        (void)snprintf(text, size, "in [0, %d], the length of history",
                       job->operands[ARG_HISTORY].length);
    else if (id == ARG_INDICES)
        (void)snprintf(text, size, "in [0, %" PRId64 "), a row of logits", job->logit_rows);
    else if (id == ARG_SLOTS)
        (void)snprintf(text, size, "in [0, %" PRId64 "), an entry of every table", job->slot_count);
    else
        (void)snprintf(text, size, "%s or a token id in [0, %d)",
                       id == ARG_TOKEN ? "-100, -1" : "-1", job_row_length(job));
    return false;
}

// Has its top bit set for an id of at least `row_length`, or under -1 unless that is `skipped`.
INLINE uint64_t excess_of_id(const char *ids, int64_t position, int dtype, int row_length,
                             bool skipped) {
    const uint64_t id = (uint64_t)read_integer(ids + position * element_bytes(dtype), dtype);
    const uint64_t room = (uint64_t)row_length - 1 - id;
    return skipped ? room & ~id : room | (id + 1);
}

// Takes four parts at once, as each step that joins the result waits for the last.
INLINE bool all_ids_in_range(const char *ids, int count, int dtype, int row_length, bool skipped) {
    const int64_t part = count / 4;
    uint64_t excess[4] = {0};
    for (int64_t i = 0; i < part; i++)
        for (int p = 0; p < 4; p++)
            excess[p] |= excess_of_id(ids, p * part + i, dtype, row_length, skipped);
    for (int64_t i = 4 * part; i < count; i++)
        excess[0] |= excess_of_id(ids, i, dtype, row_length, skipped);
    return (excess[0] | excess[1] | excess[2] | excess[3]) >> 63 == 0;
}

// How much of its history a row reads, as far as the host can tell.
static int history_in_use(const Job *job, const RowIndex *index) {
    bool may_penalise = false;
    for (int id = ARG_REPETITION_PENALTY; is_penalty(id); id++)
        may_penalise |=
            !host_can_read(job, id) || penalty_is_on(id, (float)read_number(job, id, index).real);
    const Number length = read_number(job, ARG_HISTORY_LENGTH, index);
    return may_penalise && number_in_range(job, ARG_HISTORY_LENGTH, length) ? (int)length.integer
                                                                            : 0;
}

static bool check_ids(const Job *job, int id, const RowIndex *index, RangeError *error) {
    const int row_length = job_row_length(job);
    Strip ids = read_strip(job, id, index);
    if (id == ARG_HISTORY) ids.length = history_in_use(job, index);

    // Long lists take a loop that vectorises.
    if (strip_is_packed(&ids, SAMPLER_INT64) &&
        all_ids_in_range(ids.data, ids.length, SAMPLER_INT64, row_length, id == ARG_HISTORY))
        return true;
    if (strip_is_packed(&ids, SAMPLER_INT32) &&
        all_ids_in_range(ids.data, ids.length, SAMPLER_INT32, row_length, id == ARG_HISTORY))
        return true;
    for (int position = 0; position < ids.length; position++) {
        const Number token = {.integer = strip_integer(&ids, position)};
        if (id == ARG_DRAFT_TOKENS && token.integer == -1) break;
        if (!id_in_range(id, token.integer, row_length))
            return refuse(job, id, index->number, position, token, error);
    }
    return true;
}

static bool check_array(const Job *job, int id, RangeError *error) {
    const int64_t rows = job_rows(job);
    // The positions of one request share all but their allowed ids.
    const bool by_request = job->function == FUNCTION_VERIFY_DRAFT && id != ARG_ALLOWED_IDS;
    const int64_t step = by_request ? job->shape[1] : 1;
    const bool uses_slot = job_has(job, ARG_SLOTS) && host_can_read(job, ARG_SLOTS);
    for (int64_t row = 0; row < rows; row += step) {
        RowIndex index = unmapped_row(job, row);
        if (uses_slot) {
            // Checked at each use, as the caller may have changed it since the last.
            const Number slot = read_number(job, ARG_SLOTS, &index);
            if (!number_in_range(job, ARG_SLOTS, slot))
                return refuse(job, ARG_SLOTS, row, -1, slot, error);
            index.slot = slot.integer;
        }
        if (id >= FIRST_VECTOR_ARG) {
            if (!check_ids(job, id, &index, error)) return false;
        } else {
            const Number value = read_number(job, id, &index);
            if (!number_in_range(job, id, value)) return refuse(job, id, row, -1, value, error);
        }
    }
    return true;
}

// Out of line, so that no arithmetic moves across the change of float mode.
__attribute__((noinline)) static bool check_operands(const Job *job, RangeError *error) {
    // Maps and lengths come before the operands that are read through them.
    static const uint8_t checked[] = {ARG_SLOTS,
                                      ARG_INDICES,
                                      ARG_TEMPERATURE,
                                      ARG_TOP_P,
                                      ARG_MIN_P,
                                      ARG_UNIFORM,
                                      ARG_SINK,
                                      ARG_REPETITION_PENALTY,
                                      ARG_FREQUENCY_PENALTY,
                                      ARG_PRESENCE_PENALTY,
                                      ARG_HISTORY_LENGTH,
                                      ARG_PROMPT_LENGTH,
                                      ARG_TOKEN,
                                      ARG_INVALID_TOKEN,
                                      ARG_BIAS_IDS,
                                      ARG_HISTORY,
                                      ARG_ALLOWED_IDS,
                                      ARG_DRAFT_TOKENS};
    for (size_t i = 0; i < sizeof checked; i++) {
        const int id = checked[i];
        const Operand *operand = &job->operands[id];
        if (operand->place == PLACE_NONE || !host_can_read(job, id)) continue;
        if (id == ARG_HISTORY && !host_can_read(job, ARG_HISTORY_LENGTH)) continue;
        if (operand->place != PLACE_SCALAR) {
            if (!check_array(job, id, error)) return false;
        } else if (!number_in_range(job, id, operand->scalar)) {
            return refuse(job, id, -1, -1, operand->scalar, error);
        }
    }
    return true;
}

bool sampler_check_ranges(const Job *job, RangeError *error) {
    const uint64_t mode = enter_default_float_mode();
    const bool in_range = check_operands(job, error);
    leave_default_float_mode(mode);
    return in_range;
}

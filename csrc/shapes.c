// The shape of each argument and result, and how the arrays that came are fitted to the rows.
#include "call.h"

#include <stdio.h>

enum { ANY_LENGTH = -1 };

typedef struct {
    char text[MAX_RANK * 22 + 4];
} ShapeText;

static ShapeText describe_shape(const Shape *shape) {
    ShapeText result = {"("};
    char *end = result.text + 1;
    const char *limit = result.text + sizeof result.text;
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *format = shape->length[axis] == ANY_LENGTH ? "%sn" : "%s%lld";
        end += snprintf(end, (size_t)(limit - end), format, axis ? ", " : "",
                        (long long)shape->length[axis]);
    }
    (void)snprintf(end, (size_t)(limit - end), shape->rank == 1 ? ",)" : ")");
    return result;
}

static bool wrong_shape(const Array *array, const char *rule) {
    return value_error("%s must %s, got shape %s", array->name, rule,
                       describe_shape(&array->shape).text);
}

static int64_t last_length(const Shape *shape) { return shape->length[shape->rank - 1]; }

bool find_rows(Call *call) {
    Array *logits = &call->arrays[ARG_LOGITS];
    const int rank = logits->shape.rank;
    if (call->entry == VERIFY_DRAFT) {
        if (rank != 3 || logits->shape.length[1] == 0)
            return wrong_shape(logits, "have shape (B, K + 1, V)");
    } else if (is_given(call, ARG_INDICES) || is_given(call, ARG_SLOTS)) {
        if (rank != 2)
            return wrong_shape(logits, is_given(call, ARG_INDICES) ? "be 2-D with indices"
                                                                   : "be 2-D with slots");
    } else if (rank == 0) {
        return wrong_shape(logits, "have at least one axis");
    }
    call->row_length = last_length(&logits->shape);
    if (call->row_length < 1 || call->row_length > MAX_ROW_LENGTH)
        return wrong_shape(logits, "have rows of 1 to 2^24 (16777216) entries");
    call->rows.rank = logits->row_axes = rank - 1;
    for (int axis = 0; axis < rank - 1; axis++)
        call->rows.length[axis] = logits->shape.length[axis];
    call->job.logit_rows = logits->shape.length[0];
    return true;
}

// What belongs to each position of a draft, and not to its request.
static const Ids PER_POSITION =
    ID_BIT(ARG_ALLOWED) | ID_BIT(ARG_ALLOWED_IDS) | ID_BIT(ARG_DRAFT_PROBS) | ID_BIT(OUT_TOKENS);

// False for an operand with one number a row.
static bool vector_length(const Call *call, int id, int64_t *length) {
    switch (id) {
    case ARG_BIAS: *length = is_given(call, ARG_BIAS_IDS) ? ANY_LENGTH : call->row_length; break;
    case ARG_BIAS_IDS: *length = last_length(&call->arrays[ARG_BIAS].shape); break;
    case ARG_HISTORY:
    case ARG_ALLOWED:
    case ARG_ALLOWED_IDS: *length = ANY_LENGTH; break;
    case ARG_DRAFT_TOKENS: *length = call->rows.length[1] - 1; break;
    case ARG_DRAFT_PROBS:
    case OUT_DENSE: *length = call->row_length; break;
    case OUT_TOP_IDS:
    case OUT_TOP_LOGPROBS: *length = call->top_n; break;
    case OUT_TOKENS: *length = call->num_samples; return call->num_samples > 0;
    default: return false;
    }
    return true;
}

int expected_shape(const Call *call, int id, Shape *shape) {
    const bool per_request = call->entry == VERIFY_DRAFT && !(PER_POSITION & ID_BIT(id));
    const int row_axes = per_request ? 1 : call->rows.rank;
    for (int axis = 0; axis < row_axes; axis++) shape->length[axis] = call->rows.length[axis];
    if (id == ARG_DRAFT_PROBS) shape->length[1] = call->rows.length[1] - 1;
    shape->rank = row_axes + vector_length(call, id, &shape->length[row_axes]);
    return row_axes;
}

static bool length_fits(int64_t length, int64_t expected) {
    return length == expected || expected == ANY_LENGTH;
}

static bool shape_fits(const Shape *shape, const Shape *expected, int broadcast_axes) {
    for (int axis = 0; axis < expected->rank; axis++) {
        const int64_t length = shape->length[axis];
        if (!length_fits(length, expected->length[axis]) && !(length == 1 && axis < broadcast_axes))
            return false;
    }
    return true;
}

static bool misfit(const Array *array, int id, const Shape *expected, unsigned traits,
                   bool is_vector) {
    const char *shared = is_vector ? ", or its last axis alone" : ", or be a scalar";
    const bool broadcasts = (traits & BROADCASTS) && array->row_axes > 0;
    const bool is_dense_bias = id == ARG_BIAS && last_length(expected) != ANY_LENGTH;
    return value_error("%s must have shape %s%s%s, got shape %s%s", array->name,
                       describe_shape(expected).text,
                       broadcasts ? ", with 1 for an axis whose rows share it" : "",
                       (traits & SHARED) && expected->rank > is_vector ? shared : "",
                       describe_shape(&array->shape).text,
                       is_dense_bias ? "; for a few tokens, pass a dict {id: value}" : "");
}

// A table of one entry serves every slot, where the argument broadcasts at all.
static void use_as_table(Call *call, int id, unsigned traits) {
    const int64_t entries = call->arrays[id].shape.length[0];
    if (entries == 1 && (traits & BROADCASTS)) return;
    call->job.operands[id].by_slot = true;
    if (entries < call->job.slot_count) call->job.slot_count = entries;
}

bool fit_shape(Call *call, int id) {
    Array *array = &call->arrays[id];
    Shape *shape = &array->shape;
    if (id == ARG_INDICES) {
        if (shape->rank != 1) return wrong_shape(array, "be 1-D");
        call->rows.length[0] = shape->length[0];
    }
    const unsigned traits = call->parameters[id]->traits;
    const bool is_table = (traits & BY_SLOT) && is_given(call, ARG_SLOTS);
    Shape expected;
    array->row_axes = expected_shape(call, id, &expected);
    const bool is_vector = expected.rank > array->row_axes;
    if (is_table) expected.length[0] = ANY_LENGTH;

    const bool may_end_in_one = id < ARG_INDICES || id == OUT_TOKENS;
    const bool ends_in_one = shape->rank == expected.rank + 1 && last_length(shape) == 1;
    if ((traits & SHARED) && shape->rank == is_vector &&
        (!is_vector || length_fits(shape->length[0], last_length(&expected)))) {
        array->row_axes = 0;
    } else if ((shape->rank == expected.rank || (may_end_in_one && ends_in_one)) &&
               shape_fits(shape, &expected, traits & BROADCASTS ? array->row_axes : 0)) {
        if (is_table) use_as_table(call, id, traits);
    } else {
        return misfit(array, id, &expected, traits, is_vector);
    }
    return !is_vector || last_length(shape) <= INT32_MAX ||
           wrong_shape(array, "have a last axis shorter than 2^31");
}

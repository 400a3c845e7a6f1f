#include "shapes.h"

#include <stdio.h>

enum { ANY_LENGTH = -1, NO_AXIS = -2 };

typedef struct {
    char text[ERROR_BYTES / 3];
} ShapeText;

static ShapeText describe_shape(const Shape *shape) {
    ShapeText result = {"("};
    size_t used = 1;
    for (int axis = 0; axis < shape->ndim && used + 32 < sizeof result.text; axis++) {
        const char *format = shape->length[axis] == ANY_LENGTH ? "%sn" : "%s%lld";
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, format,
                                 axis ? ", " : "", (long long)shape->length[axis]);
    }
    (void)snprintf(result.text + used, sizeof result.text - used, shape->ndim == 1 ? ",)" : ")");
    return result;
}

static ShapeText describe_array(const Argument *array) {
    Shape shape = {.ndim = array->ndim};
    for (int axis = 0; axis < array->ndim; axis++) shape.length[axis] = array->axes[axis].length;
    return describe_shape(&shape);
}

static sampler_status wrong_shape(const Argument *array, const char *rule) {
    return wrong_value("%s must %s, got shape %s", name_of(array), rule,
                       describe_array(array).text);
}

sampler_status find_rows(Call *call) {
    Argument *logits = &call->arguments[ARG_LOGITS];
    const int ndim = logits->ndim;
    if (call->function == FUNCTION_VERIFY_DRAFT) {
        if (ndim != 3 || logits->axes[1].length == 0)
            return wrong_shape(logits, "have shape (B, K + 1, V)");
    } else if (call->function == FUNCTION_VERIFY_TREE) {
        if (ndim != 3 || logits->axes[1].length == 0)
            return wrong_shape(logits, "have shape (B, N, V), with the root as node 0");
    } else if (call->is_set[ARG_INDICES] || call->is_set[ARG_SLOTS]) {
        if (ndim != 2)
            return wrong_shape(logits, call->is_set[ARG_INDICES] ? "be 2-D with indices"
                                                                 : "be 2-D with slots");
    } else if (ndim == 0) {
        return wrong_shape(logits, "have at least one axis");
    }
    if (last_length(logits) < 1 || last_length(logits) > MAX_ROW_LENGTH)
        return wrong_shape(logits, "have rows of 1 to 2^24 (16777216) entries");
    call->row_length = (int)last_length(logits);
    call->slot_count = INT64_MAX;
    call->rows.ndim = logits->row_axes = ndim - 1;
    logits->by_slot = false;
    for (int axis = 0; axis < ndim - 1; axis++) call->rows.length[axis] = logits->axes[axis].length;
    if (!call->is_set[ARG_INDICES]) return SAMPLER_OK;
    const Argument *indices = &call->arguments[ARG_INDICES];
    if (indices->ndim != 1) return wrong_shape(indices, "be 1-D");
    call->rows.length[0] = indices->axes[0].length;
    return SAMPLER_OK;
}

static int64_t vector_length(const Call *call, Length length) {
    switch (length) {
    case LENGTH_NONE: break;
    case LENGTH_ANY: return ANY_LENGTH;
    case LENGTH_ROW: return call->row_length;
    case LENGTH_ROW_OR_ANY_WITH_IDS:
        return call->is_set[ARG_BIAS_IDS] ? ANY_LENGTH : call->row_length;
    case LENGTH_THAT_OF_BIAS: return last_length(&call->arguments[ARG_BIAS]);
    case LENGTH_DRAFT: return call->rows.length[1] - (call->function == FUNCTION_VERIFY_DRAFT);
    case LENGTH_DRAWS:
        return call->is_set[OPTION_NUM_SAMPLES] ? option(call, OPTION_NUM_SAMPLES) : NO_AXIS;
    case LENGTH_SAVED: return SAVED_WORDS;
    case LENGTH_TOP_N: return option(call, OPTION_TOP_N);
    }
    return NO_AXIS;
}

int expected_shape(const Call *call, const Parameter *parameter, Shape *shape) {
    const bool by_request =
        is_verifier(call->function) && !(parameter->shown.traits & SAMPLER_BY_POSITION);
    const int row_axes = by_request ? 1 : call->rows.ndim;
    for (int axis = 0; axis < row_axes; axis++) shape->length[axis] = call->rows.length[axis];
    if (parameter->id == ARG_DRAFT_PROBS) shape->length[1] = call->rows.length[1] - 1;
    shape->length[row_axes] = vector_length(call, parameter->length);
    shape->ndim = row_axes + (shape->length[row_axes] != NO_AXIS);
    return row_axes;
}

static bool length_fits(int64_t length, int64_t expected) {
    return length == expected || expected == ANY_LENGTH;
}

static bool shape_fits(const Argument *array, const Shape *expected, int broadcast_axes) {
    for (int axis = 0; axis < expected->ndim; axis++) {
        const int64_t length = array->axes[axis].length;
        if (!length_fits(length, expected->length[axis]) && !(length == 1 && axis < broadcast_axes))
            return false;
    }
    return true;
}

static sampler_status misfit(const Argument *array, const Shape *expected, bool is_vector) {
    const unsigned traits = traits_of(array);
    const char *for_all_rows = is_vector ? ", or its last axis alone" : ", or be a scalar";
    const bool broadcasts = (traits & SAMPLER_BROADCASTS) && array->row_axes > 0;
    const bool is_dense_bias =
        id_of(array) == ARG_BIAS && is_vector && expected->length[array->row_axes] != ANY_LENGTH;
    return wrong_value(
        "%s must have shape %s%s%s, got shape %s%s", name_of(array), describe_shape(expected).text,
        broadcasts ? ", with 1 for an axis whose rows share it" : "",
        (traits & SAMPLER_FOR_ALL_ROWS) && expected->ndim > is_vector ? for_all_rows : "",
        describe_array(array).text,
        is_dense_bias ? "; for a few tokens, pass a dict {id: value}, or bias_ids" : "");
}

// A table of one entry serves every slot, where the argument broadcasts at all.
static void use_as_table(Call *call, Argument *array) {
    const int64_t entries = array->axes[0].length;
    array->by_slot = entries != 1 || !(traits_of(array) & SAMPLER_BROADCASTS);
    if (array->by_slot && entries < call->slot_count) call->slot_count = entries;
}

sampler_status fit_shape(Call *call, Argument *array) {
    const int id = id_of(array);
    const unsigned traits = traits_of(array);
    const bool is_table = (traits & SAMPLER_BY_SLOT) && call->is_set[ARG_SLOTS];
    Shape expected;
    array->by_slot = false;
    array->row_axes = expected_shape(call, array->parameter, &expected);
    const bool is_vector = expected.ndim > array->row_axes;
    if (is_table) expected.length[0] = ANY_LENGTH;

    const bool may_end_in_one =
        (id < FIRST_VECTOR_ARG && (traits & SAMPLER_FOR_ALL_ROWS)) || id == OUT_TOKENS;
    const bool ends_in_one = array->ndim == expected.ndim + 1 && last_length(array) == 1;
    if ((traits & SAMPLER_FOR_ALL_ROWS) && array->ndim == is_vector &&
        (!is_vector || length_fits(last_length(array), expected.length[expected.ndim - 1]))) {
        array->row_axes = 0;
    } else if ((array->ndim == expected.ndim || (may_end_in_one && ends_in_one)) &&
               shape_fits(array, &expected, traits & SAMPLER_BROADCASTS ? array->row_axes : 0)) {
        if (is_table) use_as_table(call, array);
    } else {
        return misfit(array, &expected, is_vector);
    }
    if (is_vector && last_length(array) > INT32_MAX)
        return wrong_shape(array, "have a last axis shorter than 2^31");
    return SAMPLER_OK;
}

// The rules that tie the edits to each other, to the row's length and to the result.
#include "call.h"

static const Ids PENALTIES =
    ID_BIT(ARG_REPETITION_PENALTY) | ID_BIT(ARG_FREQUENCY_PENALTY) | ID_BIT(ARG_PRESENCE_PENALTY);

// An edit that is spelled out as its scalar default does nothing.
static bool may_act(const Call *call, int id) {
    const Number value = call->job.operands[id].scalar;
    const double neutral = id == ARG_REPETITION_PENALTY ? 1.0 : 0.0;
    return has_array(call, id) ||
           (id < FIRST_INTEGER_ARG ? value.real != neutral : value.integer != 0);
}

static bool check_no_edits(const Call *call) {
    for (Ids left = call->given; left;) {
        const int id = pop_id(&left);
        if ((call->parameters[id]->traits & EDIT) && may_act(call, id))
            return value_error("%s edits logits, so it cannot be used with from_logits=False",
                               call->parameters[id]->name);
    }
    return true;
}

// ---- Masks -------------------------------------------------------------------------------------

static int64_t vector_length(const Array *array) {
    return array->shape.length[array->shape.rank - 1];
}

// A grammar's vocabulary may differ a little from the model's. Integers of any other width are ids
// or a converted boolean mask, and as bits they would allow other tokens.
static bool check_allowed(const Call *call) {
    const Array *mask = &call->arrays[ARG_ALLOWED];
    const long long length = vector_length(mask);
    const long long tokens = call->row_length;
    if (mask->dtype == SAMPLER_BOOL)
        return length == tokens ||
               value_error("allowed must have one boolean for each of a row's %lld tokens, got "
                           "%lld; where the logits are padded, pad it with False",
                           tokens, length);
    const long long words = (tokens + 31) / 32;
    const bool one_a_token = length == tokens && tokens > words;
    return (length * 64 >= tokens && length <= 2 * words && !one_a_token) ||
           value_error("allowed has %lld integers a row, but a bitmask of %lld tokens has %lld; "
                       "pass a mask as booleans, and token ids as allowed_ids",
                       length, tokens, words);
}

static bool check_allowed_ids(const Call *call) {
    enum { TOO_LONG_FOR_CHANCE = 8 };
    const Array *ids = &call->arrays[ARG_ALLOWED_IDS];
    if (vector_length(ids) != call->row_length || call->row_length < TOO_LONG_FOR_CHANCE ||
        array_on_gpu(ids) || is_empty(&ids->shape))
        return true;
    PyObject *view = address_view(ids);
    PyObject *verdict = view ? PyObject_CallFunctionObjArgs(helpers.is_binary, view, NULL) : NULL;
    const bool are_ids = verdict == Py_False;
    if (verdict && !are_ids)
        PyErr_SetString(PyExc_ValueError, "allowed_ids holds a 0 or 1 for each token, and no other "
                                          "ids; pass a mask as booleans, as allowed");
    Py_XDECREF(verdict);
    Py_XDECREF(view);
    return are_ids;
}

// ---- The result of mask_logits -----------------------------------------------------------------

bool edits_change_values(const Call *call) {
    for (Ids left = call->given & (PENALTIES | ID_BIT(ARG_BIAS)); left;)
        if (may_act(call, pop_id(&left))) return true;
    return false;
}

// Rounding would change the kept logits, and could make them infinite.
static bool check_out_holds_logits(const Call *call) {
    const sampler_dtype logits = call->arrays[ARG_LOGITS].dtype;
    const sampler_dtype out = call->arrays[OUT_DENSE].dtype;
    if (out == SAMPLER_FLOAT32) return true;
    if (edits_change_values(call))
        return type_error("out must be float32 with a bias or a penalty, which give float32 "
                          "logits, got dtype %s",
                          dtypes[out].name);
    return out == logits || dtypes[logits].bytes == 1 ||
           type_error("out must not be narrower than the logits, which are %s, got dtype %s; "
                      "float32 always serves",
                      dtypes[logits].name, dtypes[out].name);
}

// ---- All of them -------------------------------------------------------------------------------

bool check_edits(const Call *call) {
    return (call->job.from_logits || check_no_edits(call)) &&
           (!is_given(call, ARG_ALLOWED) || check_allowed(call)) &&
           (!is_given(call, ARG_ALLOWED_IDS) || check_allowed_ids(call)) &&
           (call->entry != MASK_LOGITS || !is_given(call, OUT_DENSE) ||
            check_out_holds_logits(call));
}

// The range checks judge by value every penalty that the host can read.
bool check_unread_penalties(const Call *call) {
    if (is_given(call, ARG_HISTORY)) return true;
    for (Ids left = call->has_array & PENALTIES; left;) {
        const int id = pop_id(&left);
        if (read_in_place(&call->arrays[id]) ||
            (call->job.operands[id].by_slot && read_in_place(&call->arrays[ARG_SLOTS])))
            return value_error("%s needs history, the tokens to penalise, which may be empty",
                               call->arrays[id].name);
    }
    return true;
}

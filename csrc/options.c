// Reads the arguments that hold for a whole call.
#include "call.h"

static bool read_flag(const Call *call, int id, bool *flag) {
    PyObject *object = call->arguments[id];
    if (!PyBool_Check(object) && !PyArray_IsScalar(object, Bool))
        return wrong_type(call->parameters[id]->name, "be True or False", object);
    *flag = PyObject_IsTrue(object) == 1;
    return true;
}

bool read_count(const char *name, PyObject *object, int64_t least, int64_t most, int64_t *count) {
    if (PyBool_Check(object) || !PyIndex_Check(object))
        return wrong_type(name, "be an integer", object);
    int overflow = 0;
    *count = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*count == -1 && PyErr_Occurred()) return blame_argument(name, "must be an integer");
    if (overflow || *count < least || *count > most)
        return value_error("%s must be in [%lld, %lld], got %S", name, (long long)least,
                           (long long)most, object);
    return true;
}

static bool read_order(PyObject *object, uint8_t *order) {
    static const char *const names[] = {[ORDER_JOINT] = "joint",
                                        [ORDER_VLLM] = "vllm",
                                        [ORDER_TRANSFORMERS] = "transformers",
                                        [ORDER_LLAMA_CPP] = "llama.cpp"};
    static const char rule[] = "be 'joint', 'vllm', 'transformers' or 'llama.cpp'";
    if (!PyUnicode_Check(object)) return wrong_type("order", rule, object);
    for (*order = 0; *order < COUNT_OF(names); ++*order)
        if (PyUnicode_CompareWithASCIIString(object, names[*order]) == 0) return true;
    return value_error("order must %s, got %R", rule, object);
}

static bool read_stream(PyObject *object, void **stream) {
    PyObject *handle = PyLong_Check(object)
                           ? Py_NewRef(object)
                           : PyObject_CallFunctionObjArgs(helpers.stream_handle, object, NULL);
    int64_t checked = 0;
    const bool read = handle && read_count("stream", handle, 0, INT64_MAX, &checked);
    if (read) *stream = PyLong_AsVoidPtr(handle);
    Py_XDECREF(handle);
    return read;
}

static bool read_option(Call *call, int id) {
    PyObject *object = call->arguments[id];
    const char *name = call->parameters[id]->name;
    switch (id) {
    case OPTION_ORDER: return read_order(object, &call->job.order);
    case OPTION_KEEP_TIES: return read_flag(call, id, &call->job.keep_ties);
    case OPTION_FROM_LOGITS: return read_flag(call, id, &call->job.from_logits);
    case OPTION_EMIT_DIST: return read_flag(call, id, &call->emit_dist);
    case OPTION_NUM_SAMPLES: return read_count(name, object, 1, INT32_MAX, &call->num_samples);
    case OPTION_TOP_N: return read_count(name, object, 0, INT32_MAX, &call->top_n);
    case OPTION_STREAM: return read_stream(object, &call->queue.stream);
    default: return true; // the device is read with the logits in hand
    }
}

bool read_options(Call *call) {
    for (Ids left = call->given & ~(ID_BIT(OPERAND_COUNT) - 1); left;)
        if (!read_option(call, pop_id(&left))) return false;
    if (call->num_samples > 1 && is_given(call, ARG_UNIFORM))
        return value_error("uniform gives one draw a row, so num_samples must be None or 1 with "
                           "it, got %lld; use a seed for more",
                           (long long)call->num_samples);
    return true;
}

// Reads the logits, the per-row arguments and the caller's `out` arrays.
#include "call.h"

#include "../kernels/cpu/float_mode.h"

// ---- Scalars -----------------------------------------------------------------------------------

static bool is_scalar(PyObject *object) {
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object)) return true;
    if (PyArray_CheckExact(object) || PyBool_Check(object)) return false;
    return PyLong_Check(object) || PyFloat_Check(object) || PyArray_IsScalar(object, Integer) ||
           PyArray_IsScalar(object, Floating);
}

static bool read_real(const Parameter *parameter, PyObject *object, double *real) {
    // Under flush-to-zero, widening NumPy's float32 would turn a tiny temperature into 0.
    const uint64_t mode = enter_default_float_mode();
    *real = PyFloat_AsDouble(object);
    leave_default_float_mode(mode);
    return *real != -1.0 || !PyErr_Occurred() ||
           blame_argument(parameter->name, "must be a finite real number");
}

static bool read_integer(const Parameter *parameter, PyObject *object, int64_t *integer) {
    if (!PyIndex_Check(object)) return wrong_type(parameter->name, parameter->dtypes->rule, object);
    int overflow = 0;
    *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return *integer != -1 || !PyErr_Occurred();
    if (parameter->id == ARG_TOP_K) return true; // -1 is off, as any such k would be
    if (overflow > 0 && parameter->dtypes->form == WORDS) {
        PyObject *number = PyNumber_Index(object);
        if (!number) return false;
        *integer = (int64_t)PyLong_AsUnsignedLongLong(number);
        Py_DECREF(number);
        if (!PyErr_Occurred()) return true;
        PyErr_Clear();
    }
    return value_error("%s must fit in 64 bits, got %S", parameter->name, object);
}

static bool read_scalar(const Parameter *parameter, PyObject *object, Operand *operand) {
    operand->place = PLACE_SCALAR;
    operand->length = 1;
    return parameter->id < FIRST_INTEGER_ARG
               ? read_real(parameter, object, &operand->scalar.real)
               : read_integer(parameter, object, &operand->scalar.integer);
}

// ---- Arrays ------------------------------------------------------------------------------------

static bool check_writable(const Array *array, PyObject *object) {
    if (array->is_copy)
        return wrong_type(array->name, "be an array that is written in place", object);
    return !array->read_only ||
           value_error("%s must be writable, got a read-only array", array->name);
}

// A capsule can be read only once.
static bool share_logits_capsule(Call *call, Array *array, const DtypeSet *accepted) {
    const char *name = array->name;
    *array = call->arrays[ARG_LOGITS];
    array->name = name;
    array->loan = (Loan){0};
    return (accepted->members >> array->dtype & 1) ||
           type_error("%s must %s, got dtype %s", name, accepted->rule, dtypes[array->dtype].name);
}

static bool read_array_argument(Call *call, int id, const char *name, PyObject *object) {
    const DtypeSet *accepted = call->parameters[id]->dtypes;
    Array *array = add_array(call, id, name);
    array->is_out = id >= FIRST_OUT;
    const bool read = PyCapsule_CheckExact(object) && object == call->arguments[ARG_LOGITS]
                          ? share_logits_capsule(call, array, accepted)
                          : read_array(array, object, accepted, call->queue.stream);
    return read && (id < FIRST_OUT || check_writable(array, object)) && check_device(call, id) &&
           fit_shape(call, id);
}

bool read_logits(Call *call) {
    const Parameter *parameter = call->parameters[ARG_LOGITS];
    return read_array(add_array(call, ARG_LOGITS, parameter->name), call->arguments[ARG_LOGITS],
                      parameter->dtypes, call->queue.stream) &&
           find_rows(call);
}

// ---- Arguments with forms of their own ---------------------------------------------------------

static bool read_numbers(Call *call, int id, PyObject *object) {
    const Parameter *parameter = call->parameters[id];
    if (id < FIRST_VECTOR_ARG && (parameter->traits & SHARED) && is_scalar(object))
        return read_scalar(parameter, object, &call->job.operands[id]);
    return read_array_argument(call, id, parameter->name, object);
}

static bool read_seed(Call *call, PyObject *object) {
    Library library = {0};
    if (!PyArray_CheckExact(object) && !is_scalar(object) && !find_library(object, &library))
        return false;
    call->next_seed = library.next_seed;
    if (call->next_seed) return true;
    PyObject *seeds = library.as_seeds
                          ? PyObject_CallFunctionObjArgs(library.as_seeds, object, NULL)
                          : Py_NewRef(object);
    if (!seeds) return blame_argument("seed", "cannot be read");
    const bool read = read_numbers(call, ARG_SEED, seeds);
    Py_DECREF(seeds);
    call->job.seed_per_row = has_array(call, ARG_SEED) && call->arrays[ARG_SEED].shape.rank > 0;
    return read;
}

static bool read_bias_dicts(Call *call, PyObject *values, PyObject *ids) {
    if (is_given(call, ARG_BIAS_IDS))
        return value_error(
            "bias_ids must be None when bias is given as dicts, whose keys are the ids");
    call->given |= ID_BIT(ARG_BIAS_IDS);
    call->arguments[ARG_BIAS_IDS] = call->arguments[ARG_BIAS];
    call->parameters[ARG_BIAS_IDS] = find_parameter(call->entry, ARG_BIAS_IDS);
    return read_array_argument(call, ARG_BIAS, "bias", values) &&
           read_array_argument(call, ARG_BIAS_IDS, "bias's keys", ids);
}

static bool read_bias(Call *call, PyObject *object) {
    Library library = {0};
    if (!PyArray_Check(object) && !find_library(object, &library)) return false;
    if (PyArray_Check(object) || speaks_dlpack(object, &library))
        return read_numbers(call, ARG_BIAS, object);
    PyObject *pair = PyObject_CallFunctionObjArgs(helpers.split_bias, object, NULL);
    if (!pair) return blame_argument("bias", "cannot be read");
    const bool read =
        pair == Py_None ? read_numbers(call, ARG_BIAS, object)
                        : read_bias_dicts(call, PyTuple_GetItem(pair, 0), PyTuple_GetItem(pair, 1));
    Py_DECREF(pair);
    return read;
}

// ---- All of them -------------------------------------------------------------------------------

static bool read_operand(Call *call, int id) {
    PyObject *object = call->arguments[id];
    if (id == ARG_SEED) return read_seed(call, object);
    if (id == ARG_BIAS) return read_bias(call, object);
    return read_numbers(call, id, object);
}

bool read_operands(Call *call) {
    if (is_given(call, ARG_BIAS_IDS) && !is_given(call, ARG_BIAS))
        return value_error("bias_ids needs bias, the values for those ids");
    call->job.slot_count = INT64_MAX;
    // `indices` sets the number of rows, which every other shape is held to.
    if (is_given(call, ARG_INDICES) && !read_operand(call, ARG_INDICES)) return false;
    const Ids done = ID_BIT(ARG_LOGITS) | ID_BIT(ARG_INDICES);
    for (Ids left = call->given & (ID_BIT(OPERAND_COUNT) - 1) & ~done; left;)
        if (!read_operand(call, pop_id(&left))) return false;
    return true;
}

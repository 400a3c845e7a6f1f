#include "arguments.h"

#include "dlpack_input.h"
#include "input.h"
#include "streams.h"

#include "../kernels/cpu/float_mode.h"

// ---- Scalars -----------------------------------------------------------------------------------

static bool is_scalar(PyObject *object) {
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object)) return true;
    if (PyArray_CheckExact(object) || PyBool_Check(object)) return false;
    return PyLong_Check(object) || PyFloat_Check(object) || PyArray_IsScalar(object, Integer) ||
           PyArray_IsScalar(object, Floating);
}

static bool read_real(const Call *call, const char *name, PyObject *object) {
    // Under flush-to-zero, widening NumPy's float32 would turn a tiny temperature into 0.
    const uint64_t mode = enter_default_float_mode();
    const double real = PyFloat_AsDouble(object);
    leave_default_float_mode(mode);
    if (real == -1.0 && PyErr_Occurred())
        return blame_argument(name, "must be a finite real number");
    return succeeded(sampler_set_real(call->core, name, real));
}

static bool to_integer(const Keyword *keyword, PyObject *object, int64_t *integer) {
    const sampler_parameter *parameter = keyword->parameter;
    if (!PyIndex_Check(object)) return wrong_type(parameter->name, parameter->rule, object);
    int overflow = 0;
    *integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return *integer != -1 || !PyErr_Occurred();
    if (keyword->role == ROLE_TOP_K) return true; // -1 is off, as any such k would be
    if (overflow > 0 && (parameter->traits & SAMPLER_WRAPS)) {
        PyObject *number = PyNumber_Index(object);
        if (!number) return false;
        *integer = (int64_t)PyLong_AsUnsignedLongLong(number);
        Py_DECREF(number);
        if (!PyErr_Occurred()) return true;
        PyErr_Clear();
    }
    return value_error("%s must fit in 64 bits, got %S", parameter->name, object);
}

bool read_count(const char *name, PyObject *object, int64_t most, int64_t *count) {
    if (PyBool_Check(object) || !PyIndex_Check(object))
        return wrong_type(name, "be an integer", object);
    int overflow = 0;
    *count = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*count == -1 && PyErr_Occurred()) return blame_argument(name, "must be an integer");
    return (!overflow && *count <= most && *count >= -most) ||
           value_error("%s must be far nearer to 0, got %S", name, object);
}

static bool read_option(const Call *call, const sampler_parameter *parameter, PyObject *object) {
    int64_t value = 0;
    if (parameter->kind == SAMPLER_TEXT) {
        Py_ssize_t size = 0;
        if (!PyUnicode_Check(object)) return wrong_type(parameter->name, parameter->rule, object);
        const char *text = PyUnicode_AsUTF8AndSize(object, &size);
        if (text && strlen(text) == (size_t)size)
            return succeeded(sampler_set_text(call->core, parameter->name, text));
        PyErr_Clear();
        return value_error("%s must %s, got %R", parameter->name, parameter->rule, object);
    }
    if (parameter->kind == SAMPLER_COUNT) {
        if (!read_count(parameter->name, object, INT64_MAX, &value)) return false;
    } else if (PyBool_Check(object) || PyArray_IsScalar(object, Bool)) {
        value = PyObject_IsTrue(object);
    } else {
        return wrong_type(parameter->name, parameter->rule, object);
    }
    return succeeded(sampler_set_integer(call->core, parameter->name, value));
}

// ---- Arrays ------------------------------------------------------------------------------------

// `is_argument` says that the caller passed this very object, which therefore outlives the call.
static bool read_array_argument(Call *call, const sampler_parameter *parameter, PyObject *object,
                                bool is_argument) {
    Binding *binding = add_binding(call, parameter, parameter->name);
    Array *array = &binding->array;
    // A capsule can be read only once.
    const bool is_logits_again =
        call->count > 1 && PyCapsule_CheckExact(object) && object == call->bindings[0].argument;
    if (is_logits_again) {
        *array = *logits_of(call);
        array->name = parameter->name;
        array->loan = (Loan){0};
    }
    array->is_out = parameter->kind == SAMPLER_RESULT;
    if (is_argument) binding->argument = object;
    return (is_logits_again ? check_writable(array, object)
                            : read_array(array, object, parameter, call->queue.stream)) &&
           bind_array(call, binding);
}

static bool read_numbers(Call *call, const Keyword *keyword, PyObject *object, bool is_argument) {
    const sampler_parameter *parameter = keyword->parameter;
    if (parameter->kind > SAMPLER_INTEGER || !(parameter->traits & SAMPLER_FOR_ALL_ROWS) ||
        !is_scalar(object))
        return read_array_argument(call, parameter, object, is_argument);
    if (parameter->kind == SAMPLER_REAL) return read_real(call, parameter->name, object);
    int64_t integer = 0;
    return to_integer(keyword, object, &integer) &&
           succeeded(sampler_set_integer(call->core, parameter->name, integer));
}

// ---- Arguments with forms of their own ---------------------------------------------------------

static bool read_seed(Call *call, const Keyword *keyword, PyObject *object) {
    Library library = {0};
    if (!PyArray_CheckExact(object) && !is_scalar(object) && !find_library(object, &library))
        return false;
    if (library.next_seed) {
        call->generator = object;
        call->next_seed = library.next_seed;
        return true;
    }
    if (!library.as_seeds) return read_numbers(call, keyword, object, true);
    PyObject *seeds = PyObject_CallFunctionObjArgs(library.as_seeds, object, NULL);
    if (!seeds) return blame_argument("seed", "cannot be read");
    const bool read = read_numbers(call, keyword, seeds, false);
    Py_DECREF(seeds);
    return read;
}

bool take_generators_seed(const Call *call) {
    PyObject *number = PyObject_CallFunctionObjArgs(call->next_seed, call->generator, NULL);
    if (!number) return blame_argument("seed", "is a generator that gave no number");
    const uint64_t seed = PyLong_AsUnsignedLongLongMask(number);
    Py_DECREF(number);
    return !PyErr_Occurred() && succeeded(sampler_set_integer(call->core, "seed", (int64_t)seed));
}

static bool read_bias(Call *call, const Keyword *keyword, PyObject *object) {
    Library library = {0};
    if (!PyArray_Check(object) && !find_library(object, &library)) return false;
    if (PyArray_Check(object) || speaks_dlpack(object, &library))
        return read_numbers(call, keyword, object, true);
    PyObject *pair = PyObject_CallFunctionObjArgs(helpers.split_bias, object, NULL);
    if (!pair) return blame_argument("bias", "cannot be read");
    call->bias_has_keys = pair != Py_None;
    const bool read = pair == Py_None
                          ? read_numbers(call, keyword, object, true)
                          : read_numbers(call, keyword, PyTuple_GetItem(pair, 0), false) &&
                                read_numbers(call, keyword_named(call->signature, "bias_ids"),
                                             PyTuple_GetItem(pair, 1), false);
    Py_DECREF(pair);
    return read;
}

static bool read_device(const Call *call, PyObject *object) {
    PyObject *index = PyObject_CallFunctionObjArgs(helpers.device_index, object, NULL);
    if (!index) return false;
    const int device = (int)PyLong_AsLong(index);
    Py_DECREF(index);
    return succeeded(sampler_set_device(call->core, device));
}

static bool read_stream(Call *call, PyObject *object) {
    PyObject *handle = PyLong_Check(object)
                           ? Py_NewRef(object)
                           : PyObject_CallFunctionObjArgs(helpers.stream_handle, object, NULL);
    int64_t value = 0;
    call->has_stream = handle && read_count("stream", handle, INT64_MAX, &value) &&
                       (value >= 0 || value_error("stream must be at least 0, got %S", handle));
    if (call->has_stream) call->queue.stream = PyLong_AsVoidPtr(handle);
    Py_XDECREF(handle);
    return call->has_stream;
}

// ---- All of them -------------------------------------------------------------------------------

static bool read_argument(Call *call, const Keyword *keyword, PyObject *object) {
    switch (keyword->role) {
    case ROLE_SEED: return read_seed(call, keyword, object);
    case ROLE_BIAS: return read_bias(call, keyword, object);
    case ROLE_LOGITS:
    case ROLE_DEVICE:
    case ROLE_STREAM: return true; // these are read first
    default: break;
    }
    if (keyword->parameter->kind > SAMPLER_RESULT)
        return read_option(call, keyword->parameter, object);
    return read_numbers(call, keyword, object, true);
}

// `keywords` has room for each of the signature's, and a call names none twice.
static bool match_keywords(const Signature *signature, Py_ssize_t count, PyObject *names,
                           const Keyword **keywords, Py_ssize_t *total) {
    if (count > signature->positional)
        return type_error(
            "%s() takes at most %d positional argument%s, got %zd; pass the settings by name",
            signature->function, signature->positional, signature->positional == 1 ? "" : "s",
            count);
    for (*total = 0; *total < count; ++*total) keywords[*total] = &signature->keywords[*total];
    for (Py_ssize_t i = 0, named = names ? PyTuple_Size(names) : 0; i < named; i++) {
        const Keyword *keyword = find_keyword(signature, PyTuple_GetItem(names, i));
        if (!keyword) return false;
        if (keyword < signature->keywords + count || *total == signature->count)
            return type_error("%s() got multiple values for argument '%U'", signature->function,
                              keyword->name);
        keywords[(*total)++] = keyword;
    }
    return true;
}

static bool check_one_bias_ids(const Call *call) {
    int count = 0;
    for (int i = 0; i < call->count; i++)
        count += strcmp(call->bindings[i].parameter->name, "bias_ids") == 0;
    return count < 2 ||
           value_error("bias_ids must be None when bias is given as dicts, whose keys are the ids");
}

bool read_arguments(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const Keyword *keywords[call->signature->count];
    Py_ssize_t total = 0;
    if (!match_keywords(call->signature, count, names, keywords, &total)) return false;
    PyObject *by_role[ROLE_COUNT] = {0};
    for (Py_ssize_t i = 0; i < total; i++)
        by_role[keywords[i]->role] = args[i] == Py_None ? NULL : args[i];
    if (!by_role[ROLE_LOGITS]) return succeeded(sampler_prepare(call->core)); // which says so

    // Producers of GPU arrays are told the stream, and that may depend on the logits and the
    // device.
    if ((by_role[ROLE_STREAM] && !read_stream(call, by_role[ROLE_STREAM])) ||
        !read_array_argument(call, call->signature->keywords->parameter, by_role[ROLE_LOGITS],
                             true) ||
        (by_role[ROLE_DEVICE] && !read_device(call, by_role[ROLE_DEVICE])) || !choose_stream(call))
        return false;
    for (Py_ssize_t i = 0; i < total; i++)
        if (args[i] != Py_None && !read_argument(call, keywords[i], args[i])) return false;
    // A generator's seeds never repeat, so its draws need no fingerprint.
    if (call->generator && !by_role[ROLE_OFFSET] &&
        !succeeded(sampler_set_integer(call->core, "offset", 0)))
        return false;
    return !call->bias_has_keys || check_one_bias_ids(call);
}

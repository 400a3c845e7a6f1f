#include "results.h"

#include "dlpack_output.h"
#include "input.h"

#include <stdio.h>

enum { LOGPROBS_FIELDS = 5 };

static bool check_size(const Shape *shape, sampler_dtype dtype) {
    int64_t bytes = dtypes[dtype].bytes;
    for (int axis = 0; axis < shape->ndim; axis++) {
        const int64_t length = shape->length[axis];
        if (!__builtin_mul_overflow(bytes, length ? length : 1, &bytes)) continue;
        PyErr_SetString(PyExc_MemoryError, "the result would have more than 2^63 bytes");
        return false;
    }
    return true;
}

// ---- GPU memory from the caller's library, which knows its own streams and graphs --------------

typedef struct {
    PyObject *type;
    char text[1024];
} AllocationError;

// An allocator knows nothing of Python, and may call this without the GIL.
static void note_allocation_error(void *context, const char *kind, const char *text) {
    AllocationError *error = context;
    error->type = strcmp(kind, "MemoryError") == 0 ? PyExc_MemoryError : PyExc_RuntimeError;
    (void)snprintf(error->text, sizeof error->text, "%s", text);
}

static PyObject *allocate_through_exchange(const DLPackExchangeAPI *exchange, Array *array,
                                           int device) {
    DLTensor prototype = {.device = {kDLCUDA, device},
                          .ndim = array->shape.ndim,
                          .dtype = dlpack_dtype(array->dtype),
                          .shape = array->shape.length};
    DLManagedTensorVersioned *managed = NULL;
    void *object = NULL;
    AllocationError error;
    error.type = NULL;
    if (exchange->managed_tensor_allocator(&prototype, &managed, &error, note_allocation_error) ==
        0)
        exchange->managed_tensor_to_py_object_no_sync(managed, &object);
    else if (error.type)
        PyErr_SetString(error.type, error.text);
    if (!object && !PyErr_Occurred()) blame_argument(array->name, "could not be allocated");
    return object;
}

static PyObject *allocate_in_library(const Call *call, Binding *binding) {
    Array *array = &binding->array;
    const Library *library = &logits_of(call)->library;
    PyObject *object =
        library->empty_on_gpu
            ? PyObject_CallFunction(library->empty_on_gpu, "Nsi", shape_tuple(&array->shape),
                                    sampler_dtype_name(array->dtype), call->queue.device)
            : allocate_through_exchange(library->exchange, array, call->queue.device);
    if (object && !read_array(array, object, binding->parameter, call->queue.stream))
        Py_CLEAR(object);
    return object;
}

// ---- Memory from NumPy, or our own -------------------------------------------------------------

static PyObject *allocate_directly(const Call *call, Array *array) {
    const Array *logits = logits_of(call);
    c_order_strides(&array->shape, array->stride);
    for (int axis = 0; axis < array->shape.ndim; axis++)
        array->stride[axis] *= dtypes[array->dtype].bytes;
    if (array_on_gpu(logits)) {
        array->device = (DLDevice){kDLCUDA, call->queue.device};
        array->has_stream = true;
        array->stream = call->queue.stream;
        return new_dlpack_array(&array->shape, array->dtype, &call->queue, NULL, &array->data);
    }
    if (!logits->is_numpy)
        return new_dlpack_array(&array->shape, array->dtype, NULL, logits->library.exchange,
                                &array->data);
    PyObject *object = PyArray_SimpleNew(array->shape.ndim, (npy_intp *)array->shape.length,
                                         dtypes[array->dtype].numpy_type);
    if (object) array->data = PyArray_BYTES((PyArrayObject *)object);
    return object;
}

static bool library_allocates(const Call *call) {
    const Array *logits = logits_of(call);
    return array_on_gpu(logits) && (logits->library.empty_on_gpu || logits->library.exchange);
}

static const Binding *allocate_result(Call *call, const sampler_parameter *parameter,
                                      const sampler_array *wanted) {
    Binding *binding = add_binding(call, parameter, "the result");
    Array *array = &binding->array;
    array->dtype = wanted->dtype;
    array->shape.ndim = wanted->ndim;
    for (int axis = 0; axis < wanted->ndim; axis++) array->shape.length[axis] = wanted->shape[axis];
    if (!check_size(&array->shape, array->dtype)) return NULL;
    binding->made = library_allocates(call) ? allocate_in_library(call, binding)
                                            : allocate_directly(call, array);
    return binding->made && bind_array(call, binding) ? binding : NULL;
}

bool bind_results(Call *call, Results *results) {
    const int given = call->count;
    for (results->count = 0; results->count < MOST_RESULTS; results->count++) {
        sampler_array wanted;
        const sampler_parameter *parameter = sampler_result_at(call->core, results->count, &wanted);
        if (!parameter) break;
        const Binding *binding = call->bindings;
        while (binding < call->bindings + given && binding->parameter != parameter) binding++;
        if (binding == call->bindings + given) binding = allocate_result(call, parameter, &wanted);
        if (!binding) return false;
        results->bindings[results->count] = binding;
    }
    return true;
}

PyObject *describe_results(const Results *results) {
    PyObject *list = PyList_New(results->count);
    for (int i = 0; list && i < results->count; i++) {
        const Binding *result = results->bindings[i];
        PyObject *entry =
            Py_BuildValue("sNs", result->parameter->name, shape_tuple(&result->array.shape),
                          sampler_dtype_name(result->array.dtype));
        if (!entry || PyList_SetItem(list, i, entry) != 0) Py_CLEAR(list);
    }
    return list;
}

// ---- After the work ----------------------------------------------------------------------------

bool finish_writes(const Results *results) {
    for (int i = 0; i < results->count; i++) {
        const Array *array = &results->bindings[i]->array;
        PyObject *out = results->bindings[i]->argument;
        if (!out) continue;
        // Only a byte-swapped `out` is written through a copy.
        if (array->is_copy &&
            PyArray_CopyInto((PyArrayObject *)out, (PyArrayObject *)array->loan.object) != 0)
            return false;
        if (!array->library.note_write) continue;
        PyObject *none = PyObject_CallFunctionObjArgs(array->library.note_write, out, NULL);
        if (!none) return false;
        Py_DECREF(none);
    }
    return true;
}

// A library without an exchange table may copy what it takes, so it gets only finished results.
static PyObject *final_result(const Call *call, const Binding *result) {
    const Library *library = &logits_of(call)->library;
    if (result->argument) return Py_NewRef(result->argument);
    if (library->exchange || !library->from_dlpack || library_allocates(call))
        return Py_NewRef(result->made);
    return PyObject_CallFunctionObjArgs(library->from_dlpack, result->made, NULL);
}

PyObject *gather_results(const Call *call, const Results *results) {
    if (results->count == 1) return final_result(call, results->bindings[0]);
    PyObject *type = call->signature->result_type;
    // A named tuple has no field for out_saved, which comes last.
    const int count = results->count - (type && results->bindings[results->count - 1]->argument);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *result = final_result(call, results->bindings[i]);
        if (!result || PyTuple_SetItem(tuple, i, result) != 0) Py_CLEAR(tuple);
    }
    if (!tuple || !type) return tuple;
    if (type == helpers.Logprobs && count > LOGPROBS_FIELDS) type = helpers.with_entropy;
    PyObject *named = PyObject_CallObject(type, tuple);
    Py_DECREF(tuple);
    return named;
}

// Makes the results in the array type of the logits, and returns them.
#include "call.h"

#include <stdio.h>

static Ids result_ids(const Call *call) {
    switch (call->entry) {
    case SAMPLE:
        return ID_BIT(OUT_TOKENS) |
               (call->emit_dist || is_given(call, OUT_DENSE) ? ID_BIT(OUT_DENSE) : 0);
    case LOGPROBS: return ID_BIT(OPERAND_COUNT) - ID_BIT(OUT_LOGPROB);
    case VERIFY_DRAFT: return ID_BIT(OUT_TOKENS) | ID_BIT(OUT_COUNT);
    default: return ID_BIT(OUT_DENSE);
    }
}

static sampler_dtype result_dtype(const Call *call, int id) {
    if (id == OUT_LOGPROB || id == OUT_TOP_LOGPROBS) return SAMPLER_FLOAT32;
    if (id != OUT_DENSE) return SAMPLER_INT64;
    const sampler_dtype input = call->arrays[ARG_LOGITS].dtype;
    const bool keeps_dtype = call->job.function != FUNCTION_SAMPLE &&
                             (input == SAMPLER_FLOAT16 || input == SAMPLER_BFLOAT16) &&
                             !edits_change_values(call);
    return keeps_dtype ? input : SAMPLER_FLOAT32;
}

static bool check_size(const Shape *shape, sampler_dtype dtype) {
    int64_t bytes = dtypes[dtype].bytes;
    for (int axis = 0; axis < shape->rank; axis++) {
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
                          .ndim = array->shape.rank,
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

static PyObject *allocate_in_library(const Call *call, Array *array) {
    const Library *library = &call->arrays[ARG_LOGITS].library;
    PyObject *object =
        library->empty_on_gpu
            ? PyObject_CallFunction(library->empty_on_gpu, "Nsi", shape_tuple(&array->shape),
                                    dtypes[array->dtype].name, call->queue.device)
            : allocate_through_exchange(library->exchange, array, call->queue.device);
    if (object && !read_array(array, object, &REALS, call->queue.stream)) Py_CLEAR(object);
    return object;
}

// ---- Memory from NumPy, or our own -------------------------------------------------------------

static PyObject *allocate_directly(const Call *call, Array *array) {
    const Array *logits = &call->arrays[ARG_LOGITS];
    c_order_strides(&array->shape, array->stride);
    for (int axis = 0; axis < array->shape.rank; axis++)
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
    PyObject *object = PyArray_SimpleNew(array->shape.rank, (npy_intp *)array->shape.length,
                                         dtypes[array->dtype].numpy_type);
    if (object) array->data = PyArray_BYTES((PyArrayObject *)object);
    return object;
}

static bool library_allocates(const Call *call) {
    const Array *logits = &call->arrays[ARG_LOGITS];
    return array_on_gpu(logits) && (logits->library.empty_on_gpu || logits->library.exchange);
}

static PyObject *allocate_result(Call *call, int id) {
    Array *array = add_array(call, id, "the result");
    array->dtype = result_dtype(call, id);
    array->row_axes = expected_shape(call, id, &array->shape);
    if (!check_size(&array->shape, array->dtype)) return NULL;
    return library_allocates(call) ? allocate_in_library(call, array)
                                   : allocate_directly(call, array);
}

bool allocate_results(Call *call) {
    for (Ids left = result_ids(call); left;) {
        const int id = pop_id(&left);
        PyObject *result =
            is_given(call, id) ? Py_NewRef(call->arguments[id]) : allocate_result(call, id);
        if (!result) return false;
        call->results[id - FIRST_OUT] = result;
    }
    return true;
}

// ---- After the work ----------------------------------------------------------------------------

bool finish_writes(Call *call) {
    for (Ids left = call->given & RESULT_IDS; left;) {
        const int id = pop_id(&left);
        const Array *array = &call->arrays[id];
        PyObject *out = call->arguments[id];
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
static PyObject *final_result(const Call *call, int id) {
    const Library *library = &call->arrays[ARG_LOGITS].library;
    PyObject *result = call->results[id - FIRST_OUT];
    if (is_given(call, id) || library->exchange || !library->from_dlpack || library_allocates(call))
        return Py_NewRef(result);
    return PyObject_CallFunctionObjArgs(library->from_dlpack, result, NULL);
}

PyObject *gather_results(Call *call) {
    Ids left = result_ids(call);
    const int count = __builtin_popcountll(left);
    if (count == 1) return final_result(call, pop_id(&left));
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *result = final_result(call, pop_id(&left));
        if (!result || PyTuple_SetItem(tuple, i, result) != 0) Py_CLEAR(tuple);
    }
    if (!tuple || call->entry == SAMPLE) return tuple;
    PyObject *named =
        PyObject_CallObject(call->entry == LOGPROBS ? helpers.Logprobs : helpers.Verified, tuple);
    Py_DECREF(tuple);
    return named;
}

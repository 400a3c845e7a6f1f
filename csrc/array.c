// Describes NumPy arrays and whatever NumPy can convert, and hands the rest to DLPack.
#include "array.h"

DtypeInfo dtypes[DTYPE_COUNT] = {
    [SAMPLER_FLOAT32] = {"float32", 4, kDLFloat, NPY_FLOAT32},
    [SAMPLER_FLOAT16] = {"float16", 2, kDLFloat, NPY_FLOAT16},
    [SAMPLER_BFLOAT16] = {"bfloat16", 2, kDLBfloat, NPY_NOTYPE},
    [SAMPLER_FLOAT64] = {"float64", 8, kDLFloat, NPY_FLOAT64},
    [SAMPLER_INT8] = {"int8", 1, kDLInt, NPY_INT8},
    [SAMPLER_INT16] = {"int16", 2, kDLInt, NPY_INT16},
    [SAMPLER_INT32] = {"int32", 4, kDLInt, NPY_INT32},
    [SAMPLER_INT64] = {"int64", 8, kDLInt, NPY_INT64},
    [SAMPLER_UINT8] = {"uint8", 1, kDLUInt, NPY_UINT8},
    [SAMPLER_UINT16] = {"uint16", 2, kDLUInt, NPY_UINT16},
    [SAMPLER_UINT32] = {"uint32", 4, kDLUInt, NPY_UINT32},
    [SAMPLER_UINT64] = {"uint64", 8, kDLUInt, NPY_UINT64},
    [SAMPLER_BOOL] = {"bool", 1, kDLBool, NPY_BOOL},
};

DLDataType dlpack_dtype(sampler_dtype dtype) {
    return (DLDataType){(uint8_t)dtypes[dtype].dlpack_code, (uint8_t)(dtypes[dtype].bytes * 8), 1};
}

bool find_dtype(DLDataType type, const DtypeSet *accepted, sampler_dtype *dtype) {
    for (int i = 0; i < DTYPE_COUNT; i++) {
        if (dtypes[i].dlpack_code != type.code || dtypes[i].bytes * 8 != type.bits) continue;
        *dtype = (sampler_dtype)i;
        return type.lanes == 1 && (accepted->members >> i & 1);
    }
    return false;
}

bool is_empty(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->length[axis] == 0) return true;
    return false;
}

bool take_as_no_ids(Array *array, const DtypeSet *accepted) {
    array->dtype = SAMPLER_INT64;
    array->byte_swapped = false;
    return accepted->form == PADDED && is_empty(&array->shape);
}

bool is_aligned(const Array *array) {
    uint64_t bits = (uintptr_t)array->data;
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->shape.length[axis] > 1) bits |= (uint64_t)array->stride[axis];
    return (bits & (uint64_t)(dtypes[array->dtype].bytes - 1)) == 0;
}

Span span_of(const Array *array) {
    Span span = {(uintptr_t)array->data, (uintptr_t)array->data + dtypes[array->dtype].bytes};
    for (int axis = 0; axis < array->shape.rank; axis++) {
        const uintptr_t reach = (uintptr_t)array->stride[axis] * (array->shape.length[axis] - 1);
        *(array->stride[axis] < 0 ? &span.first : &span.end) += reach;
    }
    return span;
}

PyObject *address_view(const Array *array) {
    const int type =
        dtypes[array->dtype == SAMPLER_BFLOAT16 ? SAMPLER_FLOAT16 : array->dtype].numpy_type;
    return PyArray_New(&PyArray_Type, array->shape.rank, (const npy_intp *)array->shape.length,
                       type, (const npy_intp *)array->stride, array->data, 0, 0, NULL);
}

PyObject *shape_tuple(const Shape *shape) {
    return PyArray_IntTupleFromIntp(shape->rank, (const npy_intp *)shape->length);
}

void c_order_strides(const Shape *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        if (shape->length[axis] > 0) stride *= shape->length[axis];
    }
}

void clear_array(Array *array, const char *name) {
    memset(array, 0, offsetof(Array, shape.length));
    array->name = name;
    array->device.device_type = kDLCPU;
}

// ml_dtypes registers bfloat16 at run time, and only its name marks it.
static bool is_bfloat16(PyArrayObject *source) {
    int *known = &dtypes[SAMPLER_BFLOAT16].numpy_type;
    if (PyArray_TYPE(source) == *known) return true;
    if (!PyArray_ISUSERDEF(source)) return false;
    PyObject *name = PyType_GetName(PyArray_DESCR(source)->typeobj);
    if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
        *known = PyArray_TYPE(source);
    Py_XDECREF(name);
    return PyArray_TYPE(source) == *known;
}

static bool find_numpy_dtype(PyArrayObject *source, const DtypeSet *accepted, sampler_dtype *dtype) {
    DLDataType type = {.bits = (uint8_t)(PyArray_ITEMSIZE(source) * 8), .lanes = 1};
    if (PyArray_ISFLOAT(source))
        type.code = kDLFloat;
    else if (PyArray_ISINTEGER(source))
        type.code = PyArray_ISSIGNED(source) ? kDLInt : kDLUInt;
    else if (PyArray_ISBOOL(source))
        type.code = kDLBool;
    else if (is_bfloat16(source))
        type.code = kDLBfloat;
    else
        return false;
    return find_dtype(type, accepted, dtype);
}

// Takes over the reference to `object`.
static void borrow_numpy(Array *array, PyObject *object) {
    PyArrayObject *source = (PyArrayObject *)object;
    array->loan.object = object;
    array->is_numpy = true;
    array->data = PyArray_BYTES(source);
    array->read_only = !PyArray_ISWRITEABLE(source);
    array->byte_swapped = PyArray_ISBYTESWAPPED(source);
    array->shape.rank = PyArray_NDIM(source);
    for (int axis = 0; axis < array->shape.rank; axis++) {
        array->shape.length[axis] = PyArray_DIM(source, axis);
        array->stride[axis] = PyArray_STRIDE(source, axis);
    }
}

static PyObject *convert_to_numpy(Array *array, PyObject *object, const DtypeSet *accepted) {
    array->is_copy = !PyArray_Check(object);
    PyObject *converted = convert_plain_list(object, accepted);
    if (!converted) converted = PyObject_CallFunction(helpers.as_numpy, "Os", object, array->name);
    if (!converted) blame_argument(array->name, "cannot be read as an array");
    return converted;
}

bool read_array(Array *array, PyObject *object, const DtypeSet *accepted, void *stream) {
    if (!PyArray_Check(object)) {
        if (!find_library(object, &array->library)) return false;
        if (speaks_dlpack(object, &array->library))
            return read_dlpack(array, object, accepted, stream);
    }
    PyObject *source =
        PyArray_CheckExact(object) ? Py_NewRef(object) : convert_to_numpy(array, object, accepted);
    if (!source) return false;
    borrow_numpy(array, source);
    if (find_numpy_dtype((PyArrayObject *)source, accepted, &array->dtype) ||
        take_as_no_ids(array, accepted))
        return true;
    if (array->is_copy && array->shape.rank == 0)
        return wrong_type(array->name, accepted->rule, object);
    return type_error("%s must %s, got dtype %S", array->name, accepted->rule,
                      PyArray_DESCR((PyArrayObject *)source));
}

bool make_native(Array *array) {
    PyObject *swapped = array->loan.object;
    PyArray_Descr *native = PyArray_DescrFromType(dtypes[array->dtype].numpy_type);
    PyObject *copy = native ? PyArray_CastToType((PyArrayObject *)swapped, native, 0) : NULL;
    if (!copy) return false;
    borrow_numpy(array, copy);
    array->is_copy = true;
    Py_DECREF(swapped);
    return true;
}

#include "input.h"

#include "dlpack_input.h"
#include "lists.h"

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

static bool find_numpy_dtype(PyArrayObject *source, const sampler_parameter *accepted,
                             sampler_dtype *dtype) {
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
    array->shape.ndim = PyArray_NDIM(source);
    for (int axis = 0; axis < array->shape.ndim; axis++) {
        array->shape.length[axis] = PyArray_DIM(source, axis);
        array->stride[axis] = PyArray_STRIDE(source, axis);
    }
}

static PyObject *convert_to_numpy(Array *array, PyObject *object,
                                  const sampler_parameter *accepted) {
    array->is_copy = !PyArray_Check(object);
    PyObject *converted = convert_plain_list(object, accepted);
    if (!converted) converted = PyObject_CallFunction(helpers.as_numpy, "Os", object, array->name);
    if (!converted) blame_argument(array->name, "cannot be read as an array");
    return converted;
}

bool check_writable(const Array *array, PyObject *object) {
    if (!array->is_out) return true;
    if (array->is_copy)
        return wrong_type(array->name, "be an array that is written in place", object);
    return !array->read_only ||
           value_error("%s must be writable, got a read-only array", array->name);
}

// Replaces a byte-swapped array with a copy in the machine's order.
static bool make_native(Array *array) {
    PyObject *swapped = array->loan.object;
    PyArray_Descr *native = PyArray_DescrFromType(dtypes[array->dtype].numpy_type);
    PyObject *copy = native ? PyArray_CastToType((PyArrayObject *)swapped, native, 0) : NULL;
    if (!copy) return false;
    borrow_numpy(array, copy);
    array->is_copy = true;
    Py_DECREF(swapped);
    return true;
}

bool read_array(Array *array, PyObject *object, const sampler_parameter *accepted, void *stream) {
    if (!PyArray_Check(object)) {
        if (!find_library(object, &array->library)) return false;
        if (speaks_dlpack(object, &array->library))
            return read_dlpack(array, object, accepted, stream) && check_writable(array, object);
    }
    PyObject *source =
        PyArray_CheckExact(object) ? Py_NewRef(object) : convert_to_numpy(array, object, accepted);
    if (!source) return false;
    borrow_numpy(array, source);
    if (find_numpy_dtype((PyArrayObject *)source, accepted, &array->dtype) ||
        take_as_no_ids(array, accepted))
        return check_writable(array, object) && (!array->byte_swapped || make_native(array));
    if (array->is_copy && array->shape.ndim == 0)
        return wrong_type(array->name, accepted->rule, object);
    return type_error("%s must %s, got dtype %S", array->name, accepted->rule,
                      PyArray_DESCR((PyArrayObject *)source));
}

#include "lists.h"

typedef union {
    double real;
    int64_t integer;
} Number;

static PyObject *row_of(PyObject *list, int ndim, Py_ssize_t index) {
    PyObject *row = ndim == 1 ? list : PyList_GetItem(list, index);
    return row && PyList_CheckExact(row) ? row : NULL;
}

// Finds the longest row's length, and its first number.
static PyObject *measure(PyObject *list, int ndim, Py_ssize_t rows, npy_intp *width) {
    PyObject *first = NULL;
    for (Py_ssize_t index = 0; index < rows; index++) {
        PyObject *row = row_of(list, ndim, index);
        if (!row) return NULL;
        if (PyList_Size(row) <= *width) continue;
        *width = PyList_Size(row);
        first = PyList_GetItem(row, 0);
    }
    return first;
}

static bool fill_row(PyObject *row, sampler_dtype dtype, bool pads, Number *numbers,
                     npy_intp width) {
    const Py_ssize_t length = PyList_Size(row);
    if (length > width || (length < width && !pads)) return false;
    for (Py_ssize_t i = 0; i < length; i++) {
        PyObject *item = PyList_GetItem(row, i);
        int overflow = 0;
        if (dtype == SAMPLER_INT64 && PyLong_CheckExact(item))
            numbers[i].integer = PyLong_AsLongLongAndOverflow(item, &overflow);
        else if (dtype == SAMPLER_FLOAT64 && PyFloat_CheckExact(item))
            numbers[i].real = PyFloat_AsDouble(item);
        else
            return false;
        if (overflow) return false;
    }
    for (npy_intp i = length; i < width; i++) numbers[i].integer = -1;
    return true;
}

PyObject *convert_plain_list(PyObject *list, const sampler_parameter *accepted) {
    if (!PyList_CheckExact(list) || PyList_Size(list) == 0) return NULL;
    const int ndim = PyList_CheckExact(PyList_GetItem(list, 0)) ? 2 : 1;
    npy_intp shape[2] = {ndim == 2 ? PyList_Size(list) : 1, 0};
    PyObject *first = measure(list, ndim, shape[0], &shape[1]);
    if (!first || !(PyLong_CheckExact(first) || PyFloat_CheckExact(first))) return NULL;
    const sampler_dtype dtype = PyLong_CheckExact(first) ? SAMPLER_INT64 : SAMPLER_FLOAT64;
    if (!(accepted->dtypes >> dtype & 1)) return NULL;

    PyObject *array = PyArray_SimpleNew(ndim, shape + 2 - ndim, dtypes[dtype].numpy_type);
    for (npy_intp index = 0; array && index < shape[0]; index++) {
        Number *numbers = (Number *)PyArray_DATA((PyArrayObject *)array) + index * shape[1];
        PyObject *row = row_of(list, ndim, index);
        if (!row || !fill_row(row, dtype, (accepted->traits & SAMPLER_PADDED), numbers, shape[1]))
            Py_CLEAR(array);
    }
    PyErr_Clear(); // the other way meets any error again
    return array;
}

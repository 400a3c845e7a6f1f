// Python's and NumPy's C APIs, the package's Python helpers, and the raising of errors.
// Throughout csrc, a function that returns false or NULL has set a Python exception.
#ifndef SAMPLER_PYTHON_API_H
#define SAMPLER_PYTHON_API_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL sampler_numpy_api
#ifndef DEFINES_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <stdlib.h>
#include <string.h>

#include "../kernels/include/sampler.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(array)[0]))

typedef struct {
    // From sampler._arguments.
    PyObject *device_index, *stream_handle;
    // From sampler._keywords.
    PyObject *unexpected_keyword;
    // From sampler._lists.
    PyObject *as_numpy, *split_bias;
    // From sampler._libraries.
    PyObject *library_of, *export;
    // From sampler._results.
    PyObject *Logprobs, *Step, *Verified, *VerifiedTree, *with_entropy;
    // From sampler._handover.
    PyObject *Handover, *hand_over;
    PyObject *dlpack_name; // "__dlpack__"
} Helpers;

extern Helpers helpers;

bool import_helpers(void);

// These raise, and are false. Formats are PyErr_Format's.
#define type_error(...) (PyErr_Format(PyExc_TypeError, __VA_ARGS__), false)
#define value_error(...) (PyErr_Format(PyExc_ValueError, __VA_ARGS__), false)

// "<name> must <rule>, got <the object's type>"
bool wrong_type(const char *name, const char *rule, PyObject *object);

// The pending exception, which is then cleared.
PyObject *take_exception(void);

// Turns another library's pending exception into a TypeError or ValueError that names the argument:
// "<name> <failure>: <the exception>". Interrupts and MemoryError stay as they are.
bool blame_argument(const char *name, const char *failure);

// Raises what the library's last failure stands for, and is false.
bool raise_failure(sampler_status status);

static inline bool succeeded(sampler_status status) {
    return status == SAMPLER_OK || raise_failure(status);
}

#endif

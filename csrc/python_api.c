#define DEFINES_NUMPY_API
#include "python_api.h"

Helpers helpers;

static bool import_helper(const char *module_name, const char *name, PyObject **helper) {
    PyObject *module = PyImport_ImportModule(module_name);
    if (!module) return false;
    *helper = PyObject_GetAttrString(module, name);
    Py_DECREF(module);
    return *helper != NULL;
}

bool import_helpers(void) {
#define IMPORT(module, name) import_helper(module, #name, &helpers.name)
    helpers.dlpack_name = PyUnicode_InternFromString("__dlpack__");
    return helpers.dlpack_name && PyArray_ImportNumPyAPI() == 0 &&
           IMPORT("sampler._lists", as_numpy) && IMPORT("sampler._lists", split_bias) &&
           IMPORT("sampler._keywords", unexpected_keyword) &&
           IMPORT("sampler._arguments", device_index) &&
           IMPORT("sampler._arguments", stream_handle) &&
           IMPORT("sampler._libraries", library_of) && IMPORT("sampler._libraries", export) &&
           IMPORT("sampler._results", Logprobs) && IMPORT("sampler._results", Verified) &&
           IMPORT("sampler._results", VerifiedTree) && IMPORT("sampler._results", Step) &&
           IMPORT("sampler._results", with_entropy) && IMPORT("sampler._handover", Handover) &&
           IMPORT("sampler._handover", hand_over);
#undef IMPORT
}

bool wrong_type(const char *name, const char *rule, PyObject *object) {
    PyObject *type_name = PyType_GetName(Py_TYPE(object));
    if (type_name) PyErr_Format(PyExc_TypeError, "%s must %s, got %U", name, rule, type_name);
    Py_XDECREF(type_name);
    return false;
}

PyObject *take_exception(void) {
    PyObject *type = NULL;
    PyObject *exception = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

bool blame_argument(const char *name, const char *failure) {
    if (!PyErr_Occurred()) return value_error("%s %s, and no reason was given", name, failure);
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    PyObject *type = PyErr_ExceptionMatches(PyExc_TypeError) ? PyExc_TypeError : PyExc_ValueError;
    PyObject *cause = take_exception();
    PyErr_Format(type, "%s %s: %S", name, failure, cause);
    PyObject *exception = take_exception();
    PyException_SetCause(exception, cause);
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(exception)), exception, NULL);
    return false;
}

bool raise_failure(sampler_status status) {
    PyObject *type = PyExc_ValueError;
    switch (status) {
    case SAMPLER_INTERRUPTED: return false; // by a signal's handler, which has raised
    case SAMPLER_WRONG_TYPE: type = PyExc_TypeError; break;
    case SAMPLER_NO_MEMORY: type = PyExc_MemoryError; break;
    case SAMPLER_CUDA_ERROR: type = PyExc_RuntimeError; break;
    default: break;
    }
    PyErr_Format(type, "%s", sampler_error());
    return false;
}

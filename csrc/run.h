// The life of a call from Python.
#ifndef SAMPLER_CSRC_RUN_H
#define SAMPLER_CSRC_RUN_H

#include "signatures.h"

// `names` are those of the arguments after the first `count`, as in METH_FASTCALL. With
// `only_check` it raises what the call would raise before its work, and otherwise returns None.
PyObject *run_call(const Signature *signature, PyObject *const *args, Py_ssize_t count,
                   PyObject *names, bool only_check);

#endif

// The handlers through which a program that XLA compiled calls the library, with no Python.
#ifndef SAMPLER_CSRC_XLA_H
#define SAMPLER_CSRC_XLA_H

#include "python_api.h"

// A method of the module: a dict of capsules, by XLA's name for the platform.
PyObject *xla_handlers(PyObject *module, PyObject *nothing);

#endif

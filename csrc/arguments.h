// Turns Python's arguments into the library's.
#ifndef SAMPLER_CSRC_ARGUMENTS_H
#define SAMPLER_CSRC_ARGUMENTS_H

#include "call.h"

bool read_arguments(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *names);

// For an argument that is one whole number, and no boolean.
bool read_count(const char *name, PyObject *object, int64_t most, int64_t *count);

// Takes one number from a generator that was given as the seed.
bool take_generators_seed(const Call *call);

#endif

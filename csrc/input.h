// Borrows NumPy arrays and whatever NumPy can convert, and hands the rest to DLPack.
#ifndef SAMPLER_CSRC_INPUT_H
#define SAMPLER_CSRC_INPUT_H

#include "array.h"

// Fills a cleared array. A GPU producer whose own stream is unknown makes it ready on `stream`.
bool read_array(Array *array, PyObject *object, const sampler_parameter *accepted, void *stream);

// Refuses an `out` that cannot be written where it lies.
bool check_writable(const Array *array, PyObject *object);

#endif

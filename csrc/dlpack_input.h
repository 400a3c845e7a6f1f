// Borrows DLPack tensors: through a type's C exchange table, from __dlpack__, or from a capsule.
#ifndef SAMPLER_CSRC_DLPACK_INPUT_H
#define SAMPLER_CSRC_DLPACK_INPUT_H

#include "array.h"

bool find_library(PyObject *object, Library *library);
bool speaks_dlpack(PyObject *object, const Library *library);
bool read_dlpack(Array *array, PyObject *object, const sampler_parameter *accepted, void *stream);
// Hands a capsule back to its owner as if it had never been read.
void restore_capsule(Loan *loan);
// Keeps any pending exception.
void release_loan(Loan *loan);

#endif

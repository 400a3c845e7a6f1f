// The quick way to an array from the usual lists: plain ints or plain floats, or rows of them.
// Whatever else a list holds is left to sampler._lists, which also words the errors.
#ifndef SAMPLER_CSRC_LISTS_H
#define SAMPLER_CSRC_LISTS_H

#include "array.h"

// A NumPy array, or NULL with no error for any object that is not of the usual kinds.
PyObject *convert_plain_list(PyObject *list, const sampler_parameter *accepted);

#endif

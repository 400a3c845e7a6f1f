// Memory of our own for results, and DLPackArray, the small object that lends it out.
#ifndef SAMPLER_CSRC_DLPACK_OUTPUT_H
#define SAMPLER_CSRC_DLPACK_OUTPUT_H

#include "array.h"

bool add_dlpack_array_type(PyObject *module);
// Allocates C-ordered memory, on the GPU of `queue` or with NULL on the host. The result belongs to
// the library of `exchange`, or with NULL is a DLPackArray.
PyObject *new_dlpack_array(const Shape *shape, sampler_dtype dtype, const sampler_queue *queue,
                           const DLPackExchangeAPI *exchange, char **data);

#endif

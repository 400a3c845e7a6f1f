// Makes the results in the array type of the logits, and returns them.
#ifndef SAMPLER_CSRC_RESULTS_H
#define SAMPLER_CSRC_RESULTS_H

#include "call.h"

enum { MOST_RESULTS = 8 };

// In the order that Python returns them.
typedef struct {
    int count;
    const Binding *bindings[MOST_RESULTS];
} Results;

// Allocates those that the caller did not give. The library's call is prepared.
bool bind_results(Call *call, Results *results);

// Completes the writes to the caller's own arrays.
bool finish_writes(const Results *results);

// A list of (name, shape, dtype's name).
PyObject *describe_results(const Results *results);

PyObject *gather_results(const Call *call, const Results *results);

#endif

// One call from Python: the library's call, and the Python objects behind its arrays.
#ifndef SAMPLER_CSRC_CALL_H
#define SAMPLER_CSRC_CALL_H

#include "array.h"
#include "signatures.h"

// An array that the library's call was given.
typedef struct {
    const sampler_parameter *parameter;
    PyObject *argument; // borrowed; NULL unless the caller passed this very array
    PyObject *made;     // owned; NULL unless it is a result that we allocated
    Array array;
} Binding;

typedef struct {
    const Signature *signature;
    sampler_call *core;
    bool on_gpu;
    bool has_stream;     // from the caller
    bool bias_has_keys;  // which stand for bias_ids
    sampler_queue queue; // where it is on a GPU
    PyObject *generator; // borrowed; given as the seed
    PyObject *next_seed; // its hook
    int count;
    Binding bindings[]; // the first is the logits
} Call;

static inline const Array *logits_of(const Call *call) { return &call->bindings[0].array; }

// The array is cleared, and is released when the call ends.
static inline Binding *add_binding(Call *call, const sampler_parameter *parameter,
                                   const char *name) {
    Binding *binding = &call->bindings[call->count++];
    binding->parameter = parameter;
    binding->argument = binding->made = NULL;
    clear_array(&binding->array, name);
    return binding;
}

// Hands the array to the library, once it is filled.
static inline bool bind_array(const Call *call, const Binding *binding) {
    const sampler_array array = describe_array(&binding->array);
    return succeeded(sampler_set_array(call->core, binding->parameter->name, &array));
}

#endif

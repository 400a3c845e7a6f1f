// The library's functions and parameters, as Python's calls name them.
#ifndef SAMPLER_CSRC_SIGNATURES_H
#define SAMPLER_CSRC_SIGNATURES_H

#include "python_api.h"

// Arguments whose Python objects have forms of their own.
typedef enum {
    ROLE_PLAIN,
    ROLE_LOGITS,
    ROLE_SEED,
    ROLE_OFFSET,
    ROLE_BIAS,
    ROLE_TOP_K,
    ROLE_DEVICE,
    ROLE_STREAM,
    ROLE_COUNT
} Role;

typedef struct {
    PyObject *name; // interned, so that most are found by their address
    const sampler_parameter *parameter;
    Role role;
} Keyword;

typedef struct {
    const char *function;
    PyObject *result_type; // a named tuple, or NULL
    int positional;        // of the first keywords; the very first is the logits
    int count;
    Keyword *keywords;
    int most_arrays; // in one call: each parameter's, and a bias's keys
} Signature;

// One for each of the library's functions, once index_signatures has run.
extern Signature *signatures;
extern int signature_count;

bool index_signatures(void);

// NULL, with no error, where there is none.
const Keyword *keyword_named(const Signature *signature, const char *name);
// Raises, with advice, where there is none.
const Keyword *find_keyword(const Signature *signature, PyObject *name);

// For each public function's name, a list of its keywords as (name, kind, traits, default's text).
PyObject *describe_signatures(void);

#endif

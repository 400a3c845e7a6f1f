// The table of operands as data, for checking calls and for bindings.
#ifndef SAMPLER_API_PARAMETERS_H
#define SAMPLER_API_PARAMETERS_H

#include "../common/operands.h"

// Of the last axis that an operand has beside those of the rows.
typedef enum {
    LENGTH_NONE,
    LENGTH_ANY,
    LENGTH_ROW,
    LENGTH_ROW_OR_ANY_WITH_IDS,
    LENGTH_THAT_OF_BIAS,
    LENGTH_DRAFT, // K
    LENGTH_DRAWS, // num_samples; none without it
    LENGTH_TOP_N,
    LENGTH_SAVED,
} Length;

// The dtype to allocate a result in.
typedef enum { MADE_FLOAT32 = SAMPLER_FLOAT32, MADE_INT64 = SAMPLER_INT64, MADE_DENSE } Made;

typedef struct {
    sampler_parameter shown; // first, so that its name's address is the parameter's
    OperandId id;
    unsigned functions; // a bit for each
    Length length;
    Made made;
    int64_t least, most; // of an option
} Parameter;

// A function's parameters. Each list ends with NULL.
typedef struct {
    const char *name;
    const Parameter *in_order[ID_COUNT + 1]; // that of sampler_parameter_at
    const Parameter *results[OPERAND_COUNT - FIRST_OUT + 1];
} Signature;

// By Function. Complete once find_function has been called.
extern Signature function_signatures[FUNCTION_COUNT];

// Returns false, as a failure, for an unknown name.
bool find_function(const char *name, Function *function);

// NULL where the function takes no such thing.
const Parameter *parameter_named(Function function, const char *name);

static inline int64_t default_option(int id) {
#define AS_CHOICE(ID, name, functions, kind, value, ...) id == OPTION_##ID ? (value):
    return OPTIONS(AS_CHOICE) 0;
#undef AS_CHOICE
}

#endif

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
} Length;

// The dtype to allocate a result in.
typedef enum { MADE_FLOAT32 = SAMPLER_FLOAT32, MADE_INT64 = SAMPLER_INT64, MADE_DENSE } Made;

typedef struct {
    sampler_parameter shown; // first, so that its name's address is the parameter's
    OperandId id;
    unsigned functions; // a bit for each
    Length length;
    Made made;
    int64_t least, most, usual; // of an option
} Parameter;

// Returns false, as a failure, for an unknown name.
bool find_function(const char *name, Function *function);
const char *function_name(Function function);

// NULL where the function takes no such thing.
const Parameter *parameter_named(Function function, const char *name);
const Parameter *parameter_with_id(Function function, int id);
// In the order of sampler_parameter_at; the list ends with NULL.
const Parameter *const *parameters_of(Function function);

int64_t default_option(int id);

#endif

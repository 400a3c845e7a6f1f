#include "parameters.h"

#include "../common/elements.h"
#include "../errors.h"

#include <pthread.h>
#include <string.h>

// ---- Dtypes ------------------------------------------------------------------------------------

const char *sampler_dtype_name(sampler_dtype dtype) {
    static const char *const names[] = {
        [SAMPLER_FLOAT32] = "float32",   [SAMPLER_FLOAT16] = "float16",
        [SAMPLER_BFLOAT16] = "bfloat16", [SAMPLER_FLOAT64] = "float64",
        [SAMPLER_INT8] = "int8",         [SAMPLER_INT16] = "int16",
        [SAMPLER_INT32] = "int32",       [SAMPLER_INT64] = "int64",
        [SAMPLER_UINT8] = "uint8",       [SAMPLER_UINT16] = "uint16",
        [SAMPLER_UINT32] = "uint32",     [SAMPLER_UINT64] = "uint64",
        [SAMPLER_BOOL] = "bool"};
    return (unsigned)dtype <= SAMPLER_BOOL ? names[dtype] : NULL;
}

int sampler_dtype_size(sampler_dtype dtype) {
    return (unsigned)dtype <= SAMPLER_BOOL ? element_bytes(dtype) : 0;
}

#define BIT(name) (1U << SAMPLER_##name)
#define FLOAT_BITS (BIT(FLOAT32) | BIT(FLOAT16) | BIT(BFLOAT16))
#define INTEGER_BITS (BIT(BOOL) - BIT(INT8))
#define REAL_BITS (FLOAT_BITS | BIT(FLOAT64) | INTEGER_BITS)

// The table's sets of dtypes, each with the rule that an error quotes.
#define TAKES_REALS REAL_BITS, "hold real numbers (float32, float16, bfloat16, float64 or integers)"
#define TAKES_BIASES REAL_BITS, "hold real numbers or be a dict (pass a boolean mask as allowed)"
#define TAKES_INTEGERS INTEGER_BITS, "hold integers"
#define INTEGER_RULE(id)                                                                           \
    ((id) == ARG_SEED ? "hold integers or JAX keys, or be one generator" : "hold integers")
#define TAKES_ALLOWED_IDS INTEGER_BITS, "hold integers (pass a boolean mask as allowed)"
#define TAKES_MASKS                                                                                \
    BIT(BOOL) | BIT(INT32) | BIT(UINT32),                                                          \
        "hold booleans or be a bitmask of int32 words (pass token ids as allowed_ids, and an "     \
        "additive mask as bias)"
// Coarser ones are not what the draft was drawn from, and would skew the tokens.
#define TAKES_PROBABILITIES BIT(FLOAT32) | BIT(FLOAT64), "be float32 or float64"
#define TAKES_TOKEN_IDS BIT(INT32) | BIT(INT64), "be int32 or int64"
#define TAKES_FLOATS FLOAT_BITS, "be float32, float16 or bfloat16"
#define TAKES_FLOAT32 BIT(FLOAT32), "be float32"
#define TAKES_INT64 BIT(INT64), "be int64"
#define TAKES_FLAG 0, "be True or False"
#define TAKES_COUNT 0, "be an integer"
#define TAKES_TEXT 0, "be 'joint', 'vllm', 'transformers' or 'llama.cpp'"

// ---- The table ---------------------------------------------------------------------------------

#define PUBLIC(traits) ((traits) & (IS_FILTER - 1))
#define SHOWN_DEFAULT(traits, value) ((traits) & SHOWS_NONE ? "None" : (value))

#define AS_REAL(ID, name, in, traits, value, range, summary)                                       \
    {{name, SAMPLER_REAL, PUBLIC(traits), TAKES_REALS, SHOWN_DEFAULT(traits, #value), summary},    \
     ARG_##ID,                                                                                     \
     .functions = (in)},
#define AS_INTEGER(ID, name, in, traits, value, range, summary)                                    \
    {{name, SAMPLER_INTEGER, PUBLIC(traits), INTEGER_BITS, INTEGER_RULE(ARG_##ID),                 \
      SHOWN_DEFAULT(traits, #value), summary},                                                     \
     ARG_##ID,                                                                                     \
     .functions = (in)},
#define AS_VECTOR(ID, name, in, traits, dtypes, its_length, range, summary)                        \
    {{name, SAMPLER_VECTOR, PUBLIC(traits), TAKES_##dtypes, "None", summary},                      \
     ARG_##ID,                                                                                     \
     (in),                                                                                         \
     .length = LENGTH_##its_length},
#define AS_RESULT(ID, name, in, traits, dtypes, length, its_dtype, summary)                        \
    {{name, SAMPLER_RESULT, (traits), TAKES_##dtypes, "None", summary},                            \
     OUT_##ID,                                                                                     \
     (in),                                                                                         \
     LENGTH_##length,                                                                              \
     .made = MADE_##its_dtype},
#define AS_WHOLE_CALL(ID, name, in, kind, value, text, its_least, most, summary)                   \
    {{name, SAMPLER_##kind, 0, TAKES_##kind, text, summary},                                       \
     OPTION_##ID,                                                                                  \
     (in),                                                                                         \
     .least = (its_least),                                                                         \
     (most)},
#define AS_OTHER_NAME(ID, name, in, traits, dtypes, summary)                                       \
    {{name, 0, (traits), TAKES_##dtypes, "None", summary}, ID, .functions = (in)},

// By id, and then the other names, which index_parameters completes.
static Parameter parameters[] = {REAL_OPERANDS(AS_REAL) INTEGER_OPERANDS(AS_INTEGER)
                                     VECTOR_OPERANDS(AS_VECTOR) RESULTS(AS_RESULT)
                                         OPTIONS(AS_WHOLE_CALL) OTHER_NAMES(AS_OTHER_NAME)};

enum { PARAMETER_COUNT = sizeof parameters / sizeof *parameters };

#define AS_NAMED(id, text) {.name = (text)},
Signature function_signatures[] = {FUNCTIONS(AS_NAMED)};

// The logits come first, and then the other positional arguments.
static void index_function(Function function) {
    const Parameter *by_id[ID_COUNT] = {0};
    for (int i = 0; i < PARAMETER_COUNT; i++)
        if (parameters[i].functions >> function & 1) by_id[parameters[i].id] = &parameters[i];
    const Parameter **end = function_signatures[function].in_order;
    *end++ = by_id[ARG_LOGITS];
    for (int positional = 1; positional >= 0; positional--)
        for (int id = 0; id < ID_COUNT; id++)
            if (by_id[id] && id != ARG_LOGITS &&
                !!(by_id[id]->shown.traits & SAMPLER_POSITIONAL) == positional)
                *end++ = by_id[id];
    end = function_signatures[function].results;
    for (int id = FIRST_OUT; id < OPERAND_COUNT; id++)
        if (by_id[id]) *end++ = by_id[id];
}

static void index_parameters(void) {
    for (Parameter *other = parameters + ID_COUNT; other < parameters + PARAMETER_COUNT; other++) {
        const Parameter *usual = &parameters[other->id];
        other->shown.kind = usual->shown.kind;
        other->shown.traits |= usual->shown.traits;
        other->length = usual->length;
        other->made = usual->made;
    }
    for (int function = 0; function < FUNCTION_COUNT; function++)
        index_function((Function)function);
}

// ---- Look-ups, all of which start with a function's name ---------------------------------------

bool find_function(const char *name, Function *function) {
    static pthread_once_t indexed = PTHREAD_ONCE_INIT;
    pthread_once(&indexed, index_parameters);
    // Bindings pass the very pointer, which the first round finds.
    for (int by_text = 0; name && by_text < 2; by_text++) {
        for (*function = 0; *function < FUNCTION_COUNT; ++*function) {
            const char *own = function_signatures[*function].name;
            if (by_text ? strcmp(name, own) == 0 : name == own) return true;
        }
    }
    set_error("no function is named '%s'", name ? name : "");
    return false;
}

const Parameter *parameter_named(Function function, const char *name) {
    const uintptr_t offset = (uintptr_t)name - (uintptr_t)parameters;
    if (offset < sizeof parameters && offset % sizeof *parameters == 0) {
        const Parameter *same = &parameters[offset / sizeof *parameters];
        if (same->functions >> function & 1) return same;
    }
    for (const Parameter *const *each = function_signatures[function].in_order; name && *each;
         each++)
        if ((*each)->shown.name[0] == name[0] && strcmp((*each)->shown.name, name) == 0)
            return *each;
    return NULL;
}

const char *sampler_function_at(int index) {
    return (unsigned)index < FUNCTION_COUNT ? function_signatures[index].name : NULL;
}

const sampler_parameter *sampler_parameter_at(const char *function_name, int index) {
    Function function = FUNCTION_SAMPLE;
    if (!find_function(function_name, &function) || (unsigned)index > ID_COUNT) return NULL;
    return (const sampler_parameter *)function_signatures[function].in_order[index];
}

// Every parameter of the public functions with its rules, and the matching of arguments to them.
#include "call.h"

#define DTYPE(name) (1U << SAMPLER_##name)
#define FLOAT_DTYPES (DTYPE(FLOAT32) | DTYPE(FLOAT16) | DTYPE(BFLOAT16))
#define INTEGER_DTYPES (DTYPE(BOOL) - DTYPE(INT8))
#define REAL_DTYPES (FLOAT_DTYPES | DTYPE(FLOAT64) | INTEGER_DTYPES)

const DtypeSet REALS = {
    REAL_DTYPES, "hold real numbers (float32, float16, bfloat16, float64 or integers)", PLAIN};
static const DtypeSet BIASES = {
    REAL_DTYPES, "hold real numbers or be a dict (pass a boolean mask as allowed)", PLAIN};
static const DtypeSet INTEGERS = {INTEGER_DTYPES, "hold integers", PLAIN};
static const DtypeSet TOKEN_LISTS = {INTEGER_DTYPES, "hold integers", PADDED};
static const DtypeSet COUNTERS = {INTEGER_DTYPES, "hold integers", WORDS};
static const DtypeSet SEEDS = {INTEGER_DTYPES, "hold integers or JAX keys, or be one generator",
                               WORDS};
static const DtypeSet MASKS = {DTYPE(BOOL) | DTYPE(INT32) | DTYPE(UINT32),
                               "hold booleans or be a bitmask of int32 words (pass token ids as "
                               "allowed_ids, and an additive mask as bias)",
                               PLAIN};
static const DtypeSet ALLOWED_IDS = {INTEGER_DTYPES,
                                     "hold integers (pass a boolean mask as allowed)", PADDED};
// Coarser ones are not what the draft was drawn from, and would skew the tokens.
static const DtypeSet PROBABILITIES = {DTYPE(FLOAT32) | DTYPE(FLOAT64), "be float32 or float64",
                                       PLAIN};
static const DtypeSet TOKEN_RESULTS = {DTYPE(INT32) | DTYPE(INT64), "be int32 or int64", PLAIN};
static const DtypeSet DENSE_RESULTS = {FLOAT_DTYPES, "be float32, float16 or bfloat16", PLAIN};

#define IN(entry) (1U << (entry))

// Groups of functions.
enum {
    SOFTMAXES = IN(SOFTMAX) | IN(LOG_SOFTMAX),
    DRAWING = IN(SAMPLE) | IN(VERIFY_DRAFT),
    FILTERING = DRAWING | IN(MASKED_PROBS) | IN(MASK_LOGITS) | IN(LOGPROBS),
    ROW_BY_ROW = FILTERING & ~IN(VERIFY_DRAFT),
    ALL = FILTERING | SOFTMAXES,
};

// Groups of traits.
enum {
    LEADING = POSITIONAL | REQUIRED,
    PER_ROW = SHARED | BROADCASTS,
    SETTING = PER_ROW | BY_SLOT,
};

// Positional parameters come first, in their order.
static const Parameter PARAMETERS[] = {
    {"logits", ARG_LOGITS, ROW_BY_ROW, &REALS, LEADING},
    {"x", ARG_LOGITS, SOFTMAXES, &REALS, LEADING},
    {"target_logits", ARG_LOGITS, IN(VERIFY_DRAFT), &REALS, LEADING},
    {"tokens", ARG_TOKEN, IN(LOGPROBS), &INTEGERS, LEADING | PER_ROW},
    {"draft_tokens", ARG_DRAFT_TOKENS, IN(VERIFY_DRAFT), &TOKEN_LISTS, LEADING},
    {"draft_probs", ARG_DRAFT_PROBS, IN(VERIFY_DRAFT), &PROBABILITIES, POSITIONAL},

    {"temperature", ARG_TEMPERATURE, ALL, &REALS, SETTING},
    {"top_k", ARG_TOP_K, FILTERING, &INTEGERS, SETTING},
    {"top_p", ARG_TOP_P, FILTERING, &REALS, SETTING},
    {"min_p", ARG_MIN_P, FILTERING, &REALS, SETTING},
    {"order", OPTION_ORDER, FILTERING, NULL, 0},
    {"keep_ties", OPTION_KEEP_TIES, FILTERING, NULL, 0},

    {"seed", ARG_SEED, DRAWING, &SEEDS, SHARED | BY_SLOT},
    {"offset", ARG_OFFSET, DRAWING, &COUNTERS, PER_ROW},
    {"uniform", ARG_UNIFORM, IN(SAMPLE), &REALS, PER_ROW},
    {"invalid_token", ARG_INVALID_TOKEN, DRAWING, &INTEGERS, PER_ROW},
    {"num_samples", OPTION_NUM_SAMPLES, IN(SAMPLE), NULL, 0},

    {"out", OUT_TOKENS, IN(SAMPLE), &TOKEN_RESULTS, 0},
    {"out", OUT_DENSE, IN(MASKED_PROBS) | IN(MASK_LOGITS) | SOFTMAXES, &DENSE_RESULTS, 0},
    {"out_dist", OUT_DENSE, IN(SAMPLE), &DENSE_RESULTS, 0},
    {"emit_dist", OPTION_EMIT_DIST, IN(SAMPLE), NULL, 0},

    {"indices", ARG_INDICES, ROW_BY_ROW, &INTEGERS, 0},
    {"slots", ARG_SLOTS, FILTERING, &INTEGERS, 0},

    {"bias", ARG_BIAS, FILTERING, &BIASES, SETTING | EDIT},
    {"bias_ids", ARG_BIAS_IDS, FILTERING, &INTEGERS, SETTING | EDIT},
    {"history", ARG_HISTORY, FILTERING, &TOKEN_LISTS, SETTING | EDIT},
    {"history_length", ARG_HISTORY_LENGTH, FILTERING, &INTEGERS, SETTING | EDIT},
    {"prompt_length", ARG_PROMPT_LENGTH, FILTERING, &INTEGERS, SETTING | EDIT},
    {"repetition_penalty", ARG_REPETITION_PENALTY, FILTERING, &REALS, SETTING | EDIT},
    {"frequency_penalty", ARG_FREQUENCY_PENALTY, FILTERING, &REALS, SETTING | EDIT},
    {"presence_penalty", ARG_PRESENCE_PENALTY, FILTERING, &REALS, SETTING | EDIT},
    {"allowed", ARG_ALLOWED, FILTERING, &MASKS, PER_ROW | EDIT},
    {"allowed_ids", ARG_ALLOWED_IDS, FILTERING, &ALLOWED_IDS, PER_ROW | EDIT},

    {"from_logits", OPTION_FROM_LOGITS, IN(SAMPLE) | IN(MASKED_PROBS), NULL, 0},
    {"sink", ARG_SINK, SOFTMAXES, &REALS, PER_ROW},
    {"top_n", OPTION_TOP_N, IN(LOGPROBS), NULL, 0},
    {"device", OPTION_DEVICE, ALL, NULL, 0},
    {"stream", OPTION_STREAM, ALL, NULL, 0},
};

typedef struct {
    const char *name;
    int count;
    int positional;
    PyObject *keywords[ARGUMENT_COUNT]; // interned, so that most are found by their address
    const Parameter *parameters[ARGUMENT_COUNT];
} Signature;

static Signature signatures[ENTRY_COUNT] = {
    [SAMPLE] = {.name = "sample"},
    [MASKED_PROBS] = {.name = "masked_probs"},
    [MASK_LOGITS] = {.name = "mask_logits"},
    [SOFTMAX] = {.name = "softmax"},
    [LOG_SOFTMAX] = {.name = "log_softmax"},
    [LOGPROBS] = {.name = "logprobs"},
    [VERIFY_DRAFT] = {.name = "verify_draft"},
};

// The same keywords for Python: a list for each function's name.
static PyObject *keywords_by_function;

static bool list_keywords(const Signature *signature) {
    PyObject *list = PyList_New(signature->count);
    if (!list) return false;
    for (int i = 0; i < signature->count; i++)
        PyList_SetItem(list, i, Py_NewRef(signature->keywords[i]));
    const bool listed = PyDict_SetItemString(keywords_by_function, signature->name, list) == 0;
    Py_DECREF(list);
    return listed;
}

bool index_parameters(void) {
    if (!keywords_by_function) keywords_by_function = PyDict_New();
    if (!keywords_by_function) return false;
    for (int entry = 0; entry < ENTRY_COUNT; entry++) {
        Signature *signature = &signatures[entry];
        signature->count = signature->positional = 0;
        for (int i = 0; i < COUNT_OF(PARAMETERS); i++) {
            if (!(PARAMETERS[i].entries & IN(entry))) continue;
            PyObject *keyword = PyUnicode_InternFromString(PARAMETERS[i].name);
            if (!keyword) return false;
            signature->keywords[signature->count] = keyword;
            signature->parameters[signature->count++] = &PARAMETERS[i];
            if (PARAMETERS[i].traits & POSITIONAL) signature->positional++;
        }
        if (!list_keywords(signature)) return false;
    }
    return true;
}

bool find_entry(PyObject *name, Entry *entry) {
    for (int i = 0; PyUnicode_Check(name) && i < ENTRY_COUNT; i++) {
        *entry = (Entry)i;
        if (PyUnicode_CompareWithASCIIString(name, signatures[i].name) == 0) return true;
    }
    return value_error("no function is named %R", name);
}

const Parameter *find_parameter(Entry entry, int id) {
    const Parameter *const *parameter = signatures[entry].parameters;
    while ((*parameter)->id != id) parameter++;
    return *parameter;
}

static const Parameter *find_keyword(const Signature *signature, PyObject *keyword) {
    for (int i = 0; i < signature->count; i++)
        if (signature->keywords[i] == keyword) return signature->parameters[i];
    for (int i = 0; i < signature->count; i++)
        if (PyUnicode_Compare(signature->keywords[i], keyword) == 0)
            return signature->parameters[i];
    PyObject *message = PyObject_CallFunction(helpers.unexpected_keyword, "sOO", signature->name,
                                              keyword, keywords_by_function);
    if (message) PyErr_SetObject(PyExc_TypeError, message);
    Py_XDECREF(message);
    return NULL;
}

bool match_parameters(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    const Signature *signature = &signatures[call->entry];
    if (count > signature->positional)
        return type_error(
            "%s() takes at most %d positional argument%s, got %zd; pass the settings by name",
            signature->name, signature->positional, signature->positional == 1 ? "" : "s", count);
    const Py_ssize_t total = count + (keywords ? PyTuple_Size(keywords) : 0);
    Ids seen = 0;
    for (Py_ssize_t i = 0; i < total; i++) {
        const Parameter *parameter =
            i < count ? signature->parameters[i]
                      : find_keyword(signature, PyTuple_GetItem(keywords, i - count));
        if (!parameter) return false;
        if (seen & ID_BIT(parameter->id))
            return type_error("%s() got multiple values for argument '%s'", signature->name,
                              parameter->name);
        seen |= ID_BIT(parameter->id);
        if (args[i] != Py_None) call->given |= ID_BIT(parameter->id);
        call->arguments[parameter->id] = args[i];
        call->parameters[parameter->id] = parameter;
    }
    for (int i = 0; i < signature->positional; i++) {
        const Parameter *parameter = signature->parameters[i];
        if ((parameter->traits & REQUIRED) && !is_given(call, parameter->id))
            return type_error("%s() needs the argument '%s', which is missing or None",
                              signature->name, parameter->name);
    }
    return true;
}

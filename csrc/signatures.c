#include "signatures.h"

Signature *signatures;
int signature_count;

// The library takes these two through functions of their own.
static const sampler_parameter PLACEMENT[] = {
    {"device", SAMPLER_TEXT, .default_text = "None",
     "'cuda' or 'cuda:N' runs host arrays on a GPU."},
    {"stream", SAMPLER_COUNT, .rule = "be an integer", "None",
     "the CUDA stream to work on, in place of the caller's current one."},
};

static Role role_of(const char *name) {
    static const char *const names[] = {[ROLE_SEED] = "seed",     [ROLE_OFFSET] = "offset",
                                        [ROLE_BIAS] = "bias",     [ROLE_TOP_K] = "top_k",
                                        [ROLE_DEVICE] = "device", [ROLE_STREAM] = "stream"};
    for (int role = ROLE_SEED; role < COUNT_OF(names); role++)
        if (strcmp(name, names[role]) == 0) return (Role)role;
    return ROLE_PLAIN;
}

static bool add_keyword(Signature *signature, const sampler_parameter *parameter) {
    if (parameter->traits & SAMPLER_RETURNED) return true;
    PyObject *name = PyUnicode_InternFromString(parameter->name);
    signature->keywords[signature->count] =
        (Keyword){name, parameter, signature->count ? role_of(parameter->name) : ROLE_LOGITS};
    signature->count++;
    if (parameter->traits & SAMPLER_POSITIONAL) signature->positional++;
    return name != NULL;
}

static bool index_signature(Signature *signature, const char *function) {
    int count = 0;
    while (sampler_parameter_at(function, count)) count++;
    *signature = (Signature){function, .most_arrays = count + 1};
    if (strcmp(function, "logprobs") == 0) signature->result_type = helpers.Logprobs;
    if (strcmp(function, "step") == 0 || strcmp(function, "_step_and_append") == 0)
        signature->result_type = helpers.Step;
    if (strcmp(function, "verify_draft") == 0) signature->result_type = helpers.Verified;
    if (strcmp(function, "verify_tree") == 0) signature->result_type = helpers.VerifiedTree;
    signature->keywords = calloc((size_t)count + COUNT_OF(PLACEMENT), sizeof(Keyword));
    if (!signature->keywords) return PyErr_NoMemory() != NULL;
    for (int i = 0; i < count; i++)
        if (!add_keyword(signature, sampler_parameter_at(function, i))) return false;
    return add_keyword(signature, &PLACEMENT[0]) && add_keyword(signature, &PLACEMENT[1]);
}

bool index_signatures(void) {
    signature_count = 1;
    while (sampler_function_at(signature_count)) signature_count++;
    signatures = calloc((size_t)signature_count, sizeof *signatures);
    if (!signatures) return PyErr_NoMemory() != NULL;
    for (int i = 0; i < signature_count; i++)
        if (!index_signature(&signatures[i], sampler_function_at(i))) return false;
    return true;
}

const Keyword *keyword_named(const Signature *signature, const char *name) {
    for (int i = 0; i < signature->count; i++)
        if (strcmp(signature->keywords[i].parameter->name, name) == 0)
            return &signature->keywords[i];
    return NULL;
}

const Keyword *find_keyword(const Signature *signature, PyObject *name) {
    for (int i = 0; i < signature->count; i++)
        if (signature->keywords[i].name == name) return &signature->keywords[i];
    for (int i = 0; i < signature->count; i++)
        if (PyUnicode_Compare(signature->keywords[i].name, name) == 0)
            return &signature->keywords[i];
    PyObject *message = PyObject_CallFunction(helpers.unexpected_keyword, "sON",
                                              signature->function, name, describe_signatures());
    if (message) PyErr_SetObject(PyExc_TypeError, message);
    Py_XDECREF(message);
    return NULL;
}

static PyObject *describe_keywords(const Signature *signature) {
    PyObject *list = PyList_New(signature->count);
    for (int i = 0; list && i < signature->count; i++) {
        const sampler_parameter *parameter = signature->keywords[i].parameter;
        PyObject *entry = Py_BuildValue("siIs", parameter->name, (int)parameter->kind,
                                        parameter->traits, parameter->default_text);
        if (!entry || PyList_SetItem(list, i, entry) != 0) Py_CLEAR(list);
    }
    return list;
}

PyObject *describe_signatures(void) {
    PyObject *all = PyDict_New();
    for (int i = 0; all && i < signature_count; i++) {
        if (signatures[i].function[0] == '_') continue;
        PyObject *list = describe_keywords(&signatures[i]);
        if (!list || PyDict_SetItemString(all, signatures[i].function, list) != 0) Py_CLEAR(all);
        Py_XDECREF(list);
    }
    return all;
}

// The extension module: its functions, and what it sets up at import.
#include "call.h"

#include "docstrings.h"

#ifndef SAMPLER_MODULE
#define SAMPLER_MODULE _core
#endif

enum { MAX_THREADS = 1024 };

#define DEFINE_ENTRY(name, entry)                                                                  \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,    \
                          PyObject *keywords) {                                                    \
        return run_call(entry, args, count, keywords);                                             \
    }

DEFINE_ENTRY(sample, SAMPLE)
DEFINE_ENTRY(masked_probs, MASKED_PROBS)
DEFINE_ENTRY(mask_logits, MASK_LOGITS)
DEFINE_ENTRY(softmax, SOFTMAX)
DEFINE_ENTRY(log_softmax, LOG_SOFTMAX)
DEFINE_ENTRY(logprobs, LOGPROBS)
DEFINE_ENTRY(verify_draft, VERIFY_DRAFT)

static PyObject *check_arguments(PyObject *Py_UNUSED(module), PyObject *const *args,
                                 Py_ssize_t count, PyObject *keywords) {
    Entry entry = SAMPLE;
    if (!find_entry(count ? args[0] : Py_None, &entry)) return NULL;
    return check_call(entry, args + 1, count - 1, keywords);
}

// Takes over `item`, and drops the list if anything failed.
static PyObject *append(PyObject *list, PyObject *item) {
    if (!item || PyList_Append(list, item) != 0) Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *list_usable_isas(void) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && sampler_cpu_usable_isa(i); i++)
        list = append(list, PyUnicode_FromString(sampler_cpu_usable_isa(i)));
    return list;
}

static PyObject *list_architectures(void) {
    PyObject *text = PyUnicode_FromString(sampler_gpu_architectures());
    PyObject *list = text ? PyUnicode_Split(text, NULL, -1) : NULL;
    Py_XDECREF(text);
    return list;
}

static PyObject *describe_gpu(int device) {
    sampler_gpu_info gpu;
    if (!gpu_succeeded(sampler_gpu_describe(device, &gpu))) return NULL;
    return Py_BuildValue("{sss(ii)sL}", "name", gpu.name, "compute_capability", gpu.major,
                         gpu.minor, "memory_bytes", (long long)gpu.memory_bytes);
}

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    int count = 0;
    const char *gpu_error = sampler_gpu_count(&count) == SAMPLER_OK ? NULL : sampler_gpu_error();
    PyObject *gpus = PyList_New(0);
    for (int device = 0; gpus && device < count; device++)
        gpus = append(gpus, describe_gpu(device));
    if (!gpus) return NULL;
    return Py_BuildValue("{sssNsNsNsz}", "cpu_isa", sampler_cpu_isa(), "cpu_isas",
                         list_usable_isas(), "gpu_architectures", list_architectures(), "gpus",
                         gpus, "gpu_error", gpu_error);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    static char *names[] = {"n", NULL};
    PyObject *argument = NULL;
    int64_t count = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:set_num_threads", names, &argument) ||
        !read_count("n", argument, 1, MAX_THREADS, &count))
        return NULL;
    sampler_cpu_set_threads((int)count);
    return Py_NewRef(Py_None);
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(sampler_cpu_threads());
}

static PyObject *set_launch_override(PyObject *Py_UNUSED(module), PyObject *args,
                                     PyObject *keywords) {
    static char *names[] = {"cluster_blocks", "rows_per_launch", "no_short_rows", "edits_in_global",
                            NULL};
    int blocks = 0;
    int rows = 0;
    int no_short_rows = false;
    int edits_in_global = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|iipp:_set_launch_override", names, &blocks,
                                     &rows, &no_short_rows, &edits_in_global))
        return NULL;
    if (blocks < 0 || blocks > 16 || (blocks & (blocks - 1)) || rows < 0)
        return PyErr_Format(PyExc_ValueError,
                            "cluster_blocks must be 0, 1, 2, 4, 8 or 16 and rows_per_launch at "
                            "least 0, got %d and %d",
                            blocks, rows);
    gpu_override_launch((LaunchOverride){.cluster_blocks = blocks,
                                                 .rows_per_launch = rows,
                                                 .no_short_rows = no_short_rows,
                                                 .edits_in_global = edits_in_global});
    return Py_NewRef(Py_None);
}

static bool choose_isa(void) {
    const char *name = getenv("SAMPLER_CPU_ISA"); // NOLINT(concurrency-mt-unsafe): under the GIL
    if (sampler_cpu_choose_isa(name && *name ? name : NULL)) return true;
    PyObject *usable = list_usable_isas();
    if (usable)
        PyErr_Format(PyExc_ValueError, "SAMPLER_CPU_ISA must be one of %R here, got '%s'", usable,
                     name);
    Py_XDECREF(usable);
    return false;
}

static int set_up(PyObject *module) {
    static bool ready; // the state is the process's, and a second import shares it
    ready = ready || (import_helpers() && index_parameters() && choose_isa() && watch_for_forks());
    return ready && add_dlpack_array_type(module) ? 0 : -1;
}

#define WITH_KEYWORDS(function, flag)                                                              \
    (PyCFunction)(void (*)(void))(function), (flag) | METH_KEYWORDS

static PyMethodDef functions[] = {
    {"sample", WITH_KEYWORDS(sample, METH_FASTCALL), SAMPLE_DOC},
    {"masked_probs", WITH_KEYWORDS(masked_probs, METH_FASTCALL), MASKED_PROBS_DOC},
    {"mask_logits", WITH_KEYWORDS(mask_logits, METH_FASTCALL), MASK_LOGITS_DOC},
    {"softmax", WITH_KEYWORDS(softmax, METH_FASTCALL), SOFTMAX_DOC},
    {"log_softmax", WITH_KEYWORDS(log_softmax, METH_FASTCALL), LOG_SOFTMAX_DOC},
    {"logprobs", WITH_KEYWORDS(logprobs, METH_FASTCALL), LOGPROBS_DOC},
    {"verify_draft", WITH_KEYWORDS(verify_draft, METH_FASTCALL), VERIFY_DRAFT_DOC},
    {"info", info, METH_NOARGS, INFO_DOC},
    {"set_num_threads", WITH_KEYWORDS(set_num_threads, METH_VARARGS), SET_NUM_THREADS_DOC},
    {"get_num_threads", get_num_threads, METH_NOARGS, GET_NUM_THREADS_DOC},
    {"_check_arguments", WITH_KEYWORDS(check_arguments, METH_FASTCALL), CHECK_ARGUMENTS_DOC},
    {"_set_launch_override", WITH_KEYWORDS(set_launch_override, METH_VARARGS),
     SET_LAUNCH_OVERRIDE_DOC},
    {NULL, NULL, 0, NULL},
};

#define TEXT_OF(name) #name
#define MODULE_NAME(name) "sampler." TEXT_OF(name)
#define JOINED(prefix, name) prefix##name
#define INIT_FUNCTION(name) JOINED(PyInit_, name)

PyMODINIT_FUNC INIT_FUNCTION(SAMPLER_MODULE)(void) {
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, set_up}, {0, NULL}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = MODULE_NAME(SAMPLER_MODULE),
                                     .m_doc = "The compiled core of `sampler`.",
                                     .m_methods = functions, .m_slots = slots};
    return PyModuleDef_Init(&definition);
}

// The extension module: its functions, and what it sets up at import.
#include "arguments.h"
#include "dlpack_output.h"
#include "docstrings.h"
#include "run.h"
#include "xla.h"

#ifndef SAMPLER_MODULE
#define SAMPLER_MODULE _core
#endif

// For a call that has failed: where a library's hook asked for it, Python makes the call instead.
static PyObject *hand_over(PyObject *module, const char *function, PyObject *const *args,
                           Py_ssize_t count, PyObject *names) {
    if (!PyErr_ExceptionMatches(helpers.Handover)) return NULL;
    PyObject *handover = take_exception();
    const Py_ssize_t total = count + (names ? PyTuple_Size(names) : 0);
    PyObject *values = PyTuple_New(total);
    for (Py_ssize_t i = 0; values && i < total; i++) PyTuple_SetItem(values, i, Py_NewRef(args[i]));
    return PyObject_CallFunction(helpers.hand_over, "NNNN", handover,
                                 PyObject_GetAttrString(module, function), values,
                                 names ? Py_NewRef(names) : PyTuple_New(0));
}

// Python's own pickling of functions needs them to belong to the module, so each has its own entry.
#define DEFINE_ENTRY(index)                                                                        \
    static PyObject *entry_##index(PyObject *module, PyObject *const *args, Py_ssize_t count,      \
                                   PyObject *names) {                                              \
        PyObject *result = run_call(&signatures[index], args, count, names, false);                \
        return result ? result                                                                     \
                      : hand_over(module, signatures[index].function, args, count, names);         \
    }

DEFINE_ENTRY(0)
DEFINE_ENTRY(1)
DEFINE_ENTRY(2)
DEFINE_ENTRY(3)
DEFINE_ENTRY(4)
DEFINE_ENTRY(5)
DEFINE_ENTRY(6)
DEFINE_ENTRY(7)
DEFINE_ENTRY(8)
DEFINE_ENTRY(9)
DEFINE_ENTRY(10)
DEFINE_ENTRY(11)
DEFINE_ENTRY(12)
DEFINE_ENTRY(13)

static PyObject *check_arguments(PyObject *module, PyObject *const *args, Py_ssize_t count,
                                 PyObject *names) {
    for (int i = 0; count > 0 && PyUnicode_Check(args[0]) && i < signature_count; i++) {
        if (PyUnicode_CompareWithASCIIString(args[0], signatures[i].function) != 0) continue;
        PyObject *results = run_call(&signatures[i], args + 1, count - 1, names, true);
        return results ? results : hand_over(module, "_check_arguments", args, count, names);
    }
    return PyErr_Format(PyExc_ValueError, "the first argument must be a function's name");
}

static PyObject *parameters(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return describe_signatures();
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
    if (!succeeded(sampler_gpu_describe(device, &gpu))) return NULL;
    return Py_BuildValue("{sss(ii)sL}", "name", gpu.name, "compute_capability", gpu.major,
                         gpu.minor, "memory_bytes", (long long)gpu.memory_bytes);
}

static PyObject *info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    int count = 0;
    const char *gpu_error = sampler_gpu_count(&count) == SAMPLER_OK ? NULL : sampler_error();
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
        !read_count("n", argument, INT_MAX, &count) || !succeeded(sampler_set_threads((int)count)))
        return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(sampler_threads());
}

static PyObject *set_launch_override(PyObject *Py_UNUSED(module), PyObject *args,
                                     PyObject *keywords) {
    static char *names[] = {"cluster_blocks", "rows_per_launch", "general_only", "edits_in_global",
                            NULL};
    int blocks = 0;
    int rows = 0;
    int general_only = false;
    int edits_in_global = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|iipp:_set_launch_override", names, &blocks,
                                     &rows, &general_only, &edits_in_global))
        return NULL;
    if (!succeeded(sampler_gpu_override_launch(blocks, rows, general_only, edits_in_global)))
        return NULL;
    return Py_NewRef(Py_None);
}

static PyObject *set_cpu_isa(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    return text && succeeded(sampler_set_cpu_isa(text)) ? Py_NewRef(Py_None) : NULL;
}

#define WITH_KEYWORDS(function, flag)                                                              \
    (PyCFunction)(void (*)(void))(function), (flag) | METH_KEYWORDS
#define ENTRY(index) {NULL, WITH_KEYWORDS(entry_##index, METH_FASTCALL), NULL}

// Names and docstrings come from the library.
static PyMethodDef entries[] = {ENTRY(0),  ENTRY(1),  ENTRY(2),  ENTRY(3),  ENTRY(4),
                                ENTRY(5),  ENTRY(6),  ENTRY(7),  ENTRY(8),  ENTRY(9),
                                ENTRY(10), ENTRY(11), ENTRY(12), ENTRY(13), {NULL, NULL, 0, NULL}};

static PyMethodDef functions[] = {
    {"info", info, METH_NOARGS,
     "info()\n--\n\nDescribe this build and the hardware that it finds.\n"
     "\n"
     "Starts CUDA, if there is a driver. Returns a dict:\n"
     "    cpu_isa, cpu_isas: the instruction set in use, and all usable ones, best first.\n"
     "    gpu_architectures: what the kernels were built for; empty without CUDA.\n"
     "    gpus: the name, compute_capability and memory_bytes of each.\n"
     "    gpu_error: why there is none, or None."},
    {"set_num_threads", WITH_KEYWORDS(set_num_threads, METH_VARARGS),
     "set_num_threads(n)\n--\n\nSet how many threads may share a batch on the CPU."},
    {"get_num_threads", get_num_threads, METH_NOARGS,
     "get_num_threads()\n--\n\nReturn how many threads may share a batch on the CPU."},
    {"_check_arguments", WITH_KEYWORDS(check_arguments, METH_FASTCALL),
     "_check_arguments(function, /, *args, **kwargs)\n--\n\n"
     "Raise what the named function would raise before its work.\n\n"
     "Otherwise return the (name, shape, dtype) of each of its results."},
    {"_parameters", parameters, METH_NOARGS,
     "_parameters()\n--\n\nEach function's arguments, as the table of operands has them."},
    {"_xla_handlers", xla_handlers, METH_NOARGS,
     "_xla_handlers()\n--\n\nThe capsules to register with XLA, by platform."},
    {"_set_cpu_isa", set_cpu_isa, METH_O,
     "_set_cpu_isa(name, /)\n--\n\nUse this instruction set from now on, for tests and tuning."},
    {"_set_launch_override", WITH_KEYWORDS(set_launch_override, METH_VARARGS),
     "_set_launch_override(cluster_blocks=0, rows_per_launch=0, general_only=False, "
     "edits_in_global=False)\n--\n\nReplace the GPU launch table's choices, for tests and tuning."},
    {NULL, NULL, 0, NULL},
};

static bool name_entries(void) {
    if (signature_count != COUNT_OF(entries) - 1) {
        PyErr_SetString(PyExc_ImportError,
                        "sampler._core and libsampler are of different releases");
        return false;
    }
    for (int i = 0; i < signature_count; i++) {
        entries[i].ml_name = signatures[i].function;
        if (!(entries[i].ml_doc = make_docstring(&signatures[i]))) return false;
    }
    return true;
}

static int set_up(PyObject *module) {
    static bool ready; // the state is the process's, and a second import shares it
    set_up_dtypes();
    ready =
        ready || (import_helpers() && (sampler_cpu_isa() || raise_failure(SAMPLER_WRONG_VALUE)) &&
                  index_signatures() && name_entries());
    return ready && add_dlpack_array_type(module) ? PyModule_AddFunctions(module, entries) : -1;
}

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

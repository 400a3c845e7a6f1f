#include "run.h"

#include "arguments.h"
#include "dlpack_input.h"
#include "results.h"
#include "streams.h"

// A Call would overflow a small thread's stack. The last one is kept for the next; the GIL guards
// it.
static Call *spare_call;

static void free_call(Call *call) {
    if (call) sampler_free_call(call->core);
    free(call);
}

static Call *new_call(void) {
    int most_arrays = 0;
    for (int i = 0; i < signature_count; i++)
        if (signatures[i].most_arrays > most_arrays) most_arrays = signatures[i].most_arrays;
    Call *call = malloc(sizeof(Call) + (size_t)most_arrays * sizeof(Binding));
    if (call) call->core = sampler_new_call(signatures->function);
    if (call && call->core) return call;
    free_call(call);
    return (Call *)PyErr_NoMemory();
}

static Call *start_call(const Signature *signature) {
    Call *call = spare_call ? spare_call : new_call();
    if (!call) return NULL;
    spare_call = NULL;
    *call = (Call){signature, .core = call->core};
    sampler_reset_call(call->core, signature->function);
    return call;
}

// A call that did no work leaves the caller's capsules unused.
static void end_call(Call *call, bool has_worked) {
    for (Binding *binding = call->bindings; binding < call->bindings + call->count; binding++) {
        if (!has_worked && binding->argument && PyCapsule_CheckExact(binding->argument))
            restore_capsule(&binding->array.loan);
        release_loan(&binding->array.loan);
        Py_XDECREF(binding->made);
    }
    if (spare_call)
        free_call(call);
    else
        spare_call = call;
}

// The library knows a dict's keys as bias_ids, which the caller never wrote.
static bool accepted(const Call *call, sampler_status status) {
    static const char ids[] = "bias_ids";
    if (status == SAMPLER_WRONG_VALUE && call->bias_has_keys &&
        strncmp(sampler_error(), ids, sizeof ids - 1) == 0)
        return value_error("bias's keys%s", sampler_error() + sizeof ids - 1);
    return succeeded(status);
}

// `context` holds the thread's state while the GIL is released, and otherwise NULL.
static bool has_signal(void *context) {
    PyThreadState **thread = context;
    if (*thread) PyEval_RestoreThread(*thread);
    const bool has_raised = PyErr_CheckSignals() != 0;
    if (*thread) *thread = PyEval_SaveThread();
    return has_raised;
}

// Quick work is over before another thread could take the GIL, and taking it back can cost
// milliseconds.
static sampler_status run_core(const Call *call, bool is_slow) {
    PyThreadState *thread = is_slow ? PyEval_SaveThread() : NULL;
    sampler_set_interrupt(call->core, has_signal, (void *)&thread);
    const sampler_status status = sampler_run(call->core);
    if (thread) PyEval_RestoreThread(thread);
    return status;
}

static PyObject *perform(Call *call, bool only_check, bool *has_worked) {
    Results results;
    if (!accepted(call, sampler_prepare(call->core))) return NULL;
    const bool is_captured = sampler_is_captured(call->core);
    const bool is_slow = sampler_is_slow(call->core);
    if (!check_stream_joins_capture(call, is_captured) || !bind_results(call, &results))
        return NULL;
    // A refused call takes nothing from a generator.
    if ((only_check || call->generator) && !accepted(call, sampler_check(call->core))) return NULL;
    if (only_check) return describe_results(&results);
    if ((call->generator && !take_generators_seed(call)) || !enter_stream(call, is_captured))
        return NULL;

    const sampler_status status = run_core(call, is_slow);
    *has_worked = status != SAMPLER_WRONG_TYPE && status != SAMPLER_WRONG_VALUE;
    // A bad row's error comes after every write.
    const bool is_written = status == SAMPLER_BAD_ROW || accepted(call, status);
    PyObject *bad_row = status == SAMPLER_BAD_ROW ? PyUnicode_FromString(sampler_error()) : NULL;
    // Even a call that failed may have queued some of its work.
    const bool is_done = (!*has_worked || leave_stream(call, is_captured)) && is_written &&
                         !PyErr_Occurred() && finish_writes(&results);
    if (is_done && bad_row) PyErr_SetObject(PyExc_ValueError, bad_row);
    Py_XDECREF(bad_row);
    return is_done && !bad_row ? gather_results(call, &results) : NULL;
}

PyObject *run_call(const Signature *signature, PyObject *const *args, Py_ssize_t count,
                   PyObject *names, bool only_check) {
    Call *call = start_call(signature);
    if (!call) return NULL;
    bool has_worked = false;
    PyObject *result =
        read_arguments(call, args, count, names) ? perform(call, only_check, &has_worked) : NULL;
    end_call(call, has_worked);
    return result;
}

// The life of a call. Nothing is written until every check has passed.
#include "call.h"

// A Call would overflow a small thread's stack. The last one is kept for the next; the GIL guards
// it.
static Call *spare_call;

static Call *start_call(Entry entry) {
    static const Function functions[ENTRY_COUNT] = {
        [SAMPLE] = FUNCTION_SAMPLE,
        [MASKED_PROBS] = FUNCTION_SAMPLE,
        [MASK_LOGITS] = FUNCTION_MASK_LOGITS,
        [SOFTMAX] = FUNCTION_SOFTMAX,
        [LOG_SOFTMAX] = FUNCTION_LOG_SOFTMAX,
        [LOGPROBS] = FUNCTION_LOGPROBS,
        [VERIFY_DRAFT] = FUNCTION_VERIFY_DRAFT,
    };
    Call *call = spare_call ? spare_call : malloc(sizeof *call);
    if (!call) return (Call *)PyErr_NoMemory();
    spare_call = NULL;
    memset(call, 0, offsetof(Call, arguments));
    call->entry = entry;
    sampler_job_init(&call->job, functions[entry]);
    return call;
}

static bool undo_byte_swaps(Call *call) {
    for (Ids left = call->has_array; left;) {
        Array *array = &call->arrays[pop_id(&left)];
        if (array->byte_swapped && !make_native(array)) return false;
    }
    return true;
}

static bool prepare(Call *call) {
    if (!read_options(call) || !read_logits(call) || !choose_device(call) || !read_operands(call) ||
        !check_overlaps(call) || !undo_byte_swaps(call) || !check_edits(call) ||
        !prepare_for_gpu(call) || !check_unread_penalties(call) || !allocate_results(call))
        return false;
    plan_jobs(call);
    return check_ranges(call);
}

static PyObject *perform(Call *call) {
    BadRow first_bad = {.cause = CAUSE_NONE};
    if (!enter_stream(call)) return NULL;
    const bool ran = run_jobs(call, &first_bad);
    // Even a call that failed may have queued some of its work.
    if (!leave_stream(call) || !ran || !finish_writes(call) || !report_bad_row(call, first_bad))
        return NULL;
    return gather_results(call);
}

// A call that did no work leaves the caller's capsules unused.
static void end_call(Call *call, bool idle) {
    for (Ids left = call->has_array; left;) {
        const int id = pop_id(&left);
        Loan *loan = &call->arrays[id].loan;
        if (idle && is_given(call, id) && PyCapsule_CheckExact(call->arguments[id]))
            restore_capsule(loan);
        release_loan(loan);
    }
    for (int i = 0; i < COUNT_OF(call->results); i++) Py_XDECREF(call->results[i]);
    if (spare_call)
        free(call);
    else
        spare_call = call;
}

PyObject *run_call(Entry entry, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    Call *call = start_call(entry);
    if (!call) return NULL;
    const bool accepted =
        match_parameters(call, args, count, keywords) && prepare(call) && take_fresh_seed(call);
    PyObject *result = accepted ? perform(call) : NULL;
    end_call(call, !accepted);
    return result;
}

PyObject *check_call(Entry entry, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    Call *call = start_call(entry);
    if (!call) return NULL;
    const bool accepted = match_parameters(call, args, count, keywords) && prepare(call);
    end_call(call, true);
    return accepted ? Py_NewRef(Py_None) : NULL;
}

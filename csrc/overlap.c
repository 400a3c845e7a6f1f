// Refuses an `out` that shares memory with itself or another argument. Quick tests clear the usual
// layouts, and NumPy's exact solver decides the rest.
#include "call.h"

// Whether each axis steps over all that the axes after it cover, as in a slice of a C array.
static bool is_nested(const Array *array) {
    uint64_t covered = dtypes[array->dtype].bytes;
    for (int axis = array->shape.rank - 1; axis >= 0; axis--) {
        if (array->shape.length[axis] == 1) continue;
        const int64_t stride = array->stride[axis];
        const uint64_t step = stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
        if (step < covered) return false;
        covered += step * (array->shape.length[axis] - 1);
    }
    return true;
}

static bool is_same_view(const Array *one, const Array *other) {
    if (one->data != other->data || one->dtype != other->dtype) return false;
    for (int axis = 0; axis < one->shape.rank; axis++)
        if (one->shape.length[axis] > 1 && one->stride[axis] != other->stride[axis]) return false;
    return true;
}

// With `other` NULL, looks within `out`.
static bool check_exactly(const Array *out, const Array *other) {
    PyObject *view = address_view(out);
    PyObject *other_view = view && other ? address_view(other) : NULL;
    PyObject *verdict = NULL;
    if (!PyErr_Occurred())
        verdict = PyObject_CallFunctionObjArgs(other ? helpers.overlap : helpers.overlaps_itself,
                                               view, other_view, NULL);
    const bool apart = verdict == Py_False;
    if (verdict && !apart)
        PyErr_Format(PyExc_ValueError,
                     "%s overlaps %s; it must have memory of its own, or for a dense result "
                     "without indices be the input itself",
                     out->name, other ? other->name : "itself");
    Py_XDECREF(verdict);
    Py_XDECREF(other_view);
    Py_XDECREF(view);
    return apart;
}

static bool check_out(const Call *call, int out_id) {
    const Array *out = &call->arrays[out_id];
    if (is_empty(&out->shape)) return true;
    if (!is_nested(out) && !check_exactly(out, NULL)) return false;
    const Span span = span_of(out);
    for (Ids left = call->has_array & (ID_BIT(out_id) - 1); left;) {
        const int id = pop_id(&left);
        const Array *other = &call->arrays[id];
        if (is_empty(&other->shape)) continue;
        const Span other_span = span_of(other);
        if (span.end <= other_span.first || other_span.end <= span.first) continue;
        const bool in_place = out_id == OUT_DENSE && id == ARG_LOGITS &&
                              !is_given(call, ARG_INDICES) && is_same_view(out, other);
        if (!in_place && !check_exactly(out, other)) return false;
    }
    return true;
}

bool check_overlaps(const Call *call) {
    for (Ids left = call->has_array & RESULT_IDS; left;)
        if (!check_out(call, pop_id(&left))) return false;
    return true;
}

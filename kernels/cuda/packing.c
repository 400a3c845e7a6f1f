#include "packing.h"

#include "../common/task.h"

enum { VECTOR_AXIS = PACKING_AXES - 1 };

static int64_t entries_along(const Job *job, OperandId id, int axis) {
    const Operand *operand = job_array(job, id);
    if (axis == VECTOR_AXIS) return operand->length;
    if (axis == 0 && operand->by_slot) return job->slot_count;
    if (axis == 0 && id == ARG_LOGITS && job_has(job, ARG_INDICES)) return job->logit_rows;
    if (axis == 1 && id == ARG_DRAFT_PROBS) return job->shape[1] - 1;
    return job->shape[axis];
}

Packing plan_packing(Job *job, OperandId id) {
    Operand *operand = job_array(job, id);
    size_t element = (size_t)element_bytes(operand->dtype);
    Packing packing = {
        .host = operand->data, .element_bytes = element, .bytes = element, .is_dense = true};
    for (int axis = VECTOR_AXIS; axis >= 0; axis--) {
        packing.extent[axis] = 1;
        if (axis != VECTOR_AXIS && axis >= job->axes) continue;
        int64_t *stride = axis == VECTOR_AXIS ? &operand->step : &operand->stride[axis];
        int64_t extent = entries_along(job, id, axis);
        bool broadcast = *stride == 0 && extent > 1;
        if (broadcast) extent = 1;
        packing.extent[axis] = extent;
        packing.host_stride[axis] = *stride;
        packing.packed_stride[axis] = (int64_t)packing.bytes;
        if (extent > 1 && *stride != packing.packed_stride[axis]) packing.is_dense = false;
        if (*stride != 0) *stride = packing.packed_stride[axis];
        packing.bytes *= (size_t)extent;
    }
    return packing;
}

// Each constant size compiles to one move.
static void copy_element(char *to, const char *from, size_t bytes) {
    switch (bytes) {
    case 8: memcpy(to, from, 8); break;
    case 4: memcpy(to, from, 4); break;
    case 2: memcpy(to, from, 2); break;
    default: *to = *from;
    }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as PACKING_AXES
static void copy_axis(const Packing *packing, int axis, char *to, const int64_t *to_stride,
                      const char *from, const int64_t *from_stride) {
    int64_t extent = packing->extent[axis];
    if (axis < VECTOR_AXIS) {
        for (int64_t i = 0; i < extent; i++)
            copy_axis(packing, axis + 1, to + i * to_stride[axis], to_stride,
                      from + i * from_stride[axis], from_stride);
    } else if (to_stride[axis] == from_stride[axis]) {
        memcpy(to, from, (size_t)extent * packing->element_bytes);
    } else {
        for (int64_t i = 0; i < extent; i++)
            copy_element(to + i * to_stride[axis], from + i * from_stride[axis],
                         packing->element_bytes);
    }
}

static void copy(const Packing *packing, char *to, const int64_t *to_stride, const char *from,
                 const int64_t *from_stride) {
    if (packing->bytes == 0) return;
    if (packing->is_dense)
        memcpy(to, from, packing->bytes);
    else
        copy_axis(packing, 0, to, to_stride, from, from_stride);
}

void pack(const Packing *packing, char *packed) {
    copy(packing, packed, packing->packed_stride, packing->host, packing->host_stride);
}

void unpack(const Packing *packing, const char *packed) {
    copy(packing, packing->host, packing->host_stride, packed, packing->packed_stride);
}

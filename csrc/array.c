#include "array.h"

DtypeInfo dtypes[DTYPE_COUNT] = {
    [SAMPLER_FLOAT32] = {.dlpack_code = kDLFloat, NPY_FLOAT32},
    [SAMPLER_FLOAT16] = {.dlpack_code = kDLFloat, NPY_FLOAT16},
    [SAMPLER_BFLOAT16] = {.dlpack_code = kDLBfloat, NPY_NOTYPE},
    [SAMPLER_FLOAT64] = {.dlpack_code = kDLFloat, NPY_FLOAT64},
    [SAMPLER_INT8] = {.dlpack_code = kDLInt, NPY_INT8},
    [SAMPLER_INT16] = {.dlpack_code = kDLInt, NPY_INT16},
    [SAMPLER_INT32] = {.dlpack_code = kDLInt, NPY_INT32},
    [SAMPLER_INT64] = {.dlpack_code = kDLInt, NPY_INT64},
    [SAMPLER_UINT8] = {.dlpack_code = kDLUInt, NPY_UINT8},
    [SAMPLER_UINT16] = {.dlpack_code = kDLUInt, NPY_UINT16},
    [SAMPLER_UINT32] = {.dlpack_code = kDLUInt, NPY_UINT32},
    [SAMPLER_UINT64] = {.dlpack_code = kDLUInt, NPY_UINT64},
    [SAMPLER_BOOL] = {.dlpack_code = kDLBool, NPY_BOOL},
};

void set_up_dtypes(void) {
    for (int i = 0; i < DTYPE_COUNT; i++) dtypes[i].bytes = sampler_dtype_size((sampler_dtype)i);
}

DLDataType dlpack_dtype(sampler_dtype dtype) {
    return (DLDataType){(uint8_t)dtypes[dtype].dlpack_code, (uint8_t)(dtypes[dtype].bytes * 8), 1};
}

bool find_dtype(DLDataType type, const sampler_parameter *accepted, sampler_dtype *dtype) {
    for (int i = 0; i < DTYPE_COUNT; i++) {
        if (dtypes[i].dlpack_code != type.code || dtypes[i].bytes * 8 != type.bits) continue;
        *dtype = (sampler_dtype)i;
        return type.lanes == 1 && (accepted->dtypes >> i & 1);
    }
    return false;
}

bool is_empty(const Shape *shape) {
    for (int axis = 0; axis < shape->ndim; axis++)
        if (shape->length[axis] == 0) return true;
    return false;
}

bool take_as_no_ids(Array *array, const sampler_parameter *accepted) {
    array->dtype = SAMPLER_INT64;
    array->byte_swapped = false;
    return (accepted->traits & SAMPLER_PADDED) && is_empty(&array->shape);
}

PyObject *shape_tuple(const Shape *shape) {
    return PyArray_IntTupleFromIntp(shape->ndim, (const npy_intp *)shape->length);
}

void c_order_strides(const Shape *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = shape->ndim - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        if (shape->length[axis] > 0) stride *= shape->length[axis];
    }
}

// In parts, as one large memset would be a string instruction that is slow to start.
void clear_array(Array *array, const char *name) {
    array->name = name;
    array->data = NULL;
    array->device = (DLDevice){kDLCPU, 0};
    array->library = (Library){0};
    memset(&array->loan, 0, offsetof(Array, shape.length) - offsetof(Array, loan));
}

sampler_array describe_array(const Array *array) {
    sampler_memory memory = array->is_copy ? SAMPLER_PAGEABLE : SAMPLER_HOST;
    if (array_on_gpu(array))
        memory = array->device.device_type == kDLCUDA ? SAMPLER_DEVICE : SAMPLER_MANAGED;
    return (sampler_array){array->data,   array->dtype, array->shape.ndim,      array->shape.length,
                           array->stride, memory,       array->device.device_id};
}

// One handler a platform serves every function. A call's attributes, which sampler/_jax/ffi.py
// writes, say what to do:
//
//     _function      text                       the function's name; it sorts first
//     a parameter    text, float64 or int64     its value
//     a parameter    int32 [place, XLA dtype]   a buffer, counting the arguments and then the
//     results
//
// JAX mostly runs without 64-bit types. So a uint32 buffer whose last axis has length 2 may stand
// for an array of a 64-bit dtype, which the attribute then gives in place of 0.
#include "xla.h"

#include "xla_ffi.h"

typedef struct {
    char text[sizeof((sampler_parameter *)0)->name + 1]; // so a name that is cut short is no name
} Word;

static Word word_of(const XLA_FFI_ByteSpan *span) {
    Word word = {""};
    memcpy(word.text, span->ptr, span->len < sizeof word.text ? span->len : sizeof word.text - 1);
    return word;
}

static XLA_FFI_Error *make_error(const XLA_FFI_CallFrame *frame, int code, const char *message) {
    XLA_FFI_Error_Create_Args args = {sizeof args, .message = message, .errc = code};
    return frame->api->XLA_FFI_Error_Create(&args);
}

// ---- Attributes --------------------------------------------------------------------------------

static bool find_our_dtype(int theirs, sampler_dtype *ours) {
    static const int xla_dtypes[] = {
        [SAMPLER_FLOAT32] = XLA_FFI_DataType_F32,   [SAMPLER_FLOAT16] = XLA_FFI_DataType_F16,
        [SAMPLER_BFLOAT16] = XLA_FFI_DataType_BF16, [SAMPLER_FLOAT64] = XLA_FFI_DataType_F64,
        [SAMPLER_INT8] = XLA_FFI_DataType_S8,       [SAMPLER_INT16] = XLA_FFI_DataType_S16,
        [SAMPLER_INT32] = XLA_FFI_DataType_S32,     [SAMPLER_INT64] = XLA_FFI_DataType_S64,
        [SAMPLER_UINT8] = XLA_FFI_DataType_U8,      [SAMPLER_UINT16] = XLA_FFI_DataType_U16,
        [SAMPLER_UINT32] = XLA_FFI_DataType_U32,    [SAMPLER_UINT64] = XLA_FFI_DataType_U64,
        [SAMPLER_BOOL] = XLA_FFI_DataType_PRED};
    for (*ours = 0; (int)*ours < COUNT_OF(xla_dtypes); ++*ours)
        if (xla_dtypes[*ours] == theirs) return true;
    return false;
}

// These return false for an attribute that breaks the rules above. The call itself remembers what
// the library refuses.
static bool set_buffer(sampler_call *call, const char *name, const XLA_FFI_CallFrame *frame,
                       const XLA_FFI_Array *attribute, int device) {
    if (attribute->dtype != XLA_FFI_DataType_S32 || attribute->size != 2) return false;
    const int32_t place = ((const int32_t *)attribute->data)[0];
    const int32_t wide_dtype = ((const int32_t *)attribute->data)[1];
    if (place < 0 || place >= frame->args.size + frame->rets.size) return false;
    const XLA_FFI_Buffer *buffer = place < frame->args.size
                                       ? frame->args.args[place]
                                       : frame->rets.rets[place - frame->args.size];
    sampler_array array = {buffer->data, .ndim = (int)buffer->rank, .shape = buffer->dims,
                           .memory = device == SAMPLER_CPU ? SAMPLER_PAGEABLE : SAMPLER_DEVICE,
                           .device = device};
    if (wide_dtype) {
        if (buffer->dtype != XLA_FFI_DataType_U32 || array.ndim == 0) return false;
        if (buffer->dims[--array.ndim] != 2) return false;
    }
    if (!find_our_dtype(wide_dtype ? wide_dtype : buffer->dtype, &array.dtype)) return false;
    sampler_set_array(call, name, &array);
    return true;
}

static bool set_scalar(sampler_call *call, const char *name, const XLA_FFI_Scalar *scalar) {
    switch (scalar->dtype) {
    case XLA_FFI_DataType_F64: sampler_set_real(call, name, *(double *)scalar->value); break;
    case XLA_FFI_DataType_S64: sampler_set_integer(call, name, *(int64_t *)scalar->value); break;
    default: return false;
    }
    return true;
}

static bool set_attribute(sampler_call *call, const XLA_FFI_CallFrame *frame, int64_t index,
                          int device) {
    const Word name = word_of(frame->attrs.names[index]);
    const void *value = frame->attrs.attrs[index];
    switch (frame->attrs.types[index]) {
    case XLA_FFI_AttrType_ARRAY: return set_buffer(call, name.text, frame, value, device);
    case XLA_FFI_AttrType_SCALAR: return set_scalar(call, name.text, value);
    case XLA_FFI_AttrType_STRING: sampler_set_text(call, name.text, word_of(value).text); break;
    default: return false;
    }
    return true;
}

// ---- Handlers ----------------------------------------------------------------------------------

static XLA_FFI_Error *run_frame(const XLA_FFI_CallFrame *frame, sampler_queue queue) {
    const XLA_FFI_Attrs *attrs = &frame->attrs;
    bool is_ours = attrs->size > 0 && attrs->types[0] == XLA_FFI_AttrType_STRING;
    sampler_call *call = sampler_new_call(is_ours ? word_of(attrs->attrs[0]).text : NULL);
    for (int64_t index = 1; is_ours && index < attrs->size; index++)
        is_ours = set_attribute(call, frame, index, queue.device);
    if (queue.device != SAMPLER_CPU) sampler_set_stream(call, queue.stream);
    // A compiled program cannot catch an error, and computes rows that it then discards. So on the
    // CPU too, a bad row or a value out of range shows only in that row's results.
    sampler_skip_value_checks(call);
    const sampler_status status = is_ours ? sampler_run(call) : SAMPLER_WRONG_TYPE;
    sampler_free_call(call);

    if (status == SAMPLER_OK || status == SAMPLER_BAD_ROW) return NULL;
    const int code = status == SAMPLER_NO_MEMORY    ? XLA_FFI_Error_Code_RESOURCE_EXHAUSTED
                     : status == SAMPLER_CUDA_ERROR ? XLA_FFI_Error_Code_INTERNAL
                                                    : XLA_FFI_Error_Code_INVALID_ARGUMENT;
    return make_error(frame, code,
                      is_ours ? sampler_error()
                              : "this call's attributes are not those that sampler writes");
}

// XLA first calls a handler only to ask about it, and refuses a version newer than its own.
//
// No trait is claimed. The one for command buffers would make our work a child of XLA's CUDA graph,
// and a child may not allocate, as a call that needs a workspace does.
static bool answer_metadata(const XLA_FFI_CallFrame *frame) {
    const XLA_FFI_Extension_Base *extension = frame->extension_start;
    if (!extension || extension->type != XLA_FFI_Extension_Metadata) return false;
    XLA_FFI_Metadata *metadata = ((const XLA_FFI_Metadata_Extension *)extension)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){sizeof(XLA_FFI_Api_Version), NULL, 0, 1};
    metadata->traits = 0;
    return true;
}

static XLA_FFI_Error *handle_on_cpu(XLA_FFI_CallFrame *frame) {
    return answer_metadata(frame) ? NULL : run_frame(frame, (sampler_queue){SAMPLER_CPU, NULL});
}

static XLA_FFI_Error *handle_on_gpu(XLA_FFI_CallFrame *frame) {
    if (answer_metadata(frame)) return NULL;
    if (frame->api->struct_size < sizeof *frame->api)
        return make_error(frame, XLA_FFI_Error_Code_INTERNAL,
                          "this jaxlib is too old to tell sampler which GPU to use");
    XLA_FFI_Stream_Get_Args stream = {sizeof stream, .ctx = frame->ctx};
    XLA_FFI_DeviceOrdinal_Get_Args device = {sizeof device, .ctx = frame->ctx};
    XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream);
    if (!error) error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device);
    return error ? error : run_frame(frame, (sampler_queue){device.device_ordinal, stream.stream});
}

PyObject *xla_handlers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return Py_BuildValue("{sNsN}", "cpu", PyCapsule_New((void *)handle_on_cpu, NULL, NULL), "CUDA",
                         PyCapsule_New((void *)handle_on_gpu, NULL, NULL));
}

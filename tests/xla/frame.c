// Calls a handler as XLA does on a GPU, for test_xla_handlers.py.
#include "../../csrc/xla_ffi.h"

#include <stdio.h>
#include <string.h>

enum { MOST = 64 };

// An array's, or for an attribute: text, one number, or a list of numbers.
typedef struct {
    const char *name;
    int type, dtype;
    void *data;
    int64_t size; // the rank of a buffer
    int64_t *dims;
} Value;

typedef struct {
    void *stream;
    int device;
} Context;

static char error_text[1024];

static XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
    (void)snprintf(error_text, sizeof error_text, "%d: %s", args->errc, args->message);
    return (XLA_FFI_Error *)error_text;
}

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
    args->stream = ((Context *)args->ctx)->stream;
    return NULL;
}

static XLA_FFI_Error *get_device(XLA_FFI_DeviceOrdinal_Get_Args *args) {
    args->device_ordinal = ((Context *)args->ctx)->device;
    return NULL;
}

// `values` holds the arguments, the results and the attributes. Returns an error's text, or NULL.
const char *call_handler(XLA_FFI_Error *(*handler)(XLA_FFI_CallFrame *), const Value *values,
                         int args, int rets, int attrs, void *stream, int device) {
    struct {
        XLA_FFI_Buffer buffer;
        XLA_FFI_ByteSpan name, text;
        XLA_FFI_Scalar scalar;
        XLA_FFI_Array array;
    } forms[MOST];
    void *pointers[MOST];
    XLA_FFI_ByteSpan *names[MOST];
    int types[MOST];
    const int buffers = args + rets;
    for (int i = 0; i < buffers + attrs; i++) {
        const Value value = values[i];
        forms[i].buffer =
            (XLA_FFI_Buffer){.dtype = value.dtype, value.data, value.size, value.dims};
        forms[i].name = (XLA_FFI_ByteSpan){value.name, strlen(value.name)};
        forms[i].text = (XLA_FFI_ByteSpan){value.data, (size_t)value.size};
        forms[i].scalar = (XLA_FFI_Scalar){value.dtype, value.data};
        forms[i].array = (XLA_FFI_Array){value.dtype, (size_t)value.size, value.data};
        names[i] = &forms[i].name;
        types[i] = value.type;
        pointers[i] = &forms[i].array;
        if (value.type == XLA_FFI_AttrType_STRING) pointers[i] = &forms[i].text;
        if (value.type == XLA_FFI_AttrType_SCALAR) pointers[i] = &forms[i].scalar;
        if (i < buffers) pointers[i] = &forms[i].buffer;
    }
    const XLA_FFI_Api api = {sizeof api, .XLA_FFI_Error_Create = create_error,
                             .XLA_FFI_Stream_Get = get_stream,
                             .XLA_FFI_DeviceOrdinal_Get = get_device};
    Context context = {stream, device};
    XLA_FFI_CallFrame frame = {
        .api = &api,
        .ctx = &context,
        .args = {.size = args, types, pointers},
        .rets = {.size = rets, types + args, pointers + args},
        .attrs = {.size = attrs, types + buffers, names + buffers, pointers + buffers}};
    return (const char *)handler(&frame);
}

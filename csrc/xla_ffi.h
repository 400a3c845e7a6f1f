// The part of the ABI of XLA's foreign function interface that the handlers use. A struct ends with
// the last field that they need. A test compares it with jaxlib's header.
#ifndef SAMPLER_XLA_FFI_H
#define SAMPLER_XLA_FFI_H

#include <stddef.h>
#include <stdint.h>

// Each enumeration is an int where it is a field.
enum { XLA_FFI_Extension_Metadata = 1 };
enum {
    XLA_FFI_Error_Code_INVALID_ARGUMENT = 3,
    XLA_FFI_Error_Code_RESOURCE_EXHAUSTED = 8,
    XLA_FFI_Error_Code_INTERNAL = 13,
};
enum { XLA_FFI_AttrType_ARRAY = 1, XLA_FFI_AttrType_SCALAR = 3, XLA_FFI_AttrType_STRING = 4 };
enum {
    XLA_FFI_DataType_PRED = 1,
    XLA_FFI_DataType_S8 = 2,
    XLA_FFI_DataType_S16 = 3,
    XLA_FFI_DataType_S32 = 4,
    XLA_FFI_DataType_S64 = 5,
    XLA_FFI_DataType_U8 = 6,
    XLA_FFI_DataType_U16 = 7,
    XLA_FFI_DataType_U32 = 8,
    XLA_FFI_DataType_U64 = 9,
    XLA_FFI_DataType_F16 = 10,
    XLA_FFI_DataType_F32 = 11,
    XLA_FFI_DataType_F64 = 12,
    XLA_FFI_DataType_BF16 = 16,
};

// Most structs start with their own size, and a list of extensions.
#define XLA_FFI_HEAD                                                                               \
    size_t struct_size;                                                                            \
    struct XLA_FFI_Extension_Base *extension_start

// ---- What XLA asks a handler when it is registered ---------------------------------------------

typedef struct XLA_FFI_Extension_Base {
    size_t struct_size;
    int type;
    struct XLA_FFI_Extension_Base *next;
} XLA_FFI_Extension_Base;

typedef struct {
    XLA_FFI_HEAD;
    int major_version;
    int minor_version;
} XLA_FFI_Api_Version;

typedef struct {
    size_t struct_size;
    XLA_FFI_Api_Version api_version;
    uint32_t traits;
} XLA_FFI_Metadata;

typedef struct {
    XLA_FFI_Extension_Base extension_base;
    XLA_FFI_Metadata *metadata;
} XLA_FFI_Metadata_Extension;

// ---- What a handler asks XLA -------------------------------------------------------------------

typedef struct {
    XLA_FFI_HEAD;
    const char *message;
    int errc;
} XLA_FFI_Error_Create_Args;

typedef struct {
    XLA_FFI_HEAD;
    void *ctx;
    void *stream;
} XLA_FFI_Stream_Get_Args;

typedef struct {
    XLA_FFI_HEAD;
    void *ctx;
    int32_t device_ordinal;
} XLA_FFI_DeviceOrdinal_Get_Args;

typedef struct XLA_FFI_Error XLA_FFI_Error; // NULL is success

typedef struct {
    XLA_FFI_HEAD;
    XLA_FFI_Api_Version api_version;
    const void *internal_api;
    XLA_FFI_Error *(*XLA_FFI_Error_Create)(XLA_FFI_Error_Create_Args *);
    void *unused_before_stream[3];
    XLA_FFI_Error *(*XLA_FFI_Stream_Get)(XLA_FFI_Stream_Get_Args *);
    void *unused_before_device[12];
    XLA_FFI_Error *(*XLA_FFI_DeviceOrdinal_Get)(XLA_FFI_DeviceOrdinal_Get_Args *);
} XLA_FFI_Api;

// ---- A call ------------------------------------------------------------------------------------

typedef struct {
    XLA_FFI_HEAD;
    int dtype;
    void *data; // in C order
    int64_t rank;
    int64_t *dims;
} XLA_FFI_Buffer;

typedef struct {
    const char *ptr; // with no final 0
    size_t len;
} XLA_FFI_ByteSpan;

typedef struct {
    int dtype;
    void *value;
} XLA_FFI_Scalar;

typedef struct {
    int dtype;
    size_t size;
    void *data;
} XLA_FFI_Array;

typedef struct {
    XLA_FFI_HEAD;
    int64_t size;
    int *types;
    void **args;
} XLA_FFI_Args;

typedef struct {
    XLA_FFI_HEAD;
    int64_t size;
    int *types;
    void **rets;
} XLA_FFI_Rets;

typedef struct {
    XLA_FFI_HEAD;
    int64_t size;
    int *types;
    XLA_FFI_ByteSpan **names; // sorted
    void **attrs;
} XLA_FFI_Attrs;

typedef struct {
    XLA_FFI_HEAD;
    const XLA_FFI_Api *api;
    void *ctx;
    int stage;
    XLA_FFI_Args args;
    XLA_FFI_Rets rets;
    XLA_FFI_Attrs attrs;
} XLA_FFI_CallFrame;

#endif

// One description for an array of any library, borrowed without a copy.
#ifndef SAMPLER_ARRAY_H
#define SAMPLER_ARRAY_H

#include "python_api.h"

#include "dlpack.h"

enum { DTYPE_COUNT = SAMPLER_BOOL + 1 };

typedef struct {
    int bytes;
    DLDataTypeCode dlpack_code;
    int numpy_type; // bfloat16's is known once ml_dtypes has shown it
} DtypeInfo;

extern DtypeInfo dtypes[DTYPE_COUNT];

typedef struct {
    int ndim;
    int64_t length[SAMPLER_MAX_NDIM];
} Shape;

// sampler._libraries.Library with NULL for None, and the type's own C table.
typedef struct {
    const DLPackExchangeAPI *exchange;
    PyObject *empty_on_gpu, *from_dlpack, *readable, *writable, *note_write, *next_seed, *as_seeds;
    bool is_immutable;
} Library;

// What keeps an array's memory alive.
typedef struct {
    PyObject *object;
    void *tensor; // a managed DLPack tensor whose deleter is ours to call, or NULL
    bool versioned;
} Loan;

typedef struct {
    const char *name;
    char *data;
    sampler_dtype dtype;
    DLDevice device;
    Library library;
    Loan loan;
    bool is_numpy;
    bool is_out;  // given by the caller to be written
    bool is_copy; // as of a list, so writes would be lost
    bool read_only;
    bool byte_swapped;
    bool has_stream; // on a GPU, and known to belong to `stream`
    void *stream;
    Shape shape;
    int64_t stride[SAMPLER_MAX_NDIM]; // in bytes
} Array;

static inline bool array_on_gpu(const Array *array) {
    return array->device.device_type == kDLCUDA || array->device.device_type == kDLCUDAManaged;
}

void set_up_dtypes(void);
bool find_dtype(DLDataType type, const sampler_parameter *accepted, sampler_dtype *dtype);
DLDataType dlpack_dtype(sampler_dtype dtype);

// Leaves the array ready for release_loan, whatever else happens to it.
void clear_array(Array *array, const char *name);
// For a dtype that is not accepted: np.array([]) and torch.tensor([]) hold floats, but no wrong id.
bool take_as_no_ids(Array *array, const sampler_parameter *accepted);
// The description points into the array.
sampler_array describe_array(const Array *array);

bool is_empty(const Shape *shape);
PyObject *shape_tuple(const Shape *shape);
// In elements; the shape's size must fit in 64 bits.
void c_order_strides(const Shape *shape, int64_t *strides);

#endif

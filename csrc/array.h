// One description for an array of any library, borrowed without a copy.
#ifndef SAMPLER_ARRAY_H
#define SAMPLER_ARRAY_H

#include "python_api.h"

#include "dlpack.h"

enum { MAX_RANK = 64, DTYPE_COUNT = SAMPLER_BOOL + 1 };

typedef struct {
    const char *name;
    int bytes;
    DLDataTypeCode dlpack_code;
    int numpy_type; // bfloat16's is known once ml_dtypes has shown it
} DtypeInfo;

extern DtypeInfo dtypes[DTYPE_COUNT];

typedef enum {
    PLAIN,
    WORDS,  // of 64 bits, signed or unsigned
    PADDED, // ids: ragged lists are filled up with -1, and an empty array may be of any dtype
} Form;

typedef struct {
    unsigned members; // a bit for each sampler_dtype
    const char *rule; // completes "must ..."
    Form form;
} DtypeSet;

typedef struct {
    int rank;
    int64_t length[MAX_RANK];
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
    bool pinned;     // on the host, and the GPU reads it in place
    bool has_stream; // on a GPU, and known to belong to `stream`
    void *stream;
    int row_axes; // how many leading axes run along the call's rows
    Shape shape;
    int64_t stride[MAX_RANK]; // in bytes
} Array;

static inline bool array_on_gpu(const Array *array) {
    return array->device.device_type == kDLCUDA || array->device.device_type == kDLCUDAManaged;
}

static inline bool read_in_place(const Array *array) {
    return array_on_gpu(array) || array->pinned;
}

typedef struct {
    uintptr_t first, end;
} Span;

// ---- array.c -----------------------------------------------------------------------------------

// Leaves the array ready for release_loan, whatever else happens to it.
void clear_array(Array *array, const char *name);
// Fills a cleared array. A GPU producer whose own stream is unknown makes it ready on `stream`.
bool read_array(Array *array, PyObject *object, const DtypeSet *accepted, void *stream);
// Replaces a byte-swapped array with a copy in the machine's order.
bool make_native(Array *array);
bool find_dtype(DLDataType type, const DtypeSet *accepted, sampler_dtype *dtype);
// For a dtype that is not accepted: np.array([]) and torch.tensor([]) hold floats, but no wrong id.
bool take_as_no_ids(Array *array, const DtypeSet *accepted);
bool is_empty(const Shape *shape);
bool is_aligned(const Array *array);
// The addresses that an array reaches, which must not be empty.
Span span_of(const Array *array);
// A NumPy array with the same addresses, which may be a GPU's.
PyObject *address_view(const Array *array);
PyObject *shape_tuple(const Shape *shape);
// In elements; the shape's size must fit in 64 bits.
void c_order_strides(const Shape *shape, int64_t *strides);
DLDataType dlpack_dtype(sampler_dtype dtype);

// ---- lists.c -----------------------------------------------------------------------------------

// A NumPy array, or NULL with no error for any object that is not of the usual kinds.
PyObject *convert_plain_list(PyObject *list, const DtypeSet *accepted);

// ---- dlpack_input.c ----------------------------------------------------------------------------

bool find_library(PyObject *object, Library *library);
bool speaks_dlpack(PyObject *object, const Library *library);
bool read_dlpack(Array *array, PyObject *object, const DtypeSet *accepted, void *stream);
// Hands a capsule back to its owner as if it had never been read.
void restore_capsule(Loan *loan);
// Keeps any pending exception.
void release_loan(Loan *loan);

// ---- dlpack_output.c ---------------------------------------------------------------------------

bool add_dlpack_array_type(PyObject *module);
// Allocates C-ordered memory, on the GPU of `queue` or with NULL on the host. The result belongs to
// the library of `exchange`, or with NULL is a DLPackArray.
PyObject *new_dlpack_array(const Shape *shape, sampler_dtype dtype, const sampler_queue *queue,
                           const DLPackExchangeAPI *exchange, char **data);

#endif

#include "dlpack_output.h"

#include <stdatomic.h>
#include <sys/mman.h>

enum { HOST_ALIGNMENT = 64, PAGE_BYTES = 4096, HUGE_BUFFER_BYTES = 4 << 20 };

// ---- Buffers: free of Python, since a consumer may drop one from any thread --------------------

typedef struct {
    atomic_int references;
    sampler_dtype dtype;
    size_t bytes;
    sampler_queue queue; // comes after its writing, and frees it
    DLTensor tensor;
    int64_t layout[]; // the shape, the strides, and on the host the data
} Buffer;

static bool on_gpu(const Buffer *buffer) { return buffer->tensor.device.device_type == kDLCUDA; }

// A thread's own stream has one handle in every thread. The legacy one, NULL, waits for them all.
static void *stream_for_any_thread(void *stream) {
    enum { PER_THREAD = 2 };
    return (uintptr_t)stream == PER_THREAD ? NULL : stream;
}

static char *align_up(char *address, size_t multiple) {
    return address + (-(uintptr_t)address & (multiple - 1));
}

// Otherwise page faults cost more than filling the memory does.
static void prefer_huge_pages(const Buffer *buffer) {
#ifdef MADV_HUGEPAGE
    if (buffer->bytes < HUGE_BUFFER_BYTES) return;
    madvise(align_up(buffer->tensor.data, PAGE_BYTES), buffer->bytes - PAGE_BYTES, MADV_HUGEPAGE);
#else
    (void)buffer;
#endif
}

static Buffer *new_buffer(const Shape *shape, sampler_dtype dtype, const sampler_queue *queue) {
    size_t bytes = (size_t)dtypes[dtype].bytes;
    for (int axis = 0; axis < shape->ndim; axis++) bytes *= (size_t)shape->length[axis];
    const size_t shape_bytes = (size_t)shape->ndim * sizeof(int64_t);
    const size_t header = sizeof(Buffer) + 2 * shape_bytes;
    Buffer *buffer = malloc(queue ? header : header + HOST_ALIGNMENT + bytes);
    if (!buffer)
        return (Buffer *)PyErr_Format(PyExc_MemoryError,
                                      "the host has no memory for a %s result of %zu bytes",
                                      sampler_dtype_name(dtype), bytes);

    atomic_init(&buffer->references, 1);
    buffer->dtype = dtype;
    buffer->bytes = bytes;
    buffer->queue = queue ? (sampler_queue){queue->device, stream_for_any_thread(queue->stream)}
                          : (sampler_queue){0};
    buffer->tensor = (DLTensor){.device = {queue ? kDLCUDA : kDLCPU, buffer->queue.device},
                                .ndim = shape->ndim,
                                .dtype = dlpack_dtype(dtype),
                                .shape = buffer->layout,
                                .strides = buffer->layout + shape->ndim};
    memcpy(buffer->tensor.shape, shape->length, shape_bytes);
    c_order_strides(shape, buffer->tensor.strides);
    if (!queue) {
        buffer->tensor.data = align_up((char *)buffer + header, HOST_ALIGNMENT);
        prefer_huge_pages(buffer);
    } else if (!succeeded(sampler_gpu_allocate(*queue, bytes, &buffer->tensor.data))) {
        free(buffer);
        return NULL;
    }
    return buffer;
}

static void drop_buffer(Buffer *buffer) {
    if (atomic_fetch_sub(&buffer->references, 1) > 1) return;
    if (on_gpu(buffer)) sampler_gpu_free(buffer->queue, buffer->tensor.data);
    free(buffer);
}

static Shape shape_of(const Buffer *buffer) {
    Shape shape = {.ndim = buffer->tensor.ndim};
    memcpy(shape.length, buffer->layout, (size_t)shape.ndim * sizeof(int64_t));
    return shape;
}

// ---- Exports: one consumer's share of a buffer -------------------------------------------------

typedef struct {
    union {
        DLManagedTensor legacy;
        DLManagedTensorVersioned versioned;
    };
    Buffer *buffer;
    void *stream; // the consumer's
} Export;

static void end_export(Export *export) {
    // The memory is freed in the order of its own stream, which must wait for the consumer's reads.
    if (on_gpu(export->buffer)) sampler_gpu_order(export->buffer->queue, export->stream);
    drop_buffer(export->buffer);
    free(export);
}

static void delete_legacy(DLManagedTensor *tensor) { end_export(tensor->manager_ctx); }
static void delete_versioned(DLManagedTensorVersioned *tensor) { end_export(tensor->manager_ctx); }

static Export *new_export(Buffer *buffer, bool versioned, uint64_t flags, void *stream) {
    Export *export = malloc(sizeof *export);
    if (!export) return (Export *)PyErr_NoMemory();
    atomic_fetch_add(&buffer->references, 1);
    export->buffer = buffer;
    export->stream = stream_for_any_thread(stream);
    if (versioned)
        export->versioned = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                                       export,
                                                       delete_versioned,
                                                       flags,
                                                       buffer->tensor};
    else
        export->legacy = (DLManagedTensor){buffer->tensor, export, delete_legacy};
    return export;
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE) || PyCapsule_IsValid(capsule, LEGACY_CAPSULE))
        end_export(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
}

static PyObject *new_capsule(Buffer *buffer, bool versioned, uint64_t flags, void *stream) {
    Export *export = new_export(buffer, versioned, flags, stream);
    if (!export) return NULL;
    PyObject *capsule =
        PyCapsule_New(export, versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE, destroy_capsule);
    if (!capsule) end_export(export);
    return capsule;
}

// ---- DLPackArray -------------------------------------------------------------------------------

typedef struct {
    PyObject ob_base;
    Buffer *buffer;
} DLPackArray;

static PyTypeObject *dlpack_array_type;

static Buffer *buffer_of(PyObject *self) { return ((DLPackArray *)self)->buffer; }

// Makes the consumer's stream wait for the result.
static bool order_consumer(const Buffer *buffer, PyObject *stream, void **consumer) {
    *consumer = buffer->queue.stream;
    if (!on_gpu(buffer))
        return stream == Py_None ||
               value_error("stream must be None for an array on the CPU, got %R", stream);
    const long long handle = stream == Py_None ? 1 : PyLong_AsLongLong(stream);
    if (handle == -1) return !PyErr_Occurred(); // the consumer sees to the order itself
    if (handle <= 0) return value_error("stream must be None, -1 or above 0, got %R", stream);
    *consumer = (void *)(uintptr_t)handle; // NOLINT(performance-no-int-to-ptr): it is a handle
    return succeeded(
        sampler_gpu_order((sampler_queue){buffer->queue.device, *consumer}, buffer->queue.stream));
}

static PyObject *export_copy(const Buffer *buffer, bool versioned) {
    if (on_gpu(buffer)) return PyErr_Format(PyExc_BufferError, "cannot copy an array on a GPU");
    const Shape shape = shape_of(buffer);
    Buffer *copy = new_buffer(&shape, buffer->dtype, NULL);
    if (!copy) return NULL;
    memcpy(copy->tensor.data, buffer->tensor.data, buffer->bytes);
    PyObject *capsule = new_capsule(copy, versioned, DLPACK_FLAG_BITMASK_IS_COPIED, NULL);
    drop_buffer(copy);
    return capsule;
}

static bool read_pair(PyObject *pair, int *first, int *second) {
    return pair == Py_None || PyArg_Parse(pair, "(ii)", first, second);
}

static PyObject *dlpack_method(PyObject *self, PyObject *args, PyObject *keywords) {
    static char *names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    Buffer *buffer = buffer_of(self);
    const DLDevice device = buffer->tensor.device;
    PyObject *stream = Py_None;
    PyObject *max_version = Py_None;
    PyObject *wanted_device = Py_None;
    int copy = false;
    int version[2] = {0, 0};
    int wanted[2] = {(int)device.device_type, device.device_id};
    void *consumer = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|$OOOp:__dlpack__", names, &stream,
                                     &max_version, &wanted_device, &copy) ||
        !read_pair(max_version, &version[0], &version[1]) ||
        !read_pair(wanted_device, &wanted[0], &wanted[1]))
        return NULL;
    if (wanted[0] != (int)device.device_type || wanted[1] != device.device_id)
        return PyErr_Format(PyExc_BufferError, "cannot move the array to device %R", wanted_device);
    if (!order_consumer(buffer, stream, &consumer)) return NULL;
    const bool versioned = version[0] >= DLPACK_MAJOR_VERSION;
    return copy ? export_copy(buffer, versioned) : new_capsule(buffer, versioned, 0, consumer);
}

static PyObject *dlpack_device_method(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const DLDevice device = buffer_of(self)->tensor.device;
    return Py_BuildValue("ii", (int)device.device_type, device.device_id);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    const Shape shape = shape_of(buffer_of(self));
    return shape_tuple(&shape);
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(sampler_dtype_name(buffer_of(self)->dtype));
}

static void destroy_array(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    drop_buffer(buffer_of(self));
    PyObject_Free(self);
    Py_DECREF(type);
}

bool add_dlpack_array_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"__dlpack__", (PyCFunction)(void (*)(void))dlpack_method, METH_VARARGS | METH_KEYWORDS,
         "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
         "Export the array as a capsule, ready for use on `stream`."},
        {"__dlpack_device__", dlpack_device_method, METH_NOARGS,
         "The DLPack device type and the device's number."},
        {NULL, NULL, 0, NULL},
    };
    static PyGetSetDef attributes[] = {
        {"shape", get_shape, NULL, "The length of each axis.", NULL},
        {"dtype", get_dtype, NULL, "The name of the element type.", NULL},
        {NULL, NULL, NULL, NULL, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "A result for a capsule or an unknown library: pass it to any `from_dlpack`."},
        {Py_tp_methods, methods},
        {Py_tp_getset, attributes},
        {Py_tp_dealloc, destroy_array},
        {0, NULL},
    };
    static PyType_Spec spec = {
        "sampler.DLPackArray", sizeof(DLPackArray), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
    if (!dlpack_array_type) dlpack_array_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return dlpack_array_type && PyModule_AddType(module, dlpack_array_type) == 0;
}

static PyObject *wrap_for_library(Buffer *buffer, const DLPackExchangeAPI *exchange) {
    Export *export = new_export(buffer, true, 0, buffer->queue.stream);
    void *object = NULL;
    if (export && exchange->managed_tensor_to_py_object_no_sync(&export->versioned, &object) != 0)
        blame_argument("the result", "was refused by the array library");
    return object;
}

static PyObject *wrap_in_dlpack_array(Buffer *buffer) {
    DLPackArray *array = PyObject_New(DLPackArray, dlpack_array_type);
    if (!array) return NULL;
    atomic_fetch_add(&buffer->references, 1);
    array->buffer = buffer;
    return (PyObject *)array;
}

PyObject *new_dlpack_array(const Shape *shape, sampler_dtype dtype, const sampler_queue *queue,
                           const DLPackExchangeAPI *exchange, char **data) {
    Buffer *buffer = new_buffer(shape, dtype, queue);
    if (!buffer) return NULL;
    *data = buffer->tensor.data;
    PyObject *object = exchange ? wrap_for_library(buffer, exchange) : wrap_in_dlpack_array(buffer);
    drop_buffer(buffer);
    return object;
}

#include "dlpack_input.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static const char NOT_EXPORTED[] = "could not be exported through DLPack";

// ---- Libraries ---------------------------------------------------------------------------------

// NULL, with no error, where the type has no table that we can use: __dlpack__ serves then.
static const DLPackExchangeAPI *find_exchange(PyObject *type) {
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const DLPackExchangeAPIHeader *header =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
    const DLPackExchangeAPI *table = (const DLPackExchangeAPI *)header;
    const bool complete = table && table->managed_tensor_allocator &&
                          table->managed_tensor_from_py_object_no_sync &&
                          table->managed_tensor_to_py_object_no_sync && table->current_work_stream;
    return complete ? table : NULL;
}

// Borrowed from `hooks`. NULL for None and False.
static PyObject *hook(PyObject *hooks, const char *name) {
    PyObject *value = PyObject_GetAttrString(hooks, name);
    Py_XDECREF(value);
    return value == Py_None || value == Py_False ? NULL : value;
}

static bool ask_library(PyObject *type, Library *library) {
    // There is one for each library, and it is never released.
    PyObject *hooks = PyObject_CallFunctionObjArgs(helpers.library_of, type, NULL);
    if (!hooks) return false;
    library->exchange = find_exchange(type);
    library->empty_on_gpu = hook(hooks, "empty_on_gpu");
    library->from_dlpack = hook(hooks, "from_dlpack");
    library->readable = hook(hooks, "readable");
    library->writable = hook(hooks, "writable");
    library->note_write = hook(hooks, "note_write");
    library->next_seed = hook(hooks, "next_seed");
    library->as_seeds = hook(hooks, "as_seeds");
    library->is_immutable = hook(hooks, "is_immutable") != NULL;
    return !PyErr_Occurred();
}

bool find_library(PyObject *object, Library *library) {
    // Bounded, since a program may make types without end.
    static struct {
        PyObject *type;
        Library library;
    } recent[16];
    static int oldest;

    PyObject *type = (PyObject *)Py_TYPE(object);
    for (int i = 0; i < COUNT_OF(recent); i++) {
        if (recent[i].type != type) continue;
        *library = recent[i].library;
        return true;
    }
    if (!ask_library(type, library)) return false;
    PyObject *forgotten = recent[oldest].type;
    recent[oldest].type = Py_NewRef(type);
    recent[oldest].library = *library;
    oldest = (oldest + 1) % COUNT_OF(recent);
    Py_XDECREF(forgotten);
    return true;
}

bool speaks_dlpack(PyObject *object, const Library *library) {
    if (library->exchange || PyCapsule_CheckExact(object)) return true;
    return !PyList_CheckExact(object) && PyObject_HasAttr(object, helpers.dlpack_name);
}

// ---- Tensors -----------------------------------------------------------------------------------

static bool wrong_dtype(const Array *array, DLDataType type, const sampler_parameter *accepted) {
    static const char *const kinds[] = {"int", "uint", "float", NULL, "bfloat", "complex", "bool"};
    if (type.lanes == 1 && type.code < COUNT_OF(kinds) && kinds[type.code])
        return type_error("%s must %s, got dtype %s%d", array->name, accepted->rule,
                          kinds[type.code], type.bits);
    return type_error("%s must %s, got DLPack dtype (code %d, %d bits, %d lanes)", array->name,
                      accepted->rule, type.code, type.bits, type.lanes);
}

// Some versions of CuPy divide a negative stride by the element's size as if it were unsigned.
static int64_t signed_stride(int64_t stride, int64_t element) {
    uint64_t bytes = 0;
    return __builtin_mul_overflow(stride, element, &bytes) ? stride : (int64_t)bytes / element;
}

// False, with no error, for lengths and strides that no memory could hold.
static bool copy_layout(Array *array, const DLTensor *tensor) {
    const int64_t element = dtypes[array->dtype].bytes;
    int64_t bytes = element;
    array->shape.ndim = tensor->ndim;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        const int64_t length = array->shape.length[axis] = tensor->shape[axis];
        if (length < 0 || __builtin_mul_overflow(bytes, length ? length : 1, &bytes)) return false;
    }
    if (!tensor->strides) c_order_strides(&array->shape, array->stride);
    const int64_t *strides = tensor->strides ? tensor->strides : array->stride;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        // Producers leave any value in a stride that is never taken.
        const int64_t stride = tensor->shape[axis] > 1 ? signed_stride(strides[axis], element) : 1;
        int64_t span = 0;
        if (__builtin_mul_overflow(stride, element, &array->stride[axis]) ||
            __builtin_mul_overflow(array->stride[axis], tensor->shape[axis], &span))
            return false;
    }
    return true;
}

// A producer may add a view's offset to a null pointer, and a capsule shows nothing else of that.
// The sum is lower than nearly all real addresses, so it is rare that the system must be asked.
static bool lies_in_no_memory(const Array *array) {
    const uint64_t beyond_any_offset = 1ULL << 40;
    if ((uintptr_t)array->data >= beyond_any_offset || array->library.readable) return false;
    if (array_on_gpu(array)) {
        sampler_memory memory = SAMPLER_DEVICE;
        void *address = NULL;
        return sampler_gpu_locate(array->device.device_id, array->data, &memory, &address) ==
                   SAMPLER_OK &&
               memory == SAMPLER_PAGEABLE;
    }
    uintptr_t first = (uintptr_t)array->data;
    uintptr_t last = first;
    for (int axis = 0; axis < array->shape.ndim; axis++)
        *(array->stride[axis] < 0 ? &first : &last) +=
            (uintptr_t)array->stride[axis] * (uintptr_t)(array->shape.length[axis] - 1);
    const uintptr_t page = first & -(uintptr_t)getpagesize();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never read
    return msync((void *)page, last + 1 - page, MS_ASYNC) != 0 && errno == ENOMEM;
}

static bool describe(Array *array, const DLTensor *tensor, const sampler_parameter *accepted) {
    const char *name = array->name;
    const DLDeviceType device_type = tensor->device.device_type;
    array->device = tensor->device;
    if (!array_on_gpu(array) && device_type != kDLCPU && device_type != kDLCUDAHost)
        return value_error("%s must be on the CPU or a CUDA GPU, got DLPack device type %d", name,
                           (int)device_type);
    const bool is_accepted = find_dtype(tensor->dtype, accepted, &array->dtype);
    if (tensor->ndim < 0 || tensor->ndim > SAMPLER_MAX_NDIM)
        return value_error("%s must have 0 to %d axes, got %d", name, SAMPLER_MAX_NDIM,
                           tensor->ndim);
    if ((tensor->ndim > 0 && !tensor->shape) || !copy_layout(array, tensor))
        return value_error("%s is a DLPack tensor with an impossible shape or strides", name);
    if (!is_accepted && !take_as_no_ids(array, accepted))
        return wrong_dtype(array, tensor->dtype, accepted);
    if (is_empty(&array->shape)) { // it may have rows, but no address for them to be offsets of
        memset(array->stride, 0, sizeof array->stride);
        return true;
    }
    if (!tensor->data)
        return value_error("%s has no memory: its DLPack data pointer is null", name);
    array->data = (char *)tensor->data + tensor->byte_offset;
    if (lies_in_no_memory(array))
        return value_error("%s has no memory: its DLPack data pointer, %p, points at none", name,
                           array->data);
    return true;
}

static bool describe_loan(Array *array, const sampler_parameter *accepted) {
    if (!array->loan.versioned)
        return describe(array, &((DLManagedTensor *)array->loan.tensor)->dl_tensor, accepted);
    const DLManagedTensorVersioned *managed = array->loan.tensor;
    if (managed->version.major != DLPACK_MAJOR_VERSION)
        return value_error("%s must be a tensor of DLPack version %d, got version %u.%u",
                           array->name, DLPACK_MAJOR_VERSION, managed->version.major,
                           managed->version.minor);
    array->read_only |= (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    array->is_copy |= (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
    return describe(array, &managed->dl_tensor, accepted);
}

// ---- The three routes --------------------------------------------------------------------------

static bool read_capsule(Array *array, PyObject *capsule, const sampler_parameter *accepted) {
    if (!PyCapsule_CheckExact(capsule))
        return wrong_type(array->name, "give a capsule from __dlpack__", capsule);
    const char *label = PyCapsule_GetName(capsule);
    const bool versioned = PyCapsule_IsValid(capsule, VERSIONED_CAPSULE);
    if (!versioned && !PyCapsule_IsValid(capsule, LEGACY_CAPSULE))
        return value_error("%s must be a DLPack capsule that has not been used, got one named '%s'",
                           array->name, label ? label : "");
    array->loan = (Loan){Py_NewRef(capsule), PyCapsule_GetPointer(capsule, label), versioned};
    PyCapsule_SetName(capsule,
                      versioned ? USED_CAPSULE(VERSIONED_CAPSULE) : USED_CAPSULE(LEGACY_CAPSULE));
    return describe_loan(array, accepted);
}

static bool read_through_method(Array *array, PyObject *object, const sampler_parameter *accepted,
                                void *stream) {
    PyObject *pair =
        PyObject_CallFunction(helpers.export, "ON", object, PyLong_FromVoidPtr(stream));
    if (!pair) return blame_argument(array->name, NOT_EXPORTED);
    PyObject *own_stream = PyTuple_GetItem(pair, 1);
    const bool read = read_capsule(array, PyTuple_GetItem(pair, 0), accepted);
    array->has_stream = read && array_on_gpu(array) && own_stream != Py_None;
    if (array->has_stream) array->stream = PyLong_AsVoidPtr(own_stream);
    Py_DECREF(pair);
    return read && !PyErr_Occurred();
}

static bool read_through_exchange(Array *array, PyObject *object,
                                  const sampler_parameter *accepted) {
    const DLPackExchangeAPI *exchange = array->library.exchange;
    array->loan.object = Py_NewRef(object);
    if (exchange->dltensor_from_py_object_no_sync) {
        DLTensor tensor = {0};
        if (exchange->dltensor_from_py_object_no_sync(object, &tensor) != 0)
            return blame_argument(array->name, NOT_EXPORTED);
        if (!describe(array, &tensor, accepted)) return false;
    } else {
        DLManagedTensorVersioned *managed = NULL;
        if (exchange->managed_tensor_from_py_object_no_sync(object, &managed) != 0 || !managed)
            return blame_argument(array->name, NOT_EXPORTED);
        array->loan.tensor = managed;
        array->loan.versioned = true;
        if (!describe_loan(array, accepted)) return false;
    }
    if (!array_on_gpu(array)) return true;
    array->has_stream = true;
    return exchange->current_work_stream(kDLCUDA, array->device.device_id, &array->stream) == 0 ||
           blame_argument(array->name, "has no current stream");
}

bool read_dlpack(Array *array, PyObject *object, const sampler_parameter *accepted, void *stream) {
    if (PyCapsule_CheckExact(object)) return read_capsule(array, object, accepted);
    array->read_only = array->library.is_immutable;
    PyObject *resolve = array->is_out ? array->library.writable : array->library.readable;
    PyObject *resolved =
        resolve ? PyObject_CallFunctionObjArgs(resolve, object, NULL) : Py_NewRef(object);
    if (!resolved)
        return blame_argument(array->name,
                              array->is_out ? "cannot be written in place" : "cannot be read");
    const bool read = array->library.exchange
                          ? read_through_exchange(array, resolved, accepted)
                          : read_through_method(array, resolved, accepted, stream);
    Py_DECREF(resolved);
    return read;
}

// ---- Loans -------------------------------------------------------------------------------------

void restore_capsule(Loan *loan) {
    if (!loan->tensor) return;
    PyCapsule_SetName(loan->object, loan->versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE);
    loan->tensor = NULL;
}

static void delete_tensor(const Loan *loan) {
    // A deleter may run Python code, which must not find an exception pending.
    PyObject *type = NULL;
    PyObject *exception = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &exception, &traceback);
    DLManagedTensorVersioned *versioned = loan->tensor;
    DLManagedTensor *legacy = loan->tensor;
    if (loan->versioned && versioned->deleter) versioned->deleter(versioned);
    if (!loan->versioned && legacy->deleter) legacy->deleter(legacy);
    Py_DECREF(loan->object); // a capsule's destructor is just as free
    PyErr_Restore(type, exception, traceback);
}

void release_loan(Loan *loan) {
    if (loan->tensor)
        delete_tensor(loan);
    else
        Py_XDECREF(loan->object);
    *loan = (Loan){0};
}

"""GPU tensors for tests, which export DLPack as the frameworks do.

A tensor is a NumPy view of device addresses that nobody dereferences. NumPy makes its capsules, and
their device and dtype are then rewritten.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_size_t, c_void_p, py_object
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from numpy.lib.array_utils import byte_bounds

from . import runtime
from .runtime import machine

DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 1, 2, 3, 13
DL_UINT, DL_BFLOAT = 1, 4
DL_KINDS = {0: "i", DL_UINT: "u", 2: "f", 6: "b"}
# Each kind's cudaMemoryType and DLDeviceType.
MEMORY = {"pinned": (1, DL_CUDA_HOST), "device": (2, DL_CUDA), "managed": (3, DL_CUDA_MANAGED)}
VERSIONED, USED, EXCHANGE = (
    b"dltensor_versioned",
    b"used_dltensor_versioned",
    b"dlpack_exchange_api",
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(ctypes.c_int64)),
        ("strides", POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


TENSOR_OFFSET = 32  # in a DLManagedTensorVersioned


def capsule_function(name, *signature):
    return ctypes.PYFUNCTYPE(*signature)((f"PyCapsule_{name}", ctypes.pythonapi))


capsule_new = capsule_function("New", py_object, c_void_p, c_char_p, c_void_p)
capsule_name = capsule_function("GetName", c_char_p, py_object)
capsule_pointer = capsule_function("GetPointer", c_void_p, py_object, c_char_p)
capsule_rename = capsule_function("SetName", c_int, py_object, c_char_p)


def tensor_in(capsule):
    name = capsule_name(capsule)
    return DLTensor.from_address(
        capsule_pointer(capsule, name) + TENSOR_OFFSET * (name == VERSIONED)
    )


class Memory:
    """Freed as a caching allocator would: in the order of the stream that was current at first."""

    def __init__(self, size, kind, device, misalignment=0):
        self.device, self.stream = device, runtime.current_stream(device)
        with runtime.on_device(device):
            self.address = machine().allocate(MEMORY[kind][0], size, misalignment)
        if not self.address:
            raise MemoryError

    def __del__(self, on_device=runtime.on_device, machine=machine):
        if self.address:
            with on_device(self.device):
                machine().free(self.address, self.stream)


class PlainTensor:
    """Has `__dlpack__` alone, like JAX's arrays. `stream` is the one that writes it; with None,
    nothing is pending, and the address may be a real GPU's."""

    def __init__(self, address, dtype, shape, strides, owner, device=0, kind="device", stream=None):
        self.address, self.dtype, self.shape = address, np.dtype(dtype), tuple(shape)
        self.device, self.kind, self.stream = device, kind, stream
        stored = "u2" if self.dtype == ml_dtypes.bfloat16 else self.dtype.str
        interface = {"data": (address, False), "typestr": np.dtype(stored).str, "version": 3}
        interface |= {"shape": self.shape, "strides": strides and tuple(strides)}
        self.view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def __dlpack_device__(self):
        return MEMORY[self.kind][1], 0 if self.kind == "pinned" else self.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if self.kind == "pinned" and stream is not None:
            raise ValueError("host memory takes no stream")
        if stream == 0:
            raise ValueError("DLPack forbids stream 0")
        if self.stream and stream != -1 and self.kind != "pinned":
            runtime.order(self.device, stream or runtime.LEGACY_STREAM, self.stream)
        return self.export(max_version)

    def export(self, max_version=(1, 0)):
        capsule = self.view.__dlpack__(max_version=max_version)
        tensor = tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        if self.dtype == ml_dtypes.bfloat16:
            tensor.code = DL_BFLOAT
        return capsule

    @classmethod
    def over(cls, view, dtype, *where):
        return cls(view.ctypes.data, dtype, view.shape, view.strides, view, *where)

    def __getitem__(self, index):
        view = self.view[(*np.index_exp[index], ...)]
        return self.over(view, self.dtype, self.device, self.kind, self.stream)

    def peek(self):
        """What the memory holds now, whatever is queued."""
        if not self.view.size:
            return np.empty(self.shape, self.dtype)
        low, high = byte_bounds(self.view)
        buffer = np.empty(high - low, np.uint8)
        machine().copy_now(buffer.ctypes.data, low, high - low)
        view = np.ndarray(self.shape, self.dtype, buffer, self.address - low, self.view.strides)
        return view.copy()

    def numpy(self):
        """Waits for the current stream, and no other."""
        runtime.finish(self.device, runtime.current_stream(self.device))
        return self.peek()

    def assign(self, values):
        """Queues a write on the current stream."""
        assert self.view.flags.c_contiguous
        content = np.broadcast_to(np.asarray(values, self.dtype), self.shape).tobytes()
        self.stream = runtime.current_stream(self.device)
        with runtime.on_device(self.device):
            runtime.check(machine().queue_upload(self.address, content, len(content), self.stream))


class Tensor(PlainTensor):
    """Also has the C exchange API, like PyTorch's, so results come back as this type."""


def to_device(array, kind="device", device=None, tensor_type=Tensor):
    """A copy with the array's strides and alignment, and not a byte to spare on either side."""
    array = np.asarray(array)
    device = runtime.current_device() if device is None else device
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    memory = Memory(high - low, kind, device, low % 256)
    machine().copy_now(memory.address, low, high - low)
    address = memory.address + array.ctypes.data - low
    return tensor_type(address, array.dtype, array.shape, array.strides, memory, device, kind)


def from_capsule(capsule):
    tensor = tensor_in(capsule)
    assert tensor.device_type == DL_CUDA
    device, is_bfloat16 = tensor.device_id, tensor.code == DL_BFLOAT
    tensor.device_type, tensor.device_id = DL_CPU, 0
    if is_bfloat16:
        tensor.code = DL_UINT
    view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return Tensor.over(view, ml_dtypes.bfloat16 if is_bfloat16 else view.dtype, device)


def from_dlpack(producer):
    """Consumes a GPU array on the current stream."""
    stream = runtime.current_stream(producer.__dlpack_device__()[1])
    return from_capsule(producer.__dlpack__(stream=stream, max_version=(1, 3)))


# ---- The C exchange API -------------------------------------------------------------------------


def hand_over(tensor, out):
    capsule = tensor.export()
    out[0] = capsule_pointer(capsule, VERSIONED)
    return capsule_rename(capsule, USED)


SetError = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)


@CFUNCTYPE(c_int, POINTER(DLTensor), POINTER(c_void_p), c_void_p, SetError)
def allocate(prototype, out, error_context, set_error):
    like = prototype.contents
    shape = like.shape[: like.ndim] if like.ndim else []
    is_bfloat16 = like.code == DL_BFLOAT
    dtype = np.dtype(
        ml_dtypes.bfloat16 if is_bfloat16 else f"{DL_KINDS[like.code]}{like.bits // 8}"
    )
    try:
        memory = Memory(int(np.prod(shape)) * dtype.itemsize, "device", like.device_id)
    except MemoryError:
        set_error(error_context, b"MemoryError", b"out of memory")
        return -1
    return hand_over(Tensor(memory.address, dtype, shape, None, memory, like.device_id), out)


@CFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def managed_tensor_from(tensor, out):
    return hand_over(tensor, out)


@CFUNCTYPE(c_int, c_void_p, POINTER(c_size_t))
def object_from(managed_tensor, out):
    tensor = from_capsule(capsule_new(managed_tensor, VERSIONED, None))
    ctypes.pythonapi.Py_IncRef(py_object(tensor))
    out[0] = id(tensor)
    return 0


@CFUNCTYPE(c_int, py_object, POINTER(DLTensor))
def borrow_tensor_from(tensor, out):
    if not hasattr(tensor, "lent"):
        tensor.lent = tensor.export()  # holds the shape and strides
    out[0] = tensor_in(tensor.lent)
    return 0


@CFUNCTYPE(c_int, c_int, c_int32, POINTER(c_void_p))
def current_work_stream(_device_type, device, out):
    stream = runtime.current_stream(device)
    out[0] = None if stream == runtime.LEGACY_STREAM else stream
    return 0


FUNCTIONS = (allocate, managed_tensor_from, object_from, borrow_tensor_from, current_work_stream)
# Version 1.3, no older table, and the functions.
TABLE = (c_void_p * 7)(1 | 3 << 32, None, *(ctypes.cast(each, c_void_p) for each in FUNCTIONS))
Tensor.__dlpack_c_exchange_api__ = capsule_new(ctypes.addressof(TABLE), EXCHANGE, None)

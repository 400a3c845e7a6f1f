"""DLPack producers on the host, sound and broken. NumPy makes their capsules."""

import ctypes

from emulator.tensors import EXCHANGE, capsule_new, tensor_in


class Producer:
    """An array of an unknown library. `fields` overwrite those of each DLTensor that it exports."""

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        assert stream is None
        capsule = self.array.__dlpack__(max_version=max_version)
        for name, value in self.fields.items():
            setattr(tensor_in(capsule), name, value)
        return capsule


class OldProducer(Producer):
    """From before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class Raising(Producer):
    def __init__(self, exception):
        self.exception = exception

    def __dlpack__(self, **_):
        raise self.exception


def int64s(*values):
    return (ctypes.c_int64 * len(values))(*values)


class Header(ctypes.Structure):
    """The fields of a DLManagedTensorVersioned that come before its DLTensor."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def versioned_capsule(array, **header_fields):
    capsule = array.__dlpack__(max_version=(1, 0))
    header = Header.from_address(ctypes.addressof(tensor_in(capsule)) - ctypes.sizeof(Header))
    for name, value in header_fields.items():
        setattr(header, name, value)
    return capsule


def with_exchange_table(base, *words):
    """A subclass of `base` whose C exchange table holds these 64-bit words."""
    table = (ctypes.c_uint64 * len(words))(*words)
    capsule = capsule_new(ctypes.addressof(table), EXCHANGE, None)
    return type("WithTable", (base,), {"__dlpack_c_exchange_api__": capsule, "table": table})

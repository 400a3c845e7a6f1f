"""The extension's handling of the rarer forms of arguments, where speed matters less."""

import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

ON_CPU = -2
ON_ANY_GPU = -1


def as_numpy(value: Any, integers: bool, wrap_bits: int) -> NDArray[Any]:
    """A list or any other array-like as a NumPy array.

    With `wrap_bits`, a list may mix the signed and the unsigned form of words of that size.
    """
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        raise TypeError("its mask would be ignored; pass `.filled(...)` instead")
    array = np.asarray(value)
    if not integers or not isinstance(value, list | tuple):
        return array
    if array.size == 0:
        return array.astype(np.int32)
    if not wrap_bits or array.dtype.kind == "b" or array.dtype == f"int{wrap_bits}":
        return array
    words = [operator.index(word) for word in np.asarray(value, object).flat]
    if min(words) < -(2 ** (wrap_bits - 1)) or max(words) >= 2**wrap_bits:
        raise ValueError(f"its entries must fit in {wrap_bits} bits")
    return np.array([word % 2**wrap_bits for word in words], f"uint{wrap_bits}").reshape(
        array.shape
    )


def split_bias(bias: Mapping[int, float]) -> tuple[list[float], list[int]]:
    """The values and the ids of a dict."""
    if -1 in bias:  # in an array it would be padding
        raise ValueError("bias must have token ids as its keys, got -1")
    values = list(bias.values())
    plain = {float, int}.issuperset(map(type, values))  # several times quicker than the next test
    if not plain and any(getattr(one, "ndim", isinstance(one, list | tuple)) for one in values):
        raise ValueError("bias must map each id to one number; pass bias_ids for a table")
    return values, list(bias)


def device_index(device: object) -> int:
    """The number of the GPU that `device` names, `ON_ANY_GPU` or `ON_CPU`."""
    match = re.fullmatch(r"(cpu)(?::0)?|cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        error = ValueError if isinstance(device, str) or hasattr(device, "type") else TypeError
        raise error(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r}")
    return ON_CPU if match[1] else int(match[2] or ON_ANY_GPU)


def stream_handle(stream: Any) -> int:
    """The `cudaStream_t` of a stream object."""
    if hasattr(stream, "__cuda_stream__"):
        return operator.index(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):  # older PyTorch, older CuPy
        if hasattr(stream, name):
            return operator.index(getattr(stream, name))
    if isinstance(stream, np.integer):
        return int(stream)
    raise TypeError(f"stream must be a CUDA stream or its integer handle, got {stream!r}")


# The next two get views that stand for an array's addresses, and must never be read.


def overlap(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays share a byte. Layouts too tangled to decide are taken to."""
    try:
        return np.shares_memory(first, second, max_work=10**6)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two elements share a byte."""
    # Only the difference of two indices matters, and it has a first axis that is not 0.
    for axis in range(array.ndim):
        rest = array[(0,) * axis]
        if overlap(rest[:1], rest[1:]):
            return True
    return False

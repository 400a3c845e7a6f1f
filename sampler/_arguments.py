"""The extension's handling of the rarer forms of arguments, where speed matters less."""

import operator
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

ON_CPU = -2
ON_ANY_GPU = -1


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


def is_binary(ids: NDArray[Any]) -> bool:
    """Whether all entries are 0 or 1. Real ids nearly always show it at once."""
    return all(part.min() >= 0 and part.max() <= 1 for part in (ids[..., :4], ids))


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

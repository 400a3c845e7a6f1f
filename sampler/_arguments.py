"""The extension's handling of the rarer forms of arguments, where speed matters less."""

import operator
import re
from typing import Any

import numpy as np

# SAMPLER_CPU and SAMPLER_ANY_GPU of sampler.h.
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

"""Launches a kernel of a cubin on PyTorch's current stream, through CUDA's own Python bindings."""

import ctypes
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ..calls import Call


def checked(name: str, *arguments: Any) -> Any:
    status, *results = getattr(import_module("cuda.bindings.driver"), name)(*arguments)
    if status:
        raise RuntimeError(f"{name} failed with {status!r}")
    return results[0] if results else None


@cache
def load(cubin: Path) -> Any:
    torch.zeros(1, device="cuda")  # makes the context
    return checked("cuModuleLoad", bytes(cubin))


def launcher(
    cubin: Path,
    symbol: str,
    blocks: int,
    threads: int,
    cluster_blocks: int,
    shared_bytes: int,
    parameters: bytes,
    starts_early: bool = False,
) -> Call:
    """`starts_early` asks for programmatic dependent launch."""
    cuda = import_module("cuda.bindings.driver")
    function = checked("cuModuleGetFunction", load(cubin), symbol.encode())
    limits = {"MAX_DYNAMIC_SHARED_SIZE_BYTES": shared_bytes, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": 1}
    for name, value in limits.items():
        attribute = getattr(cuda.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        checked("cuFuncSetAttribute", function, attribute, value)

    early, cluster = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
    early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = starts_early
    cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x = cluster_blocks
    cluster.value.clusterDim.y = cluster.value.clusterDim.z = 1
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.blockDimX, config.sharedMemBytes = blocks, threads, shared_bytes
    config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.attrs, config.numAttrs = [early, cluster], 1 + (cluster_blocks > 1)
    config.hStream = cuda.CUstream(torch.cuda.current_stream().cuda_stream)
    buffer, size = ctypes.create_string_buffer(parameters), ctypes.c_size_t(len(parameters))

    def launch() -> None:
        # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END.
        extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 0)
        checked("cuLaunchKernelEx", config, function, 0, ctypes.addressof(extra))

    return launch

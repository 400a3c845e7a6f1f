"""Runs the real CUDA kernels and their host code on the CPU, more strictly than a GPU would.

    gpu = emulator.load()
    with emulator.configured(card="T4", order="reverse"):
        tokens = gpu.sample(emulator.to_device(logits), top_k=50, seed=1).numpy()

A fault is raised by the next wait for a stream, as a RuntimeError. See docs/gpu.md.
"""

from .build import SANITIZED
from .runtime import CARDS, Fault, Graph, Stream, configured, counting, load, synchronize
from .tensors import PlainTensor, Tensor, from_dlpack, to_device

__all__ = [
    "CARDS",
    "SANITIZED",
    "Fault",
    "Graph",
    "PlainTensor",
    "Stream",
    "Tensor",
    "configured",
    "counting",
    "from_dlpack",
    "load",
    "synchronize",
    "to_device",
]

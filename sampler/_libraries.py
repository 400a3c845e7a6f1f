"""What the extension must know about array libraries, beyond what DLPack tells it.

A library is recognised by the types that the caller hands over, so none is ever imported first.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

DLPACK_VERSION = (1, 3)
DLPACK_GPU_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
LEGACY_STREAM = 1
NO_ORDERING = -1


class Library(NamedTuple):
    """Hooks for the types of one library; None where it needs none."""

    current_stream: Callable[[int], int] | None = None
    #: Allocates from (shape, dtype's name, GPU), in a way that the library's graphs can capture.
    empty_on_gpu: Callable[[tuple[int, ...], str, int], Any] | None = None
    from_dlpack: Callable[[Any], Any] | None = None
    detach: Callable[[Any], Any] | None = None
    is_negated: Callable[[Any], bool] | None = None
    resolve_negation: Callable[[Any], Any] | None = None
    #: Tells the library that an array was written behind its back.
    note_write: Callable[[Any], None] | None = None
    is_immutable: bool = False
    #: Only for a generator of random numbers.
    next_seed: Callable[[Any], int] | None = None


def _torch_array(torch: Any) -> Library:
    gpu = cache(lambda index: torch.device("cuda", index))
    return Library(
        current_stream=lambda device: torch.cuda.current_stream(device).cuda_stream,
        # A tensor that came through DLPack would ignore `record_stream`.
        empty_on_gpu=lambda shape, dtype, device: torch.empty(
            size=shape, dtype=getattr(torch, dtype), device=gpu(device)
        ),
        from_dlpack=torch.from_dlpack,
        detach=torch.Tensor.detach,
        is_negated=torch.Tensor.is_neg,
        resolve_negation=torch.Tensor.resolve_neg,
        note_write=torch.autograd.graph.increment_version,
    )


def _cupy_array(cupy: Any) -> Library:
    def empty_on_gpu(shape: tuple[int, ...], dtype: str, device: int) -> Any:
        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype)

    return Library(
        current_stream=lambda device: cupy.cuda.get_current_stream(device).ptr,
        empty_on_gpu=empty_on_gpu,
    )


class JaxCopier:
    """Copies GPU results into JAX's own memory, and keeps each until its copy is done.

    JAX lets go of borrowed GPU memory once its last use is queued, on a stream that it never names.
    """

    def __init__(self, jax: Any) -> None:
        self._jax = jax
        # The second result is ready when the first is, and no caller can delete or donate it.
        self._copy = jax.jit(lambda array: (jax.numpy.copy(array), jax.numpy.zeros(())))
        self._in_use: dict[int, tuple[Any, Any]] = {}

    def __call__(self, result: Any) -> Any:
        for key, (_, done) in self._in_use.copy().items():
            if done.is_ready():
                self._in_use.pop(key, None)
        with self._jax.ensure_compile_time_eval():
            copy, done = self._copy(self._jax.numpy.from_dlpack(result))
        self._in_use[id(done)] = result, done
        return copy


def _jax_array(jax: Any) -> Library:
    copy = JaxCopier(jax)

    def from_dlpack(result: Any) -> Any:
        on_gpu = result.__dlpack_device__()[0] in DLPACK_GPU_DEVICES
        return copy(result) if on_gpu else jax.numpy.from_dlpack(result)

    return Library(from_dlpack=from_dlpack, is_immutable=True)


def _numpy_generator(numpy: Any) -> Library:
    def next_seed(generator: Any) -> int:
        bits = generator.bit_generator
        seed: int = bits.random_raw()
        if isinstance(bits, numpy.random.MT19937):  # its words have only 32 bits
            seed = seed << 32 | bits.random_raw()
        return seed

    return Library(next_seed=next_seed)


def _torch_generator(torch: Any) -> Library:
    def next_seed(generator: Any) -> int:
        if generator.device.type != "cuda":
            word = torch.empty(size=(), dtype=torch.int64, device=generator.device)
            return int(word.random_(generator=generator))
        # Drawing would wait for the GPU, but this generator's state is a counter on the host.
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # one Philox block, the least that PyTorch allows
        return int(generator.initial_seed() + (offset + 1) * 0x9E3779B97F4A7C15)

    return Library(next_seed=next_seed)


_KNOWN_TYPES = [
    ("torch", "Tensor", _torch_array),
    ("torch", "Generator", _torch_generator),
    ("cupy", "ndarray", _cupy_array),
    ("jax", "Array", _jax_array),
    ("numpy.random", "Generator", _numpy_generator),
]
_UNKNOWN = Library()


@cache
def _hooks(make: Callable[[Any], Library], package: str) -> Library:
    return make(sys.modules[package])


def library_of(kind: type) -> Library:
    """The hooks for objects of this type."""
    for module, name, make in _KNOWN_TYPES:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return _hooks(make, module.partition(".")[0])
    return _UNKNOWN


def export(array: Any, stream: int) -> tuple[object, int | None]:
    """A DLPack capsule, and the stream that its memory belongs to.

    Where that stream is unknown, the producer is asked to make the array ready on `stream`.
    """
    library = library_of(type(array))
    if library.detach:
        array = library.detach(array)
    kind, device = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    own_stream: int | None
    if kind not in DLPACK_GPU_DEVICES:
        own_stream, request = LEGACY_STREAM, {}
    elif library.current_stream:
        own_stream, request = library.current_stream(device), {"stream": NO_ORDERING}
    else:
        own_stream, request = None, {"stream": stream or LEGACY_STREAM}
    try:
        return array.__dlpack__(max_version=DLPACK_VERSION, **request), own_stream
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(**request), own_stream

"""What the extension must know about array libraries, beyond what DLPack tells it.

A library is recognised by the types that the caller hands over, so none is ever imported first.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ._handover import Handover
from ._tensors import Tensors

DLPACK_VERSION = (1, 3)
DLPACK_GPU_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
LEGACY_STREAM = 1
NO_ORDERING = -1
ODD_MULTIPLIER = 0x9E3779B97F4A7C15


class Library(NamedTuple):
    """Hooks for the types of one library; None where it needs none."""

    current_stream: Callable[[int], int] | None = None
    #: A context in which a GPU is the current one, for a library that exports from no other.
    on_gpu: Callable[[int], AbstractContextManager[Any]] | None = None
    #: Allocates from (shape, dtype's name, GPU), in a way that the library's graphs can capture.
    empty_on_gpu: Callable[[tuple[int, ...], str, int], Any] | None = None
    from_dlpack: Callable[[Any], Any] | None = None
    detach: Callable[[Any], Any] | None = None
    #: These give the array to export in place of an argument, or of an `out`, or say why not.
    readable: Callable[[Any], Any] | None = None
    writable: Callable[[Any], Any] | None = None
    #: For an array inside a list.
    to_numpy: Callable[[Any], Any] | None = None
    #: Tells the library that an array was written behind its back.
    note_write: Callable[[Any], None] | None = None
    is_immutable: bool = False
    #: Only for a generator of random numbers.
    next_seed: Callable[[Any], int] | None = None
    #: The integer or integers that an object stands for as `seed`.
    as_seeds: Callable[[Any], Any] | None = None


def _torch_array(torch: Any) -> Library:
    gpu = cache(lambda index: torch.device("cuda", index))
    tensors = Tensors(torch)
    return Library(
        current_stream=lambda device: torch.cuda.current_stream(device).cuda_stream,
        on_gpu=lambda device: torch.cuda.device(device),
        # A tensor that came through DLPack would ignore `record_stream`.
        empty_on_gpu=lambda shape, dtype, device: torch.empty(
            size=shape, dtype=getattr(torch, dtype), device=gpu(device)
        ),
        from_dlpack=torch.from_dlpack,
        detach=torch.Tensor.detach,
        readable=tensors.readable,
        writable=tensors.writable,
        to_numpy=tensors.to_numpy,
        note_write=tensors.note_write,
    )


def _handing_over(module: str) -> Callable[[Any], Any]:
    def hook(_: Any) -> Any:
        raise Handover(module)

    return hook


def _dtensor(_: Any) -> Library:
    hook = _handing_over("sampler.distributed._dtensors")
    return _hooks(_torch_array, "torch")._replace(readable=hook)


def _jax_tracer(_: Any) -> Library:
    hook = _handing_over("sampler._jax")
    return Library(readable=hook, writable=hook, to_numpy=hook, as_seeds=hook)


def _cupy_array(cupy: Any) -> Library:
    def empty_on_gpu(shape: tuple[int, ...], dtype: str, device: int) -> Any:
        with cupy.cuda.Device(device):
            return cupy.empty(shape, dtype)

    return Library(
        current_stream=lambda device: cupy.cuda.get_current_stream(device).ptr,
        empty_on_gpu=empty_on_gpu,
        to_numpy=lambda array: array.get(),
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

    return Library(from_dlpack=from_dlpack, is_immutable=True, as_seeds=partial(_jax_seeds, jax))


def _jax_seeds(jax: Any, array: Any) -> Any:
    """One seed for each key of either kind. Other arrays are seeds already."""
    if array.dtype != np.uint32 and not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array
    try:
        words = np.asarray(jax.random.key_data(array), np.uint64)
    except TypeError:  # its last axis has not the length of a raw key
        return array
    # A key of two words is its seed, so that `key(n)` draws as n does. Longer ones are folded.
    seeds = np.zeros((*words.shape[:-1], 1), np.uint64)
    for at in range(words.shape[-1]):
        if at % 2 == 0:
            seeds *= np.uint64(ODD_MULTIPLIER)
        seeds += words[..., at : at + 1] << np.uint64(0 if at % 2 else 32)
    return seeds[..., 0] if words.ndim > 1 else seeds.item()


def _next_word(bits: Any) -> int:
    word: int = bits.random_raw()
    if isinstance(bits, np.random.MT19937):  # its words have only 32 bits
        word = word << 32 | bits.random_raw()
    return word


def _generator(next_seed: Callable[[Any], int]) -> Callable[[Any], Library]:
    return lambda _: Library(next_seed=next_seed)


def _seed_sequence(_: Any) -> Library:
    return Library(as_seeds=lambda sequence: sequence.generate_state(1, np.uint64).item())


def _torch_generator(torch: Any) -> Library:
    def next_seed(generator: Any) -> int:
        if generator.device.type != "cuda":
            word = torch.empty(size=(), dtype=torch.int64, device=generator.device)
            return int(word.random_(generator=generator))
        # Drawing would wait for the GPU, but this generator's state is a counter on the host.
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # one Philox block, the least that PyTorch allows
        return int(generator.initial_seed() + (offset + 1) * ODD_MULTIPLIER)

    return Library(next_seed=next_seed)


_KNOWN_TYPES = [
    ("torch.distributed.tensor", "DTensor", _dtensor),
    ("torch", "Tensor", _torch_array),
    ("torch", "Generator", _torch_generator),
    ("cupy", "ndarray", _cupy_array),
    ("jax.core", "Tracer", _jax_tracer),
    ("jax", "Array", _jax_array),
    ("numpy.random", "Generator", _generator(lambda source: _next_word(source.bit_generator))),
    ("numpy.random", "BitGenerator", _generator(_next_word)),
    ("numpy.random", "RandomState", _generator(lambda source: int.from_bytes(source.bytes(8)))),
    ("numpy.random", "SeedSequence", _seed_sequence),
    ("random", "Random", _generator(lambda source: source.getrandbits(64))),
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
    with library.on_gpu(device) if library.on_gpu and request else nullcontext():
        try:
            return array.__dlpack__(max_version=DLPACK_VERSION, **request), own_stream
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(**request), own_stream

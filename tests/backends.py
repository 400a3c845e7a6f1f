"""The places where a call can run, behind one NumPy interface.

`backend.sample(...)` and its siblings take and return NumPy arrays. On the way every call proves:

- its arrays sit between guard zones, and nothing but its outputs changes;
- `out` and `out_dist` start poisoned, and every element of them is written;
- its results have the same bits on the back end's witnesses: for `cpu` every other instruction
  set, and for a GPU the CPU.
"""

from dataclasses import dataclass, replace
from functools import cache, partialmethod

import emulator
import numpy as np
from numpy.lib.array_utils import byte_bounds

import sampler

GUARD = 256  # bytes on each side; also the alignment that a copy shares with its original
USUAL_ISA = sampler.info()["cpu_isa"]
OUTPUTS = ("out", "out_dist", "out_saved")


def assert_same_bits(actual, expected, what="results"):
    """Compare two arrays, or two tuples of arrays."""
    if isinstance(expected, tuple):
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_bits(*pair, f"{what}[{number}]")
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    differ = actual.view(f"u{actual.itemsize}") != expected.view(f"u{actual.itemsize}")
    if differ.any():
        at = tuple(np.argwhere(np.atleast_1d(differ))[0].tolist())[: actual.ndim]
        raise AssertionError(
            f"{what} differ in {differ.sum()} of {differ.size} places; "
            f"at {at}, {actual[at]!r} should be {expected[at]!r}"
        )


class Guarded:
    """A copy of an array, with its strides and alignment, in a buffer that is otherwise poison."""

    def __init__(self, array, is_input):
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        start = GUARD + low % GUARD
        self.array = array
        self.offset = start + array.ctypes.data - low
        # Poison reads as NaN, or as an id far out of range.
        self.poison = 0x7E if array.dtype.kind in "iu" else 0xFF
        self.bytes = aligned_bytes(start + high - low + GUARD)
        self.bytes[:] = self.poison
        if is_input:
            self.view(self.bytes)[...] = array

    def view(self, buffer):
        array = self.array
        return np.ndarray(array.shape, array.dtype, buffer, self.offset, array.strides)

    def take_output(self, after):
        result = self.view(after)
        poison = np.full(result.itemsize, self.poison, np.uint8).view(f"u{result.itemsize}")
        assert not np.any(result.view(poison.dtype) == poison), "an output was left unwritten"
        self.view(self.bytes)[...] = result


def aligned_bytes(size):
    spare = np.empty(size + GUARD, np.uint8)
    return spare[-spare.ctypes.data % GUARD :][:size]


@dataclass(frozen=True)
class Host:
    """A module, given arrays in host memory."""

    name: str
    module: object
    device: str | None = None

    def upload(self, guarded):
        buffer = aligned_bytes(guarded.bytes.size)
        buffer[:] = guarded.bytes
        return buffer, guarded.view(buffer)

    def download(self, array):
        return np.asarray(array)

    def run(self, function, *args, **kwargs):
        """Call `function` on guarded copies of the arrays."""
        arguments = dict(enumerate(args)) | kwargs
        arrays = {key: value for key, value in arguments.items() if isinstance(value, np.ndarray)}
        inputs = {id(array) for key, array in arrays.items() if key not in OUTPUTS}
        outputs = {id(array) for key, array in arrays.items() if key in OUTPUTS}
        guarded = {id(array): Guarded(array, id(array) in inputs) for array in arrays.values()}
        buffers, views = {}, {}
        for identity, copy in guarded.items():
            buffers[identity], views[identity] = self.upload(copy)
        arguments |= {key: views[id(array)] for key, array in arrays.items()}

        positional = [arguments.pop(place) for place in range(len(args))]
        if self.device:
            arguments["device"] = self.device
        results = getattr(self.module, function)(*positional, **arguments)

        for key, array in arrays.items():
            after = self.download(buffers[id(array)])
            if id(array) in outputs:
                guarded[id(array)].take_output(after)
            assert np.array_equal(after, guarded[id(array)].bytes), f"stray write at argument {key}"

        if isinstance(kwargs.get("out_saved"), np.ndarray):  # which no call returns
            copy = guarded[id(kwargs["out_saved"])]
            kwargs["out_saved"][...] = copy.view(copy.bytes)

        def fetch(result):
            if isinstance(result, tuple):
                return getattr(type(result), "_make", type(result))(tuple(map(fetch, result)))
            for identity, copy in guarded.items():
                if result is views[identity]:
                    return copy.view(copy.bytes)
            return self.download(result)

        return fetch(results)


def fits_dlpack(array):
    whole_elements = not any(size % array.itemsize for size in (array.ctypes.data, *array.strides))
    return whole_elements and array.dtype.isnative


class Device(Host):
    """A module, given arrays in a GPU's memory. Those that cannot live there go by `device=`."""

    def upload(self, guarded):
        buffer, address = self.copy_to_device(guarded.bytes)
        like = guarded.array
        layout = like.dtype, like.shape, like.strides
        return buffer, self.tensor_type(address + guarded.offset, *layout, buffer, self.gpu(buffer))

    def run(self, function, *args, **kwargs):
        arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray)]
        if isinstance(args[0], np.ndarray) and all(map(fits_dlpack, arrays)):
            return super().run(function, *args, **kwargs)
        return Host(self.name, self.module, "cuda").run(function, *args, **kwargs)


class Emulated(Device):
    tensor_type = emulator.Tensor

    def copy_to_device(self, buffer):
        tensor = emulator.to_device(buffer)
        return tensor, tensor.address

    def gpu(self, buffer):
        return buffer.device

    def download(self, array):
        return array.numpy()


class Cuda(Device):
    tensor_type = emulator.PlainTensor  # PyTorch's own cannot have negative strides

    def copy_to_device(self, buffer):
        import torch

        tensor = torch.from_numpy(buffer).cuda()
        return tensor, tensor.data_ptr()

    def gpu(self, buffer):
        return buffer.device.index

    def download(self, array):
        import ml_dtypes
        import torch

        tensor = torch.from_dlpack(array).cpu()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()


@dataclass(frozen=True)
class Backend:
    engine: Host
    witnesses: tuple[Host, ...]

    @property
    def on_gpu(self):
        return isinstance(self.engine, Device)

    @property
    def alone(self):
        """The same back end without witnesses, for calls that no other could repeat."""
        return replace(self, witnesses=())

    def size(self, usual, emulated):
        """The emulator is about a thousand times slower, so it gets smaller cases."""
        return emulated if isinstance(self.engine, Emulated) else usual

    def thin(self, cases, rng, emulated):
        """All the cases, or a few random ones on the emulator."""
        cases = list(cases)
        chosen = rng.permutation(len(cases))[: self.size(len(cases), emulated)]
        return [cases[number] for number in sorted(chosen)]

    def call(self, function, *args, **kwargs):
        results = self.engine.run(function, *args, **kwargs)
        saved = np.copy(kwargs.get("out_saved", 0))
        for witness in self.witnesses:
            expected = witness.run(function, *args, **kwargs)
            what = f"{function} on {self.engine.name} and {witness.name}"
            assert_same_bits(results, expected, what)
            assert np.array_equal(saved, kwargs.get("out_saved", 0)), what
        return results

    sample = partialmethod(call, "sample")
    masked_probs = partialmethod(call, "masked_probs")
    mask_logits = partialmethod(call, "mask_logits")
    softmax = partialmethod(call, "softmax")
    log_softmax = partialmethod(call, "log_softmax")
    logprobs = partialmethod(call, "logprobs")
    logprobs_backward = partialmethod(call, "logprobs_backward")
    step = partialmethod(call, "step")
    verify_draft = partialmethod(call, "verify_draft")
    verify_tree = partialmethod(call, "verify_tree")


class WithIsa:
    """The package's functions on another instruction set."""

    def __init__(self, isa):
        self.isa = isa

    def __getattr__(self, function):
        def call(*args, **kwargs):
            sampler._core._set_cpu_isa(self.isa)
            try:
                return getattr(sampler._core, function)(*args, **kwargs)
            finally:
                sampler._core._set_cpu_isa(USUAL_ISA)

        return call


def available():
    return ["cpu", "emulated"] + ["cuda"] * bool(sampler.info()["gpus"])


@cache
def load(name):
    cpu = Host(USUAL_ISA, sampler._core)
    if name == "cpu":
        others = [isa for isa in sampler.info()["cpu_isas"] if isa != cpu.name]
        return Backend(cpu, tuple(Host(isa, WithIsa(isa)) for isa in others))
    if name == "emulated":
        return Backend(Emulated(name, emulator.load()), (cpu,))
    if name == "cuda":
        return Backend(Cuda(name, sampler._core), (cpu,))
    raise ValueError(f"--backends takes cpu, emulated and cuda, got {name!r}")

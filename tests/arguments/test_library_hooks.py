"""The routes that CuPy and JAX take on a GPU. Neither library can use an emulated one, so each is
played by a module with the few names that `sampler._libraries` asks for."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import emulator
import numpy as np
import pytest
from emulator import runtime

import sampler
from sampler import _libraries

LOGITS = np.random.default_rng(0).normal(0, 2, (3, 100)).astype(np.float32)
TOKENS = sampler.sample(LOGITS, seed=7).tolist()


class Array(emulator.PlainTensor):
    pass


def empty(shape, dtype):
    return emulator.to_device(np.zeros(shape, dtype), tensor_type=Array)


class Jax:
    """Like XLA, names one stream to producers and computes on another, and lets go of an array
    once its last use is queued."""

    Array = Array
    ensure_compile_time_eval = nullcontext

    def __init__(self):
        self.numpy = self
        self.arrivals, self.compute = emulator.Stream(), emulator.Stream()

    def from_dlpack(self, producer):
        with self.arrivals:
            tensor = emulator.from_dlpack(producer)
        self.compute.wait_stream(self.arrivals)
        return Array.over(tensor.view, tensor.dtype, tensor.device)

    def copy(self, array):
        with self.compute:
            copy = empty(array.shape, array.dtype)
        stream = self.compute.cuda_stream
        runtime.machine().queue_copy(copy.address, array.address, array.view.nbytes, stream)
        return copy

    def zeros(self, shape):
        with self.compute:
            result = emulator.to_device(np.ones(shape))
            result.assign(0)
        return SimpleNamespace(is_ready=lambda: not result.peek().any())

    def jit(self, function):
        return function


def get_current_stream(device):
    return SimpleNamespace(ptr=runtime.current_stream(device))


STAND_INS = {
    "cupy": lambda: SimpleNamespace(
        ndarray=Array,
        empty=empty,
        cuda=SimpleNamespace(Device=runtime.on_device, get_current_stream=get_current_stream),
    ),
    "jax": Jax,
}


@pytest.fixture
def pending_logits(request, monkeypatch):
    """Makes logits of the library that hold zeros until the current stream has run."""
    monkeypatch.setitem(sys.modules, request.param, STAND_INS[request.param]())
    kind = type("Logits", (Array,), {})  # a new type, so that its library is looked up anew

    def make():
        logits = emulator.to_device(np.zeros_like(LOGITS), tensor_type=kind)
        logits.assign(LOGITS)
        return logits

    _libraries._hooks.cache_clear()
    yield make
    _libraries._hooks.cache_clear()


@pytest.mark.parametrize("pending_logits", STAND_INS, indirect=True)
@pytest.mark.parametrize("side_stream", [False, True])
def test_results_have_the_librarys_type_and_are_ready_on_its_stream(pending_logits, side_stream):
    stream = emulator.Stream() if side_stream else None
    with getattr(sys.modules.get("jax"), "compute", emulator.Stream()):
        tokens = emulator.load().sample(pending_logits(), seed=7, stream=stream)
        assert isinstance(tokens, Array)
        assert tokens.numpy().tolist() == TOKENS


@pytest.mark.parametrize("pending_logits", ["jax"], indirect=True)
def test_a_result_outlives_jaxs_queued_reads_and_no_more(pending_logits):
    jax, library, logits = sys.modules["jax"], emulator.load(), pending_logits()
    with emulator.counting() as counted:
        for _ in range(4):
            tokens = jax.copy(library.sample(logits, seed=7))
            library.sample(logits, seed=8)
            runtime.finish(0, runtime.LEGACY_STREAM)  # the stream that frees results
            with jax.compute:
                assert tokens.numpy().tolist() == TOKENS
        del tokens
    assert counted.allocations <= 4  # the last two results, and the marks of their copies


@pytest.mark.parametrize("pending_logits", ["cupy"], indirect=True)
def test_cupy_allocates_results_in_a_capture(pending_logits):
    logits = pending_logits()
    with emulator.Graph() as graph:
        tokens = emulator.load().sample(logits, temperature=0)
    graph.replay()
    assert tokens.numpy().tolist() == LOGITS.argmax(-1).tolist()


def test_a_library_that_exports_only_from_the_current_gpu_has_it_made_current(monkeypatch):
    """As PyTorch does, where it has no C exchange API."""

    class Picky(Array):
        def __dlpack__(self, **request):
            assert runtime.current_device() == self.device
            return super().__dlpack__(**request)

    library = _libraries.Library(current_stream=runtime.current_stream, on_gpu=runtime.on_device)
    monkeypatch.setattr(_libraries, "library_of", lambda _: library)
    _libraries.export(emulator.to_device(LOGITS, device=1, tensor_type=Picky), 0)
    assert runtime.current_device() == 0

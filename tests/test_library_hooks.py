"""The routes that CuPy and JAX take on a GPU. Neither library can use an emulated one, so each is
played by a module with the few names that `sampler._libraries` asks for."""

import sys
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


def from_dlpack(producer):
    tensor = emulator.from_dlpack(producer)
    return Array.over(tensor.view, tensor.dtype, tensor.device)


def get_current_stream(device):
    return SimpleNamespace(ptr=runtime.current_stream(device))


STAND_INS = {
    "cupy": SimpleNamespace(
        ndarray=Array,
        empty=empty,
        cuda=SimpleNamespace(Device=runtime.on_device, get_current_stream=get_current_stream),
    ),
    "jax": SimpleNamespace(Array=Array, numpy=SimpleNamespace(from_dlpack=from_dlpack)),
}


@pytest.fixture
def pending_logits(request, monkeypatch):
    """Makes logits of the library that hold zeros until the current stream has run."""
    monkeypatch.setitem(sys.modules, request.param, STAND_INS[request.param])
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
    with emulator.Stream():
        tokens = emulator.load().sample(pending_logits(), seed=7, stream=stream)
        assert isinstance(tokens, Array)
        assert tokens.numpy().tolist() == TOKENS


@pytest.mark.parametrize("pending_logits", ["cupy"], indirect=True)
def test_cupy_allocates_results_in_a_capture(pending_logits):
    logits = pending_logits()
    with emulator.Graph() as graph:
        tokens = emulator.load().sample(logits, temperature=0)
    graph.replay()
    assert tokens.numpy().tolist() == LOGITS.argmax(-1).tolist()

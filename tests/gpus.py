"""An emulated GPU and a real one through PyTorch, behind one interface: the `gpu` fixture."""

from contextlib import contextmanager

import emulator
import ml_dtypes
import numpy as np
import pytest

import sampler


class Emulated:
    name = "emulated"
    Stream = emulator.Stream
    Graph = emulator.Graph
    on_device = staticmethod(emulator.runtime.on_device)
    current_device = staticmethod(emulator.runtime.current_device)
    synchronize = staticmethod(emulator.synchronize)
    configured = staticmethod(emulator.configured)

    def __init__(self):
        self.sampler = emulator.load()

    def upload(self, array, device=None):
        return emulator.to_device(array, device=device)

    def pin(self, array):
        return emulator.to_device(array, "pinned")

    def download(self, tensor):
        return tensor.numpy()

    def assign(self, tensor, values):
        tensor.assign(values)

    def device_of(self, tensor):
        return tensor.device

    def use(self, stream):
        return stream

    def delay(self):
        """Emulated work is always put off."""

    @contextmanager
    def never_waiting(self):
        live = emulator.runtime.machine().counters().contents
        before = live.waits
        yield
        assert live.waits == before


class Cuda:
    name = "cuda"
    sampler = sampler

    def __init__(self):
        import torch

        self.torch = torch
        self.Stream = torch.cuda.Stream
        self.use = torch.cuda.stream
        self.on_device = torch.cuda.device
        self.current_device = torch.cuda.current_device
        self.synchronize = torch.cuda.synchronize

    def from_numpy(self, array):
        array = np.array(array)
        if array.dtype == ml_dtypes.bfloat16:
            return self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(array)

    def upload(self, array, device=None):
        return self.from_numpy(array).cuda(device)

    def pin(self, array):
        return self.from_numpy(array).pin_memory()

    def download(self, tensor):
        if tensor.dtype == self.torch.bfloat16:
            return tensor.view(self.torch.int16).cpu().numpy().view(ml_dtypes.bfloat16)
        return tensor.cpu().numpy()

    def assign(self, tensor, values):
        """Queues a write on the current stream, or writes host memory once the GPU is idle."""
        if not tensor.is_cuda:
            self.synchronize()
        tensor.copy_(self.pin(values), non_blocking=tensor.is_cuda)

    def device_of(self, tensor):
        return tensor.device.index

    def delay(self):
        """Keeps the current stream busy for about a tenth of a second."""
        self.torch.cuda._sleep(200_000_000)

    @contextmanager
    def never_waiting(self):
        self.delay()
        delayed = self.torch.cuda.current_stream().record_event()
        yield
        assert not delayed.query()

    @contextmanager
    def Graph(self, stream=None):
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph, stream=stream):
            yield graph

    @contextmanager
    def configured(self, card=None, order=None, **choices):
        if card not in (None, emulator.CARDS[0]):
            pytest.skip("only the emulator plays other cards")
        sampler._core._set_launch_override(**choices)
        try:
            yield
        finally:
            sampler._core._set_launch_override()


KINDS = {kind.name: kind for kind in (Emulated, Cuda)}

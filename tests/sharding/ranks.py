"""Runs a test on several ranks: real processes, joined by gloo over the loopback interface."""

import atexit
import importlib
import inspect
import multiprocessing
import os
import sys
import tempfile
import traceback
from functools import cache, wraps
from multiprocessing.connection import wait

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed as dist

import sampler
from sampler._results import unpack

WORLD = 4
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
PATIENCE = 120  # seconds


def serve(rank, store, pipe):
    os.environ.update(GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK)
    torch.set_num_threads(1)
    sampler.set_num_threads(1 + rank % 2)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=WORLD)
    # The last ranks, so that a rank in a group is not the one in the world.
    groups = {size: dist.new_group(range(WORLD - size, WORLD)) for size in range(1, WORLD + 1)}
    while True:
        module, name, size, arguments = pipe.recv()
        try:
            getattr(importlib.import_module(module), name).on_one_rank(groups[size], **arguments)
            pipe.send(None)
        except BaseException:
            pipe.send(f"on rank {rank} of the world:\n{traceback.format_exc()}")


class World:
    def __init__(self):
        context = multiprocessing.get_context("forkserver")
        # These take seconds to import, and so are imported once for all ranks.
        heavy = ["torch.distributed.tensor", "torch._dynamo", "scipy.stats", "pytest"]
        context.set_forkserver_preload(heavy)
        self.folder = tempfile.TemporaryDirectory()
        self.pipes, self.processes = [], []
        for rank in range(WORLD):
            ours, theirs = context.Pipe()
            arguments = rank, f"{self.folder.name}/store", theirs
            self.processes.append(context.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
        atexit.register(self.close)

    def run(self, test, size, arguments):
        """The first failure, or None."""
        pending = self.pipes[-size:]
        for pipe in pending:
            pipe.send((test.__module__, test.__name__, size, arguments))
        while pending:
            ready = wait(pending, PATIENCE)
            if not ready:
                return f"{len(pending)} of the ranks were left waiting"
            pending.remove(ready[0])
            try:
                if failure := ready[0].recv():
                    return failure
            except EOFError:
                return "a rank died"
        return None

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.folder.cleanup()


world = cache(World)


def on_ranks(*sizes):
    """The test gets a group of each of these sizes as its first argument, on each of its ranks."""

    def decorate(test):
        @wraps(test)
        def on_all_ranks(ranks, **arguments):
            if failure := world().run(test, ranks, arguments):
                world().close()  # the other ranks may be in a collective
                world.cache_clear()
                pytest.fail(failure, pytrace=False)

        group, *rest = inspect.signature(test).parameters.values()
        on_all_ranks.__signature__ = inspect.Signature([group.replace(name="ranks"), *rest])
        on_all_ranks.on_one_rank = test
        return pytest.mark.parametrize("ranks", sizes)(on_all_ranks)

    return decorate


# ---- For the tests, on each rank ----------------------------------------------------------------


def tensor_of(array):
    array = np.array(array, order="C")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def random_logits(*shape, dtype=torch.float32):
    """The same on every rank."""
    return (3 * torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))).to(dtype)


def columns(logits, group, cuts=None):
    """This rank's, as a view. By default the shards are as even as they can be."""
    return logits.tensor_split(group.size() if cuts is None else list(cuts), -1)[group.rank()]


def assert_same_results(actual, expected):
    assert type(actual) is type(expected)
    for number, pair in enumerate(zip(unpack(actual), unpack(expected), strict=True)):
        ours, theirs = (each.detach() for each in pair)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (number, ours, theirs)
        bits = getattr(torch, f"int{8 * ours.element_size()}")
        assert torch.equal(ours.view(bits), theirs.view(bits)), (number, ours, theirs)

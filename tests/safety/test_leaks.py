"""A million calls, failing ones included, leave no memory, reference or tensor behind."""

import contextlib
import ctypes
import gc
import os
import sys

import numpy as np
import pytest
import torch
from arguments.test_errors import OTHER_REFUSALS, REFUSALS, X
from producers import OldProducer, Producer, Raising

import sampler

x = np.zeros((2, 8), np.float32)
draft = np.zeros((1, 2, 8), np.float32)
ids, out, dense = np.zeros(2, np.int64), np.zeros(2, np.int64), np.zeros((2, 8), np.float32)
swapped, bad, tensor = x.astype(">f4"), x + np.nan, torch.zeros(2, 8)
negated, bias, generator = torch._neg_view(tensor), {1: 0.25}, np.random.default_rng(0)
big_seed, records = 2**63 + 1, np.zeros((8, 2), np.float32)
sequence = np.random.SeedSequence(0)
WATCHED = [x, draft, ids, out, dense, swapped, bad, tensor, negated, bias, generator, big_seed]
WATCHED += [
    records,
    sequence,
    X,
    x.dtype,
    ids.dtype,
    sampler.DLPackArray,
    sampler.Logprobs,
    None,
    True,
    False,
]

QUICK_CALLS = [
    lambda: sampler.sample(x),
    lambda: sampler.sample(x, top_k=ids, seed=big_seed, out=out, out_dist=dense, order="vllm"),
    lambda: sampler.sample(x, seed=generator, emit_dist=True, keep_ties=True),
    lambda: sampler.sample(tensor, indices=ids, slots=ids, emit_dist=True),
    lambda: sampler.softmax(tensor, out=tensor),
    lambda: sampler.softmax(swapped, out=swapped),
    lambda: sampler.logprobs(x, ids, top_n=2),
    lambda: sampler.sample(x.__dlpack__(), emit_dist=True),
    lambda: sampler.sample(x, history=[[1], [2, 3]], top_p=[0.5, 1.0]),
    lambda: sampler.sample(bad, emit_dist=True),
    lambda: sampler.sample(tensor, top_p=2, emit_dist=True),
    lambda: sampler.sample(x.__dlpack__(), top_k=x.__dlpack__()),
]
SLOW_CALLS = [
    lambda: sampler.sample(x, bias=bias, history=[1], seed=[big_seed, -1], device="cpu"),
    lambda: sampler.verify_draft(draft, [[1]], draft[:, :1]),
    lambda: sampler.softmax(negated),
    lambda: sampler.softmax(records[:, 0], out=records[:, 1]),
    lambda: sampler.softmax(x, out=x[::-1]),
    lambda: np.from_dlpack(sampler.softmax(Producer(x)), copy=True),
    lambda: sampler.softmax(OldProducer(x)).__dlpack__(),
    lambda: sampler.softmax(Producer(x, code=99)),
    lambda: sampler.softmax(Raising(BufferError())),
    lambda: sampler.sample(x, bias=[bias, None], allowed_ids=[ids, [1]], seed=sequence),
    lambda: sampler._core._check_arguments("sample", x.__dlpack__(), emit_dist=True),
    sampler.info,
    *(lambda case=case: sampler.sample(**{"logits": X} | case[0]) for case in REFUSALS),
    *(lambda case=case: case[0](sampler) for case in OTHER_REFUSALS),
]


class MallocInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t * 3))


def usage():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    references = np.array([sys.getrefcount(each) for each in WATCHED])
    return references, sys.getallocatedblocks(), mallinfo().used[0]


def repeat(calls, times):
    for call in calls:
        for _ in range(times):
            with contextlib.suppress(TypeError, ValueError):
                call()


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc for the heap's size")
@pytest.mark.parametrize(
    ("calls", "times"), [(QUICK_CALLS, 80_000), (SLOW_CALLS, 2_000)], ids=["quick", "slow"]
)
@pytest.mark.slow
def test_nothing_grows(calls, times):
    if os.environ.get("SAMPLER_SANITIZE"):
        times = 2_000
    repeat(calls, 100)
    before = usage()
    repeat(calls, times)
    references, blocks, heap_bytes = (new - old for new, old in zip(usage(), before, strict=True))
    # A leak on any one path would show at least `times` times over.
    assert abs(references).max() < times / 10
    assert blocks < times / 10
    assert heap_bytes < times * 16

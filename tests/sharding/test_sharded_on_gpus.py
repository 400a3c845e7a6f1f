"""Sharded logits on a real GPU. Each test also runs on the CPU, where nothing is captured."""

import math
from contextlib import ExitStack
from functools import cache
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_results, columns, on_ranks, random_logits

import sampler
from sampler import distributed
from sampler._results import unpack

ROWS, V, PADDING = 5, 9001, 23
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])


def all_results(library, logits, offset, **sharding):
    """Of every route, and last the gradient of their floats."""
    rows = torch.arange(ROWS, device=logits.device)
    draw = {"top_p": 0.9 - rows / 10, "seed": 7, "offset": offset, "invalid_token": -1}
    tokens = library.sample(logits, **draw, **sharding)
    step = library.step(logits, top_n=40, top_k=40, **draw, **sharding)
    results, gradients = [tokens, *step], []
    edits = {"history": step.top_ids, "repetition_penalty": 1.5, "temperature": rows / 2}
    for options in ({}, {"allowed_ids": step.top_ids}, edits, {"top_k": 99}):
        leaf = logits.detach().requires_grad_()
        scores = library.logprobs(leaf, step.tokens, emit_entropy=True, **options, **sharding)
        results += [each.detach() for each in unpack(scores)]
        gradients += torch.autograd.grad((scores[0].logprob + scores[1]).sum(), leaf)
    return tuple(results), torch.stack(gradients)


def batch(number):
    logits = random_logits(ROWS, V, dtype=torch.bfloat16).roll(number, 0)
    logits[number, : V // 2] = -math.inf
    logits[4, -1] = math.nan if number % 2 else 0
    return logits


def padded(logits):
    return torch.nn.functional.pad(logits, (0, PADDING))


def check(found, number, group):
    """Against the unsharded calls on the CPU."""
    results, gradients = all_results(sampler, batch(number), torch.tensor(number))
    assert_same_results(tuple(each.cpu() for each in found[0]), results)
    own = columns(padded(gradients), group)
    torch.testing.assert_close(found[1].cpu(), own, rtol=0, atol=0, equal_nan=True)


@each_device
@on_ranks(3)
def test_ranks_that_share_a_device_through_gloo(group, device):
    for number in range(2):
        shard = columns(padded(batch(number)), group).to(device)
        offset = torch.tensor(number, device=device)
        check(all_results(distributed, shard, offset, group=group, vocab_size=V), number, group)


@cache
def nccl_group_of_one():
    return dist.new_group([dist.get_rank()], backend="nccl", use_local_synchronization=True)


@each_device
@on_ranks(1)
def test_nccl_with_one_rank_in_a_graph(group, device):
    if device == "cuda":
        group = nccl_group_of_one()
    logits, offset = padded(batch(0)).to(device), torch.tensor(0, device=device)

    def run():
        return all_results(distributed, logits, offset, group=group, vocab_size=V)

    with ExitStack() as patches:
        for module in ("_shards", "_calls"):  # one rank would otherwise make the plain call
            target = f"sampler.distributed.{module}.is_alone"
            patches.enter_context(mock.patch(target, return_value=False))
        check(run(), 0, group)
        if device == "cuda":
            graph = torch.cuda.CUDAGraph()
            # NCCL's watchdog asks about events from a thread of its own.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                captured = run()
        for number in range(1, 4):
            logits.copy_(padded(batch(number)))
            offset += 1
            if device == "cuda":
                graph.replay()
            check(captured if device == "cuda" else run(), number, group)

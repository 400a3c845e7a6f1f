"""How much the ranks exchange, and that it never depends on what the logits hold."""

import math
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
import torch
from ranks import assert_same_results, columns, on_ranks, random_logits
from torch.utils._python_dispatch import TorchDispatchMode

import sampler
from benchmarks.sharding import bytes_sent, gathered
from sampler import distributed
from sampler._results import unpack

ROWS, V = 120, 6000
TOKENS = torch.arange(ROWS) * 7
KEPT = (TOKENS[:, None] + 50 * torch.arange(80)) % V
CALLS = {
    "sample": ("sample", {"top_p": torch.full([ROWS], 0.9), "seed": 1, "invalid_token": -1}),
    "step": ("step", {"top_n": 2, "seed": TOKENS, "invalid_token": -1}),
    "logprobs": ("logprobs", {"tokens": TOKENS, "emit_entropy": True, "temperature": 0.7}),
    "filters that are off": ("logprobs", {"tokens": TOKENS, "top_k": -1, "top_p": 1, "min_p": 0.0}),
    "replay": ("logprobs", {"tokens": TOKENS, "emit_entropy": True, "allowed_ids": KEPT}),
    "filtered logprobs": ("logprobs", {"tokens": TOKENS, "top_k": 5000}),
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/io")


def run(name, logits, group):
    function, options = CALLS[name]
    shard = columns(logits, group).detach().requires_grad_(function == "logprobs")
    results = getattr(distributed, function)(shard, group=group, vocab_size=V, **options)
    if function == "logprobs":
        scores, entropy = results if len(results) == 2 else (results, 0)
        (scores.logprob + entropy).sum().backward()
    return results


@on_linux
@on_ranks(2, 3, 4)
def test_bytes_on_the_sockets(group):
    logits = random_logits(ROWS, V, dtype=torch.bfloat16)
    sent = {name: bytes_sent(lambda n=name: run(n, logits, group), group) for name in CALLS}
    by_all_gather = bytes_sent(lambda: gathered(columns(logits, group).contiguous(), group), group)
    assert by_all_gather >= (group.size() - 1) * logits.nbytes
    # Beside the logits go each row's results, and gloo's headers.
    for name in ("sample", "step"):
        results = sum(each.nbytes for each in unpack(run(name, logits, group)))
        beside = (group.size() - 1) * (results + group.size() * 1000)
        assert sent[name] <= by_all_gather / group.size() + beside
    for name in ("logprobs", "filters that are off", "replay"):
        assert sent[name] < 1000 * ROWS


class Recorder(TorchDispatchMode):
    """Lists every operator with the shapes of its tensors."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        leaves = torch.utils._pytree.tree_leaves(args)
        shapes = [each.shape for each in leaves if isinstance(each, torch.Tensor)]
        self.operators.append((str(operator), shapes))
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", CALLS)
@on_ranks(3)
def test_off_the_host_the_work_is_fixed_and_reads_no_value(group, name):
    """The tensors are on the CPU, but take the path of a GPU's, which must suit a CUDA graph."""
    logits = random_logits(ROWS, V)
    hostile = torch.zeros(ROWS, V)
    hostile[1], hostile[2, -1], hostile[3, :3000] = -math.inf, math.nan, -math.inf
    records = []
    with ExitStack() as patches:
        for module in ("_shards", "_rows"):
            patches.enter_context(
                mock.patch(f"sampler.distributed.{module}.on_host", return_value=False)
            )
        run(name, logits, group)  # learns the widths
        for reader in ("tolist", "numpy"):
            patches.enter_context(
                mock.patch.object(torch.Tensor, reader, side_effect=AssertionError)
            )
        for each in (hostile, logits):
            with Recorder() as recorder:
                results = run(name, each, group)
            records.append(recorder.operators)
    function, options = CALLS[name]
    assert_same_results(results, getattr(sampler, function)(logits, **options))
    assert records[0] == records[1]
    operators = [operator for operator, _ in records[0]]
    assert not [each for each in operators if "local_scalar" in each or "nonzero" in each]
    assert sum(each.startswith("c10d.") for each in operators) == 2 + (name == "filtered logprobs")

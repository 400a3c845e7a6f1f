"""Logits that are a DTensor, as a tensor-parallel model gives them."""

import copy
from unittest import mock

import pytest
import torch
from ranks import assert_same_results, on_ranks, random_logits
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import sampler
from sampler import distributed

pytestmark = pytest.mark.slow

V = 1003
TOKENS = torch.tensor([[0, 400, 1002], [-100, 399, 7]])


def spread(logits, mesh, *placements):
    return distribute_tensor(logits.detach(), mesh, placements, src_data_rank=None)


def check_functions(logits, dtensor):
    for function, options in [
        (sampler.sample, {"seed": 3, "top_p": 0.9}),
        (sampler.step, {"seed": 3, "top_n": 2}),
        (sampler.logprobs, {"tokens": TOKENS % logits.shape[-1]}),
    ]:
        assert_same_results(function(dtensor, **options), function(logits, **options))


@on_ranks(1, 2, 3, 4)
def test_the_plain_functions_never_gather_columns(group):
    mesh = DeviceMesh.from_group(group, "cpu")
    for length in (V, 5):  # five columns leave the last of four ranks none
        logits = random_logits(2, 3, length)
        with mock.patch.object(DTensor, "full_tensor", side_effect=AssertionError):
            check_functions(logits, spread(logits, mesh, Shard(2)))


@on_ranks(4)
def test_other_placements_and_functions(group):
    mesh, logits = init_device_mesh("cpu", (2, 2)), random_logits(2, 3, V)
    whole = logits.clone().requires_grad_()
    sampler.logprobs(whole, TOKENS).logprob.sum().backward()
    for placements in [
        (Shard(0), Shard(2)),
        (Shard(2), Replicate()),
        (Shard(2), Shard(2)),
        (Shard(1), Replicate()),
    ]:
        dtensor = spread(logits, mesh, *placements)
        check_functions(logits, dtensor)
        assert_same_results(sampler.softmax(x=dtensor), sampler.softmax(logits))
        tokens = spread(TOKENS, mesh, Shard(0), Replicate())
        sampler.logprobs(dtensor.requires_grad_(), tokens).logprob.sum().backward()
        assert torch.equal(dtensor.grad.full_tensor(), whole.grad)
    quarters = DTensor.from_local(logits / 4, mesh, [Partial(), Partial()])
    check_functions(logits, quarters)


@on_ranks(4)
def test_with_no_seed_the_whole_mesh_agrees(group):
    mesh = init_device_mesh("cpu", (2, 2))
    for placements in [(Replicate(), Shard(1)), (Shard(0), Shard(1)), (Replicate(), Replicate())]:
        logits = spread(torch.zeros(8, V), mesh, *placements)
        tokens = torch.stack([sampler.sample(logits), sampler.step(logits).tokens])
        everyones = [torch.empty_like(tokens) for _ in range(group.size())]
        torch.distributed.all_gather(everyones, tokens, group=group)
        assert all(torch.equal(each, tokens) for each in everyones)
        assert len(tokens.unique()) > 8


@on_ranks(2)
def test_padding_and_a_needless_group(group):
    mesh, logits = DeviceMesh.from_group(group, "cpu"), random_logits(4, V)
    for placement in (Shard(1), Replicate()):
        dtensor = spread(logits, mesh, placement)
        actual = distributed.step(dtensor, vocab_size=400, seed=1)
        assert_same_results(actual, sampler.step(logits[:, :400], seed=1))
    with pytest.raises(TypeError, match="group must be None for a DTensor"):
        distributed.sample(dtensor, group=group)


class Model(torch.nn.Module):
    """Its weights are small integers, so that its sums are exact in any order."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.EmbeddingBag(V, 12, mode="sum")
        self.up = torch.nn.Linear(12, 24, bias=False)
        self.down = torch.nn.Linear(24, 12, bias=False)
        self.head = torch.nn.Linear(12, V, bias=False)
        generator = torch.Generator().manual_seed(0)
        for weight in self.parameters():
            weight.data = torch.randint(-2, 3, weight.shape, generator=generator).float()

    def forward(self, history):
        return self.head(self.down(self.up(self.embed(history[:, -3:])).relu()) / 128)


@torch.no_grad()
def decode(model):
    history, options = torch.arange(5)[:, None], {"top_p": 0.95, "repetition_penalty": 1.3}
    for position in range(16):
        tokens = sampler.sample(model(history), history=history, seed=9, offset=position, **options)
        history = torch.cat([history, tokens[:, None]], 1)
    return history


@on_ranks(2, 3, 4)
def test_a_tensor_parallel_model_decodes_and_trains_as_it_does_unsharded(group):
    model = Model()
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    plan["head"] = ColwiseParallel(use_local_output=False)
    parallel = parallelize_module(copy.deepcopy(model), DeviceMesh.from_group(group, "cpu"), plan)
    text = decode(model)
    assert parallel(text).placements == (Shard(1),)
    assert torch.equal(decode(parallel), text)
    assert len(text.unique()) > 30

    for each in (model, parallel):
        sampler.logprobs(each(text[:, :-1]), text[:, -1]).logprob.sum().backward()
    torch.testing.assert_close(parallel.head.weight.grad.full_tensor(), model.head.weight.grad)
    torch.testing.assert_close(parallel.embed.weight.grad, model.embed.weight.grad)

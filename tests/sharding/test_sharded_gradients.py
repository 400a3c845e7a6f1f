"""Each rank gets its columns of the unsharded call's gradient, bit for bit."""

import math

import pytest
import torch
from random_arguments import each_setting
from ranks import assert_same_results, columns, on_ranks, random_logits

import sampler
from sampler import distributed
from sampler._results import unpack

V, PADDING = 1003, 21
TOKENS = torch.tensor([[0, 400, 1002], [-100, 399, 7]])
SETTINGS = {
    "plain": {},
    "temperatures": {"temperature": torch.tensor([[0.7], [0.0]])},
    "replay": {"allowed_ids": [7, 1002, 0, -1, 400, 399, 7, 650], "temperature": 0.8},
    "edits": {"history": [400, 5, 900], "repetition_penalty": 1.5, "bias": {7: 3.0}},
    "filters": {"top_k": 900, "top_p": 0.999, "top_n": 2},
}


def loss_of(results):
    """Weighs every finite float differently."""
    floats = torch.cat([each.flatten() for each in unpack(results) if each.is_floating_point()])
    return (floats.where(floats.isfinite(), 0) * torch.linspace(-1, 2, len(floats))).sum()


def check_gradient(function, logits, group, *args, cuts=None, part=lambda x: x, **options):
    whole = logits.clone().requires_grad_()
    padded = torch.nn.functional.pad(logits, (0, PADDING), value=math.nan)
    shard = columns(padded, group, cuts).clone().requires_grad_()
    expected = getattr(sampler, function)(part(whole), *args, **options)
    actual = getattr(distributed, function)(
        part(shard), *args, group=group, vocab_size=V, **options
    )
    assert_same_results(actual, expected)
    loss_of(expected).backward()
    loss_of(actual).backward()
    assert whole.grad.any()
    own = columns(torch.nn.functional.pad(whole.grad, (0, PADDING)), group, cuts)
    assert_same_results(shard.grad + 0.0, own + 0.0)  # a zero may have either sign


@pytest.mark.parametrize("setting", SETTINGS)
@on_ranks(1, 2, 3, 4)
def test_logprob_and_entropy(group, setting):
    options = SETTINGS[setting] | {"emit_entropy": True, "part": lambda x: x[:, :-1]}
    for dtype in (torch.float32, torch.bfloat16):
        check_gradient("logprobs", random_logits(2, 4, V, dtype=dtype), group, TOKENS, **options)


@pytest.mark.parametrize("setting", SETTINGS)
@on_ranks(4)
def test_shards_that_are_empty_or_minus_infinity_or_padding(group, setting):
    logits = random_logits(2, 3, V)
    logits[..., :100] = -math.inf
    check_gradient("logprobs", logits, group, TOKENS, cuts=[100, 100, V], **SETTINGS[setting])


@on_ranks(3)
def test_every_filter_and_edit(group):
    logits, seeds = random_logits(8, V), {"seed": 1, "offset": 0}
    logits[:, :7] = 5  # the history's tokens count
    for name, (base, value) in each_setting(V).items():
        options = base | seeds | {name: value}
        step = sampler.step(logits, **options)
        assert not torch.equal(step.entropy, sampler.step(logits, **base, **seeds).entropy), name
        check_gradient("step", logits, group, top_n=2, **options)
        check_gradient("logprobs", logits, group, step.tokens, emit_entropy=True, **options)


@on_ranks(3)
def test_a_step_with_fewer_rows_than_ranks(group):
    check_gradient("step", random_logits(2, V), group, top_p=0.9, seed=1, top_n=3)


@pytest.mark.parametrize("top_k", [0, 5])
@on_ranks(2)
def test_no_gradient_is_dropped_in_silence(group, top_k):
    shard = columns(random_logits(2, V), group).requires_grad_()
    options = {"temperature": torch.ones(2, requires_grad=True), "top_k": top_k}
    scores = distributed.logprobs(shard, [1, 2], group=group, **options)
    with pytest.raises(RuntimeError, match="temperature"):
        scores.logprob.sum().backward()


@on_ranks(2)
def test_the_gradient_may_lie_over_the_logits(group):
    logits = random_logits(2, 3, V)
    check_gradient("logprobs", logits, group, TOKENS, part=torch.clone, grad_in_place=True)
    shard = columns(logits, group).clone().requires_grad_().clone()
    scores = distributed.logprobs(shard, TOKENS, group=group, grad_in_place=True)
    (gradient,) = torch.autograd.grad(scores.logprob.sum(), shard)
    assert gradient.data_ptr() == shard.data_ptr()


@pytest.mark.parametrize("top_k", [0, 5])
@on_ranks(2)
def test_a_second_derivative_is_refused(group, top_k):
    shard = columns(random_logits(2, V), group).requires_grad_()
    loss = distributed.logprobs(shard, [1, 2], group=group, top_k=top_k).logprob.sum()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss, shard, create_graph=True)


@pytest.mark.parametrize("top_k", [0, 5])
@on_ranks(2)
def test_a_rollouts_tokens_may_come_from_inference_mode(group, top_k):
    logits = random_logits(2, V)
    with torch.inference_mode():
        step = sampler.step(logits, top_k=4, top_n=4, seed=1)
        options = {"allowed_ids": step.top_ids, "temperature": torch.ones(2), "top_k": top_k}
    check_gradient("logprobs", logits, group, step.tokens, **options)

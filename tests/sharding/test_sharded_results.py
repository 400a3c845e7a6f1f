"""Every rank gets the bits of the unsharded call."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from random_arguments import SHAPES, random_arguments, random_call
from ranks import assert_same_results, columns, on_ranks, random_logits, tensor_of

import sampler
from sampler import distributed
from sampler.distributed import _sums

V = 1003
BY_SUMS = _sums.NUMBERS | _sums.LISTS | _sums.DENSE
each_function = pytest.mark.parametrize("function", distributed.__all__)


def check(function, logits, group, cuts=None, padding=0, **options):
    padded = torch.nn.functional.pad(logits, (0, padding), value=math.nan)
    sharding = {"group": group, "vocab_size": logits.shape[-1] if padding else None}
    actual = getattr(distributed, function)(columns(padded, group, cuts), **sharding, **options)
    assert_same_results(actual, getattr(sampler, function)(logits, **options))
    return actual


def needs(function, rows):
    return {"tokens": torch.arange(rows) * 97} if function == "logprobs" else {"seed": 5}


def random_layout(rng, length, group):
    """Uneven shards, of which some may be empty or nothing but padding."""
    padding = int(rng.choice([0, 0, 1, length]))
    cuts = np.sort(rng.integers(length + padding + 1, size=group.size() - 1))
    return {"cuts": cuts.tolist(), "padding": padding}


@each_function
@on_ranks(1, 2, 3, 4)
def test_random_calls(group, function):
    for seed in range(100 * group.size(), 100 * group.size() + 15):
        logits, options = random_arguments(function, seed)
        if seed % 2:
            options |= {k: tensor_of(v) for k, v in options.items() if isinstance(v, np.ndarray)}
        layout = random_layout(np.random.default_rng(seed), logits.shape[-1], group)
        check(function, tensor_of(logits), group, **layout, **options)


@on_ranks(2, 3, 4)
def test_random_logprobs_that_move_no_logit(group):
    for seed in range(100 * group.size(), 100 * group.size() + 30):
        call = random_call(seed)
        rng, length, rows = call.rng, call.length, call.random.choice(SHAPES)
        edits = call.edits(rows, rows)
        options = {name: edits[name] for name in edits.keys() & BY_SUMS}
        if "allowed" in options and options["allowed"].dtype != bool:
            del options["allowed"]
        tokens = rng.integers(length, size=rows)
        if "allowed_ids" in options and options["allowed_ids"].shape[-1]:
            tokens = np.where(rng.random(rows) < 0.7, options["allowed_ids"][..., 0], tokens)
        options["tokens"] = np.where(rng.random(rows) < 0.2, rng.choice([-1, -100], rows), tokens)
        options |= {"temperature": rng.choice([0, 1e-40, 0.7, 1, 1, 1e35], rows)}
        options |= random_layout(rng, length, group) | {"emit_entropy": True}
        with mock.patch("sampler.distributed._calls.by_whole_rows", side_effect=AssertionError):
            check("logprobs", tensor_of(call.logits(rows)), group, **options)


@each_function
@on_ranks(4)
def test_fewer_rows_than_ranks(group, function):
    for rows in range(4):
        check(function, random_logits(rows, V), group, top_p=0.9, **needs(function, rows))


@each_function
@on_ranks(3)
def test_a_shard_that_is_all_minus_infinity(group, function):
    logits = random_logits(5, V, dtype=torch.bfloat16)
    logits[:, :400] = -math.inf
    for options in ({}, {"top_p": 0.9}, {"allowed_ids": [3, 399, 400, 1002]}):
        check(function, logits, group, [400, 700], **options, **needs(function, 5))


@on_ranks(3)
def test_lists_and_dicts_name_global_ids(group):
    options = {"temperature": [0, 0, 0, 1], "seed": [1, 2, 3, 2**64 - 1], "presence_penalty": 100}
    options["allowed_ids"] = [[7], {8, 900}, range(V), np.array([5, 600])]
    options["bias"] = [None, {"900": 50}, {1002: 50}, {}]
    options["history"] = [[], [8], [1, 2, 3], [5]]
    tokens = check("sample", random_logits(4, V), group, **options)
    assert tokens.tolist() == [7, 900, 1002, 600]


@on_ranks(2)
def test_out_is_written_and_returned(group):
    logits, options = random_logits(3, V), {"top_k": 9, "seed": 1}
    outs = {"out": torch.zeros(3, 1, dtype=torch.int32), "out_dist": torch.zeros(3, V).half()}
    expected = sampler.sample(logits, **options, **{k: v.clone() for k, v in outs.items()})
    actual = distributed.sample(columns(logits, group), group=group, **options, **outs)
    assert_same_results(actual, expected)
    assert all(ours is given for ours, given in zip(actual, outs.values(), strict=True))


@on_ranks(3)
def test_equal_generators_draw_as_one_does(group):
    logits = random_logits(2, V)  # the last rank has no row, and must still keep in step
    ours, theirs = (torch.Generator().manual_seed(3) for _ in range(2))
    for _ in range(3):
        actual = distributed.sample(columns(logits, group), group=group, seed=ours)
        assert_same_results(actual, sampler.sample(logits, seed=theirs))
    assert torch.equal(ours.get_state(), theirs.get_state())


@on_ranks(2, 4)
def test_ranks_agree_with_no_seed(group):
    shard = columns(torch.zeros(8, V), group)
    tokens = torch.stack([distributed.sample(shard, group=group) for _ in range(4)])
    everyones = [torch.empty_like(tokens) for _ in range(group.size())]
    torch.distributed.all_gather(everyones, tokens, group=group)
    assert all(torch.equal(each, tokens) for each in everyones)
    assert len(tokens.unique()) > 16


@each_function
@on_ranks(2, 4)
def test_a_bad_row_harms_no_other(group, function):
    logits = random_logits(5, V)
    logits[1, -1], logits[2, 0], logits[4] = math.nan, math.inf, -math.inf
    options = needs(function, 5) | ({} if function == "logprobs" else {"invalid_token": -7})
    for more in ({}, {"top_k": 5}, {"allowed_ids": [0, 97, 500, V - 1]}):
        results = check(function, logits, group, **options, **more)
        first = results if function == "sample" else results[0]
        is_bad = first.isnan() if function == "logprobs" else first == -7
        assert is_bad.tolist() == [False, True, True, False, True]


@on_ranks(2, 4)
def test_every_rank_raises_for_the_first_bad_row_and_goes_on(group):
    logits = random_logits(8, V)
    logits[5, 0], logits[7] = math.nan, -math.inf
    with pytest.raises(ValueError, match=r"^row 5 holds NaN or \+inf; pass invalid_token .* rows$"):
        distributed.sample(columns(logits, group), group=group)
    check("sample", logits[:5], group, seed=1)


@on_ranks(2)
def test_every_rank_refuses_a_wrong_call(group):
    shard, rank = columns(random_logits(4, V), group), group.rank()
    for logits, options, error, words in [
        (
            shard,
            {"top_p": [1, 1, 1, 2]},
            ValueError,
            r"top_p must be in \[0, 1\], got 2.0 for row 3",
        ),
        (shard, {"bias": {V: 1}}, ValueError, r"bias's keys must be .* \[0, 1003\)"),
        (shard, {"allowed": shard > 0}, ValueError, "each of a row's 1003 tokens"),
        (shard, {"topk": 1}, TypeError, "did you mean 'top_k'"),
        (shard, {"stream": 0}, TypeError, "take no stream"),
        (shard, {"vocab_size": V + 1}, ValueError, r"vocab_size must be in \[1, 1003\]"),
        (shard, {"vocab_size": 1e3}, TypeError, "vocab_size must be an integer"),
        (shard[rank:], {}, ValueError, r"the same rows on every rank, got \[4, 3\]"),
        (shard.half() if rank else shard.bfloat16(), {}, TypeError, "the same dtype on every rank"),
        (shard.numpy(), {}, TypeError, "must be a PyTorch tensor, got ndarray"),
    ]:
        with pytest.raises(error, match=words):
            distributed.sample(logits, group=group, **options)

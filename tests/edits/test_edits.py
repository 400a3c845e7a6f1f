"""Bias, penalties and grammar masks."""

from itertools import product

import ml_dtypes
import numpy as np
import pytest
from backends import assert_same_bits
from inputs import (
    EDITS,
    FILTERS,
    FLOAT_TYPES,
    LARGEST,
    LAYOUTS,
    bitmask,
    by_row,
    laid_out,
    random_edits,
    rows,
)
from oracle import NO_TOKEN, check_filtering

import sampler
from sampler.reference._batch import Batch


def check_edits(backend, logits, edits, **filters):
    """Edits are exact: the call gives the bits of a plain call on the reference's edited rows."""
    edited = np.float32([row.values for _, row in Batch(logits, edits)]).reshape(logits.shape)
    assert_same_bits(
        check_filtering(backend, logits, seed=1, **edits, **filters),
        sampler.sample(edited, seed=1, emit_dist=True, invalid_token=NO_TOKEN, **filters),
    )


def assert_edited(backend, row, expected, **edits):
    arrays = {
        name: np.array(value) if type(value) is list else value for name, value in edits.items()
    }
    assert_same_bits(
        backend.logprobs(np.float32([row]), 0, top_n=len(row), **arrays),
        sampler.logprobs(np.float32([expected]), 0, top_n=len(row)),
    )
    check_filtering(backend, np.float32([row]), **arrays)


@pytest.mark.parametrize("names", [*((name,) for name in EDITS), EDITS[1:], EDITS], ids="+".join)
@pytest.mark.parametrize("length", [33, 4100, 50_257])
def test_with_every_filter(backend, rng, names, length):
    filters = backend.thin(FILTERS, rng, emulated=2)
    logits = rows("stand-in", rng, len(filters), length, FLOAT_TYPES[rng.integers(3)])
    check_edits(backend, logits, random_edits(rng, names, len(logits), length), **by_row(filters))


def test_bias_forms(backend):
    row, expected = [1, 2, 3, 4], [1, 7, -np.inf, 4]
    assert_edited(backend, row, expected, bias=[[0, 5, -np.inf, 0]])
    assert_edited(backend, row, expected, bias={1: 5, 2: -np.inf})
    assert_edited(backend, row, expected, bias=[[9, -np.inf, np.nan, 5]], bias_ids=[[1, 2, -1, 1]])
    assert_edited(backend, row, row, bias={})


def test_repetition_counts_each_distinct_token_once(backend):
    history = [[0, 0, 1, -1, 2, 0]]
    assert_edited(backend, [4, -4, 0, 4], [2, -8, 0, 4], history=history, repetition_penalty=2)


def test_only_repetition_sees_the_prompt(backend):
    assert_edited(
        backend,
        [8, 8, 8, 8],
        [4, 4 - 1 - 0.25, 4 - 2 - 0.25, 8],
        history=[[0, 1, 1, 2, 2, 3, 10**6]],
        prompt_length=2,
        history_length=5,
        repetition_penalty=2,
        frequency_penalty=1,
        presence_penalty=0.25,
    )


def test_the_bias_comes_before_the_penalties(backend):
    assert_edited(backend, [1, 0], [-4, 0], bias={0: -3}, history=[[0]], repetition_penalty=2)


def test_penalties_with_an_empty_history_do_nothing(backend):
    assert_edited(backend, [1, 2], [1, 2], history=np.empty((1, 0), int), presence_penalty=1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_id_out_of_range_is_named_wherever_it_lies(dtype):
    for length, (name, bad) in product(
        [3, 64, 71], [("history", 10), ("allowed_ids", 10), ("allowed_ids", -2)]
    ):
        for position in range(length):
            ids = np.full(length, 9, dtype)
            ids[position] = bad
            with pytest.raises(ValueError, match=f"{name} .* got {bad} at position {position}"):
                sampler.sample(np.zeros(10), **{"history": [], name: ids}, presence_penalty=1)


def test_a_banned_token_is_minus_infinity_whatever_it_held(backend):
    row, expected = [np.nan, 1, np.inf, 2], [-np.inf, 1, -np.inf, 2]
    assert_edited(backend, row, expected, allowed=np.int32([[0b1010]]), bias={0: np.inf})


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_mask_decides_whether_a_nan_counts_wherever_it_lies(backend, rng, dtype):
    """Beside infinities and huge logits, whose sums and squares must not pass for NaN."""
    length = 1100
    for shift in backend.thin(range(16), rng, emulated=1):
        ids = np.array(backend.thin(range(length), rng, emulated=8))
        logits = rng.choice([-np.inf, 0, ml_dtypes.finfo(dtype).max], (len(ids), length))
        allowed = rng.random(logits.shape) < 0.5
        logits[np.arange(len(ids)), ids] = np.nan
        tokens = backend.sample(
            laid_out(logits.astype(dtype), shift=shift),
            allowed=bitmask(allowed),
            temperature=0,
            invalid_token=NO_TOKEN,
        )
        masked = np.where(allowed, logits, -np.inf)
        expected = np.where(np.isnan(masked).any(axis=1), NO_TOKEN, masked.argmax(axis=1))
        np.testing.assert_array_equal(tokens, expected)


@pytest.mark.parametrize(("words", "kept"), [(2, 64), (3, 70), (6, 70)])
def test_masks_narrower_and_wider_than_the_row(backend, words, kept):
    allowed = np.full((1, words), -1, np.int32)
    _, dist = check_filtering(backend, np.zeros((1, 70), np.float32), allowed=allowed)
    assert np.flatnonzero(dist).tolist() == list(range(kept))


def test_rows_are_judged_after_their_edits(backend):
    logits = np.float32([[LARGEST, 0], [0, -np.inf], [0, -np.inf], [np.nan, 0], [-LARGEST, 0]])
    bias = np.float32([[LARGEST, 0], [0, np.inf], [0, 0], [0, 0], [-LARGEST, 0]])
    allowed = np.int32([[3], [3], [2], [2], [3]])
    tokens, _ = check_filtering(backend, logits, bias=bias, allowed=allowed)
    assert tokens.tolist() == [NO_TOKEN, NO_TOKEN, NO_TOKEN, 1, 1]


def test_a_penalty_may_rescue_or_overflow_a_logit(backend):
    edits = {"history": np.array([[0]]), "repetition_penalty": np.float32([1e-30, 1e30, 1e30])}
    check_edits(backend, np.float32([[1e30, 0], [-1e30, -np.inf], [1e-10, 0]]), edits)


@pytest.mark.parametrize("tokens", ["one", "zipf", "all distinct"])
def test_histories_of_128k_tokens(backend, rng, tokens):
    length, history = 151_936, 131_072
    filters = backend.thin([{}, {"top_k": 50, "top_p": 0.9}, {"top_p": 0.9}], rng, emulated=1)
    edits = random_edits(rng, EDITS[1:], len(filters), length, history)
    edits |= {"history_length": history, "frequency_penalty": 1e-4}
    if tokens != "zipf":
        edits["history"][:] = 1 if tokens == "one" else rng.permutation(length)[:history]
        edits["prompt_length"] = 10
    check_edits(backend, rows("stand-in", rng, len(filters), length), edits, **by_row(filters))


def test_a_bias_for_every_id_and_many_repeats(backend, rng):
    ids = rng.integers(-1, 20_000, (1, 60_000))
    edits = {"bias_ids": ids, "bias": rng.normal(0, 3, ids.shape).astype(np.float32)}
    check_edits(backend, rows("flat", rng, 1, 20_000), edits, top_k=300)


def test_edits_that_upend_the_ranking(backend, rng):
    """The likely tokens are banned or penalised, and unlikely ones are raised."""
    filters = backend.thin(FILTERS, rng, emulated=3)
    logits = rows("stand-in", rng, len(filters), 32_000)
    ranking = np.argsort(-logits)
    edits = {
        "allowed": bitmask(logits < logits[np.arange(len(logits)), ranking[:, 300], None]),
        "history": ranking[:, 300:3000],
        "presence_penalty": 50,
        "bias_ids": ranking[:, -20:],
        "bias": np.full((len(logits), 20), 25.0),
    }
    check_edits(backend, logits, edits, **by_row(filters))


def test_types_and_layouts_of_edits(backend, rng):
    cases = product([np.int16, np.int32, np.int64], [*FLOAT_TYPES, np.float64], LAYOUTS.values())
    for id_type, value_type, layout in backend.thin(cases, rng, emulated=6):
        edits = random_edits(rng, EDITS[rng.integers(2) :], 2, 700, history=90)
        for name in edits.keys() & {"bias", "bias_ids", "history", "allowed"}:
            dtype = {"bias": value_type, "allowed": np.int32}.get(name, id_type)
            edits[name] = laid_out(edits[name].astype(dtype), **layout)
        check_edits(backend, rows("wide", rng, 2, 700), edits, top_k=20)

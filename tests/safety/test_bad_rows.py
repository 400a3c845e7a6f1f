"""A row that cannot be sampled is marked, and its neighbours do not notice."""

from itertools import product

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import FILTERS, FLOAT_TYPES, by_row, laid_out, rows
from oracle import NO_TOKEN, assert_bad_scores, check_filtering, check_softmax

import sampler

NEGATIVE_NAN = np.uint32(0xFFFF_0001).view(np.float32)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("value", [np.nan, NEGATIVE_NAN, np.inf], ids=["nan", "-nan", "inf"])
def test_one_bad_value_anywhere(backend, rng, value, dtype):
    for length, filters in backend.thin(product([1, 19, 300, 33_001], FILTERS[:8]), rng, 2):
        logits = rows("stand-in", rng, 4, length, dtype)
        logits[[0, 2, 3], [0, rng.integers(length), -1]] = value
        tokens, _ = check_filtering(backend, logits, **filters)
        assert (tokens == NO_TOKEN).tolist() == [True, False, True, True]
        check_softmax(backend, logits, sink=0.5)


@pytest.mark.parametrize("length", [5, 5000])
def test_whole_bad_rows_among_good_ones(backend, rng, length):
    filters = backend.thin(FILTERS, rng, emulated=3)
    logits = rows("wide", rng, 3 * len(filters), length)
    logits[0::3], logits[2::3] = np.nan, -np.inf
    settings = by_row([row for row in filters for _ in range(3)])
    settings["seed"] = np.arange(len(logits))
    tokens, dist = check_filtering(backend, logits, num_samples=2, **settings)
    good = {name: values[1::3] for name, values in settings.items()}
    expected = sampler.sample(logits[1::3], num_samples=2, emit_dist=True, **good)
    assert_same_bits((tokens[1::3], dist[1::3]), expected)


@pytest.mark.parametrize("value", [-1e-45, -1, -np.inf, np.inf, np.nan])
@pytest.mark.parametrize("length", [3, 5000])
def test_bad_weights(backend, length, value):
    weights = np.ones((3, length), np.float32)
    weights[0, -1], weights[2] = value, 0
    for filters in ({}, {"temperature": 0}, {"top_k": 1}):
        tokens, _ = check_filtering(backend, weights, from_logits=False, **filters)
        assert (tokens == NO_TOKEN).tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(("value", "token"), [(-0.5, NO_TOKEN), (np.nan, NO_TOKEN), (-0.0, 7)])
def test_one_weight_is_judged_wherever_it_lies(backend, rng, dtype, value, token):
    length = 1100
    for shift in backend.thin([0, 1, 8, 15], rng, emulated=1):
        ids = np.array(backend.thin(np.delete(np.arange(length), 7), rng, emulated=8))
        weights = np.ones((len(ids), length), dtype)
        weights[:, 7], weights[np.arange(len(ids)), ids] = 2, value
        tokens = backend.sample(
            laid_out(weights, shift=shift), from_logits=False, top_k=1, invalid_token=NO_TOKEN
        )
        assert set(tokens.tolist()) == {token}


def test_invalid_token_by_row(backend):
    logits = np.float32([[np.nan], [0], [np.inf]])
    assert backend.sample(logits, seed=0, invalid_token=np.array([5, 6, 7])).tolist() == [5, 0, 7]


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "keep|kept")]
)
def test_without_invalid_token(backend, value, cause):
    logits = np.zeros((40, 1), np.float32)
    logits[[17, 30]] = value
    if backend.on_gpu:
        assert np.flatnonzero(backend.alone.sample(logits) == -1).tolist() == [17, 30]
    else:
        with pytest.raises(ValueError, match=rf"17\b.*({cause})"):
            backend.sample(logits)


OUT_OF_RANGE = {
    "temperature": [1, -1],
    "top_p": [1, np.nan],
    "min_p": [0, 1.5],
    "repetition_penalty": [1, 0],
    "frequency_penalty": [0, np.inf],
    "presence_penalty": [0, np.nan],
    "indices": [0, 2],
    "slots": [0, -1],
    "history": [[0, 1], [0, 50]],
    "history_length": [2, 3],
    "prompt_length": [0, -1],
    "bias_ids": [[0], [-2]],
    "allowed_ids": [[0, 7], [7, 50]],
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_out_of_range_is_an_error_on_the_host_and_a_bad_row_on_the_gpu(backend, rng, name):
    logits = rows("flat", rng, 2, 50)
    arguments = {
        "top_k": [5, 5],
        "history": [[0, 1]] * 2,
        "presence_penalty": [0.5, 0.5],
        "bias": [[1.0]] * 2,
        "bias_ids": [[0]] * 2,
    }
    arguments = {
        key: np.array(value) for key, value in (arguments | {name: OUT_OF_RANGE[name]}).items()
    }
    if not backend.on_gpu:
        with pytest.raises(ValueError, match=name):
            backend.sample(logits, seed=1, **arguments)
        return
    tokens, dist = backend.alone.sample(logits, seed=1, emit_dist=True, **arguments)
    first = {key: value[:1] for key, value in arguments.items()}
    assert_same_bits(
        (tokens[:1], dist[:1]), sampler.sample(logits[:1], seed=1, emit_dist=True, **first)
    )
    assert tokens[1] == -1
    assert np.isnan(dist[1]).all()
    assert_bad_scores(
        [field[1] for field in backend.alone.logprobs(logits, 0, top_n=2, **arguments)]
    )


@pytest.mark.parametrize("bad", [-2, 50, 2**32 + 1, -(2**63)])
def test_token_ids_out_of_range(backend, bad):
    logits, tokens = np.zeros((2, 2, 50), np.float32), np.array([[0], [bad]])
    if not backend.on_gpu:
        with pytest.raises(ValueError, match="tokens"):
            backend.logprobs(logits, tokens)
        with pytest.raises(ValueError, match="draft_tokens"):
            backend.verify_draft(logits, tokens)
        return
    assert backend.alone.logprobs(logits, tokens).rank.tolist() == [[1, 1], [0, 0]]
    verified = backend.alone.verify_draft(logits, tokens, temperature=0, invalid_token=NO_TOKEN)
    assert verified.tokens.tolist() == [[0, 0], [NO_TOKEN, -1]]

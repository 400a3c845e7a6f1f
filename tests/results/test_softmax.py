"""`softmax` and `log_softmax`, against the reference, SciPy and PyTorch."""

from itertools import product

import numpy as np
import pytest
import scipy.special
import torch
from backends import assert_same_bits
from inputs import EDGE_LENGTHS, FLOAT_TYPES, KINDS, LARGEST, rows
from oracle import assert_log_probabilities, assert_probabilities, check_softmax

LENGTHS = [1, 2, 7, 31, 32, 33, 64, 100, 128, 511, 512, 1024, 1025, *EDGE_LENGTHS, 128_256, 262_144]


@pytest.mark.parametrize("length", LENGTHS)
def test_lengths(backend, rng, length):
    count = 37 if length <= backend.size(4097, 128) else 3
    for dtype, with_sink in backend.thin(product(FLOAT_TYPES, (False, True)), rng, emulated=1):
        sink = rng.normal(10, 10, count) if with_sink else None
        x = rows("wide", rng, count, length, dtype)
        check_softmax(backend, x, temperature=rng.uniform(0.3, 3, count), sink=sink)


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_values(backend, rng, kind):
    temperatures = [0, 1e-45, 1e-30, 1e-4, 0.7, 1, 1e4, LARGEST]
    sinks = [-np.inf, -LARGEST, -30, 0, 3, 200, 3e4, LARGEST]
    for length in (50, 5000):
        cases = np.array(backend.thin(product(temperatures, sinks), rng, emulated=3))
        x = rows(kind, rng, len(cases), length)
        check_softmax(backend, x, temperature=cases[:, 0], sink=cases[:, 1])


def test_a_sink_level_with_logits_far_from_zero(backend, rng):
    x, temperature = rows("far-above-0", rng, 4, 100), np.float32([0.3, 0.7, 1, 3])
    check_softmax(backend, x, temperature=temperature, sink=x.max(-1) / temperature + 1)


@pytest.mark.parametrize("length", [16, 200, 4096, 50_257])
def test_scipy_and_pytorch_agree(backend, rng, length):
    x = rows("wide", rng, 3, length)
    scaled = x.astype(np.float64) / 0.5
    probabilities, logs = (
        backend.softmax(x, temperature=0.5),
        backend.log_softmax(x, temperature=0.5),
    )
    assert_probabilities(probabilities, scipy.special.softmax(scaled, axis=-1))
    assert_probabilities(probabilities, torch.from_numpy(scaled).softmax(-1).numpy())
    assert_log_probabilities(logs, scipy.special.log_softmax(scaled, axis=-1))
    assert_log_probabilities(logs, torch.from_numpy(scaled).log_softmax(-1).numpy())


@pytest.mark.parametrize("keys", [5, 130, 2500])
def test_causal_attention_with_a_sink_for_each_head(backend, rng, keys):
    scores = rows("wide", rng, 2 * 3 * 4, keys).reshape(2, 3, 4, keys)
    scores[..., ~np.tri(4, keys, keys - 4, dtype=bool)] = -np.inf
    sink = np.float32([-2, 4, 15])
    column = np.broadcast_to(sink[None, :, None, None], (2, 3, 4, 1))
    joined = torch.from_numpy(np.concatenate([scores / 2, column], -1)).double()
    arguments = {"temperature": 2, "sink": sink[None, :, None]}
    assert_probabilities(backend.softmax(scores, **arguments), joined.softmax(-1)[..., :-1].numpy())
    assert_log_probabilities(
        backend.log_softmax(scores, **arguments), joined.log_softmax(-1)[..., :-1].numpy()
    )


@pytest.mark.parametrize("length", [3, 5000])
def test_a_fully_masked_row(backend, length):
    x, sink = np.full((2, length), -np.inf, np.float32), np.array([0, -np.inf])
    np.testing.assert_array_equal(backend.softmax(x, sink=sink), [[0] * length, [np.nan] * length])
    np.testing.assert_array_equal(backend.log_softmax(x, sink=sink)[:, 0], [-np.inf, np.nan])


@pytest.mark.parametrize("length", [20, 5000])
def test_no_sink_is_a_sink_of_minus_infinity_and_unfiltered_dist(backend, rng, length):
    x = rows("wide", rng, 2, length)
    plain = backend.softmax(x, temperature=0.8)
    assert_same_bits(backend.softmax(x, temperature=0.8, sink=-np.inf), plain)
    assert_same_bits(backend.masked_probs(x, temperature=0.8), plain)


def test_temperature_zero_is_the_limit(backend):
    x = np.float32([[1, 2, 2], [-2, -1, -1], [-1, 0, 0]])
    expected = [[0, 1, 0], [0, 0, 0], [0, 0.5, 0]]
    assert backend.softmax(x, temperature=0, sink=0).tolist() == expected


def test_far_tails_stay_finite(backend):
    x = np.float32([0, -200, -1e30])
    assert_same_bits(backend.log_softmax(x), x)


def test_many_short_rows(backend, rng):
    x = rng.normal(0, 3, (backend.size(200_000, 700), 16)).astype(np.float32)
    assert_probabilities(backend.softmax(x), scipy.special.softmax(x.astype(np.float64), axis=-1))

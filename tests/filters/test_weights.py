"""`from_logits=False`: the row holds the weights themselves."""

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import FILTERS, FLOAT_TYPES, LARGEST, ORDERS, by_row, rows
from oracle import check_filtering

import sampler

WEIGHT_FILTERS = by_row([row | {"temperature": row != {"temperature": 0}} for row in FILTERS])


def weight_rows(backend, rng, kind, length):
    chosen = backend.thin(range(len(FILTERS)), rng, emulated=3)
    logits = rows(kind, rng, len(chosen), length).astype(np.float64)
    filters = {name: values[chosen] for name, values in WEIGHT_FILTERS.items()}
    return np.exp(logits - logits.max(-1, keepdims=True)), filters


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("kind", ["stand-in", "flat", "wide", "sparse", "few-values"])
def test_against_the_reference(backend, rng, kind, dtype):
    for length in backend.thin([30, 2500, 50_257], rng, emulated=1):
        weights, filters = weight_rows(backend, rng, kind, length)
        rule = {"order": str(rng.choice(ORDERS)), "keep_ties": bool(rng.integers(2))}
        check_filtering(backend, weights.astype(dtype), from_logits=False, **filters, **rule)


@pytest.mark.parametrize("scale", [1e-44, 1e-40, 1e-30, 3, 1e30, LARGEST])
def test_weights_need_not_sum_to_one(backend, rng, scale):
    weights, filters = weight_rows(backend, rng, "wide", 3000)
    check_filtering(backend, np.float32(weights * scale), from_logits=False, **filters)


def test_a_power_of_two_changes_nothing(backend, rng):
    weights, filters = weight_rows(backend, rng, "flat", 3000)
    filters |= {"from_logits": False, "seed": 1, "offset": 0, "emit_dist": True}
    assert_same_bits(
        backend.sample(np.float32(weights) * np.float32(2**70), **filters),
        sampler.sample(np.float32(weights), **filters),
    )


def test_weights_across_the_whole_range(backend, rng):
    weights = np.abs(rows("any-exponent", rng, 3, 3000))
    check_filtering(backend, weights, from_logits=False, min_p=np.array([0, 1e-45, 1e-20]))


def test_zeros_of_either_sign_are_never_kept(backend):
    weights = np.float32([-0.0, 0.25, 0, 0.75])
    _, dist = check_filtering(backend, weights, from_logits=False, top_k=3, keep_ties=True)
    assert dist.tolist() == [0, 0.25, 0, 0.75]


def test_tiny_shares_survive_at_every_scale(backend):
    scales = 2.0 ** np.array([-30, -1, 0, 1, 30, 63, 64, 65, 100, 127])
    weights = (scales[:, None] * [1, 2.0**-60, 2.0**-95]).astype(np.float32)
    dist = backend.masked_probs(weights, from_logits=False)
    np.testing.assert_array_equal(dist, np.tile([1, 2.0**-60, 2.0**-95], (len(scales), 1)))

"""Which tokens are kept, and with what probability: every function against the reference."""

from itertools import product

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import (
    BFLOAT16,
    EDGE_COUNTS,
    EDGE_LENGTHS,
    FILTERS,
    FLOAT_TYPES,
    KINDS,
    LARGEST,
    ORDERS,
    SYNTHETIC,
    VOCABULARIES,
    by_row,
    rows,
)
from oracle import check_filtering

RULES = [{"order": order, "keep_ties": ties} for order in ORDERS for ties in (False, True)]


def check_mixed_batch(backend, rng, kind, length, filters, dtype=np.float32, **rule):
    logits = rows(kind, rng, len(filters), length, dtype)
    check_filtering(backend, logits, seed=int(rng.integers(2**63)), **by_row(filters), **rule)


@pytest.mark.parametrize("length", VOCABULARIES)
@pytest.mark.parametrize("kind", SYNTHETIC)
def test_real_vocabularies(backend, rng, kind, length):
    filters = backend.thin(FILTERS, rng, emulated=1)
    dtype = (np.float32, BFLOAT16)[rng.integers(2)]
    check_mixed_batch(backend, rng, kind, length, filters, dtype, **rng.choice(RULES))


@pytest.mark.parametrize("kind", KINDS)
def test_every_order_and_tie_rule(backend, rng, kind):
    for rule in backend.thin(RULES, rng, emulated=2):
        length = int(rng.integers(2500, 12_000))
        check_mixed_batch(backend, rng, kind, length, backend.thin(FILTERS, rng, 4), **rule)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - SYNTHETIC))
def test_awkward_values_in_a_long_row(backend, rng, kind):
    filters = backend.thin(FILTERS, rng, emulated=2)
    check_mixed_batch(backend, rng, kind, 70_001, filters, **rng.choice(RULES))


@pytest.mark.parametrize("length", EDGE_LENGTHS)
def test_lengths_between_code_paths(backend, rng, length):
    cases = product(("stand-in", "flat", "ascending"), FLOAT_TYPES)
    for kind, dtype in backend.thin(cases, rng, emulated=1):
        filters = backend.thin(FILTERS, rng, emulated=4)
        check_mixed_batch(backend, rng, kind, length, filters, dtype, **rng.choice(RULES))


@pytest.mark.parametrize("kind", ["stand-in", "flat", "equal", "long-runs", "strided-peaks"])
@pytest.mark.parametrize("by", ["top_k", "top_p", "min_p", "top_k and top_p"])
def test_kept_counts_between_code_paths(backend, rng, kind, by):
    counts = np.array(backend.thin(EDGE_COUNTS, rng, emulated=3))
    logits = np.tile(rows(kind, rng, 1, 40_000), (counts.size, 1))
    weights = np.exp(np.sort(logits[0].astype(np.float64))[::-1] - logits.max())
    top_p = (np.cumsum(weights) - weights / 2)[counts - 1] / weights.sum()
    settings = {
        "top_k": {"top_k": counts},
        "top_p": {"top_p": top_p},
        "min_p": {"min_p": (weights[counts - 1] + weights[counts]) / 2},
        "top_k and top_p": {"top_k": counts, "top_p": 0.99},
    }[by]
    for rule in backend.thin(RULES[:4], rng, emulated=1):
        check_filtering(backend, logits, **settings, **rule)


@pytest.mark.parametrize("order", ORDERS)
def test_top_p_at_the_very_edge_of_a_token(backend, rng, order):
    """Here an estimate of the row's weight cannot decide, and the exact sum must."""
    nudges = np.array(backend.thin(np.linspace(-8e-6, 8e-6, 17), rng, emulated=4))
    logits = np.tile(rows("stand-in", rng, 1, 32_000), (nudges.size, 1))
    running = np.cumsum(np.exp(np.sort(logits[0].astype(np.float64))[::-1]))
    total = running[-1 if order == "joint" else 49]
    top_p = running[6] / total / (1 - 1e-5) * (1 + nudges)
    check_filtering(backend, logits, top_k=50, top_p=top_p, order=order)


@pytest.mark.parametrize("kind", ["wide", "tiny-spread", "denormal", "whole-range", "any-exponent"])
def test_extreme_temperatures_are_not_clamped(backend, rng, kind):
    temperatures = [1e-45, 1e-42, 1e-38, 1e-30, 1e-6, 1e-4, 1e4, 1e30, 1e38, LARGEST]
    filters = [{}, {"top_p": 0.9}, {"min_p": 0.3}, {"top_k": 70, "top_p": 0.6}]
    cases = [row | {"temperature": value} for row, value in product(filters, temperatures)]
    for order in ("vllm", "llama.cpp"):
        check_mixed_batch(backend, rng, kind, 3000, backend.thin(cases, rng, 6), order=order)


@pytest.mark.parametrize("kind", ["wide", "huge-spread", "equal", "masked-1e9"])
def test_extreme_filter_values(backend, rng, kind):
    cases = [{"top_p": value} for value in (0, 1e-45, 1e-10, 0.999, 1 - 1e-6, 1 - 2**-24)]
    cases += [{"min_p": value} for value in (1e-45, 1e-40, 1e-38, 1e-20, 1 - 2**-24, 1)]
    for rule in backend.thin(RULES, rng, emulated=1):
        check_mixed_batch(backend, rng, kind, 5000, cases, **rule)


@pytest.mark.parametrize("top_k", [2999, 3000, 3001, 2**31 - 1, 2**40, -1, -(2**40)])
def test_top_k_has_no_cap_and_turns_off(backend, rng, top_k):
    logits = rows("flat", rng, 1, 3000)
    _, dist = check_filtering(backend, logits, top_k=top_k)
    assert np.count_nonzero(dist) == (2999 if top_k == 2999 else 3000)


def test_none_is_every_argument_s_default(backend, rng):
    logits = rows("wide", rng, 2, 100)
    names = "temperature top_k top_p min_p order keep_ties indices slots offset from_logits"
    defaults = dict.fromkeys(names.split())
    assert_same_bits(
        backend.sample(logits, seed=1, emit_dist=True, **defaults),
        backend.sample(logits, seed=1, emit_dist=True),
    )


def test_settings_round_to_float32(backend):
    logits = np.float32([0, 0, -200])
    assert backend.logprobs(logits, 0, top_p=1 - 1e-9).kept == 3
    assert backend.logprobs(logits, 0, min_p=1e-60).kept == 3
    assert backend.logprobs(logits, 0, temperature=1e-60).kept == 1


def test_ties_that_overflow_the_shortlist_and_fall_short_of_top_p(backend):
    logits = np.full((1, 12_000), -1.0, np.float32)
    logits[:, ::4] = 0
    dist = backend.masked_probs(logits * 1024 + 2**20, temperature=1024, min_p=1, top_p=0.9)
    np.testing.assert_array_equal(dist > 0, logits == 0)

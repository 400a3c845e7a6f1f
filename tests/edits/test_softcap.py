"""`softcap`: its accuracy, its place among the edits, and its gradient."""

import numpy as np
import pytest
import torch
from backends import assert_same_bits
from inputs import EDITS, FLOAT_TYPES, LARGEST, random_edits, rows
from oracle import check_filtering, check_step

import sampler
from sampler.reference import _edits
from tools import polynomials


@pytest.mark.parametrize("cap", [1e-30, 1, 30, 50, 1e30])
def test_it_is_tanh(backend, cap):
    size, cap = backend.size(400_000, 4000), float(np.float32(cap))
    z = np.append(np.linspace(-12, 12, size), np.geomspace(1e-7, 1e7, 200))
    x = np.append(z * cap, [LARGEST, -LARGEST, 0]).astype(np.float32)
    capped = backend.mask_logits(x, softcap=cap)
    np.testing.assert_allclose(capped, cap * np.tanh(x.astype(np.float64) / cap), rtol=5e-7)
    assert abs(capped).max() == cap
    assert_same_bits(capped, _edits.softcapped(x, cap))


def test_the_polynomials_are_the_generated_ones():
    committed = _edits.TANH_NUMERATOR, _edits.TANH_DENOMINATOR
    for text, generated in zip(committed, polynomials.tanh_polynomials(), strict=True):
        np.testing.assert_allclose([*map(float.fromhex, text.split())], generated[::-1], rtol=1e-4)


def test_masked_tokens_stay_masked_and_bad_rows_bad(backend):
    logits = np.float32([[1e9, -np.inf], [0, np.inf], [0, np.nan]])
    expected = [[2, -np.inf], [np.nan, np.nan], [np.nan, np.nan]]
    np.testing.assert_equal(backend.mask_logits(logits, softcap=2), np.float32(expected))
    assert backend.mask_logits(np.ones(3, np.float16), softcap=2).dtype == np.float32


@pytest.mark.parametrize("edits", [(), EDITS[:1], EDITS[1:], "allowed_ids"], ids=str)
def test_it_comes_first_and_is_part_of_the_raw_scores(backend, rng, edits):
    logits = rows("wide", rng, 3, 5000, rng.choice(FLOAT_TYPES))
    settings = {"allowed_ids": np.arange(9, 90)} if edits == "allowed_ids" else {}
    settings |= random_edits(rng, edits, 3, 5000) | {"softcap": np.array([4, 0, 30]), "top_p": 0.9}
    check_filtering(backend, logits, **settings)
    check_step(backend, logits, raw=True, **settings)


@pytest.mark.parametrize("allowed", [None, np.arange(40)], ids=["all", "allowed_ids"])
def test_the_gradient_is_pytorchs(backend, rng, allowed):
    logits, bias = rows("wide", rng, 3, 3000), rng.normal(size=3000).astype(np.float32)
    history, tokens = np.arange(0, 3000, 2), np.array([3, 4, 5])
    edits = {"softcap": 6, "bias": bias, "history": history, "repetition_penalty": 1.5}
    edits |= {"allowed_ids": allowed, "dry_multiplier": 7, "dry_allowed_length": 0}
    saved = np.empty((3, 7), np.int64)
    backend.logprobs(logits, tokens, out_saved=saved, **edits)

    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    y, ids = 6 * torch.tanh(x / 6) + torch.tensor(bias), torch.arange(3000)
    y = torch.where(ids % 2 == 0, torch.where(y > 0, y / 1.5, y * 1.5) - 7 * (ids > 0), y)
    y[:, : 3000 if allowed is None else 40].log_softmax(-1)[range(3), tokens].sum().backward()
    gradient = backend.logprobs_backward(logits, tokens, saved, grad_logprob=1, out=logits, **edits)
    np.testing.assert_allclose(gradient, x.grad, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("cap", [-1, np.inf, np.nan])
def test_a_cap_out_of_range_is_named(cap):
    with pytest.raises(ValueError, match="softcap must be finite and at least 0"):
        sampler.sample([0.0], softcap=cap)

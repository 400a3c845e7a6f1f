"""`logprobs_backward`, against the reference, and the reference against PyTorch's autograd."""

import numpy as np
import pytest
import torch
from backends import assert_same_bits
from inputs import EDITS, FILTERS, FLOAT_TYPES, KINDS, LAYOUTS, by_row, laid_out, random_edits, rows

import sampler
from sampler import reference

FILTER_NAMES = ("top_k", "top_p", "min_p")


def forward(library, rng, logits, **settings):
    """The arguments of a backward call, for tokens that are kept."""
    tokens = sampler.sample(logits, seed=1, **settings)
    saved = np.empty((*tokens.shape, 7), np.int64)
    library.logprobs(logits, tokens, out_saved=saved, **settings)
    upstream = dict(
        zip(("grad_logprob", "grad_entropy"), rng.normal(size=(2, *tokens.shape)), strict=True)
    )
    own = {name: value for name, value in settings.items() if name not in FILTER_NAMES}
    return (logits, tokens, saved), upstream | own


def check_backward(backend, rng, logits, **settings):
    arrays, keywords = forward(backend, rng, logits, **settings)
    out = np.empty((*arrays[1].shape, logits.shape[-1]), np.float32)
    gradient = backend.logprobs_backward(*arrays, out=out, **keywords)
    exact = reference.logprobs_backward(*arrays, **keywords)
    np.testing.assert_allclose(gradient, exact, rtol=2e-5, atol=3e-6)
    # Unlikely tokens have small gradients, which must be right as a whole too.
    assert np.all(abs(gradient - exact).sum(-1) <= 1e-5 * (1 + abs(exact).sum(-1)))
    assert_same_bits(backend.logprobs_backward(*arrays, **keywords), gradient.astype(logits.dtype))


def test_the_reference_is_pytorchs_autograd(rng):
    logits = rows("wide", rng, 4, 50)
    history, bias = np.arange(0, 50, 2), rng.normal(size=50).astype(np.float32)
    settings = {
        "temperature": 0.5,
        "top_k": 20,
        "bias": bias,
        "history": history,
        "repetition_penalty": 1.5,
    }
    (_, tokens, saved), keywords = forward(reference, rng, logits, **settings)

    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    y = x + torch.tensor(bias)
    y = torch.where(torch.arange(50) % 2 == 0, torch.where(y > 0, y / 1.5, y * 1.5), y)
    values, ids = y.topk(20)
    log_p = (values / 0.5).log_softmax(-1)
    results = log_p[ids == torch.tensor(tokens)[:, None]], -(log_p.exp() * log_p).sum(-1)
    upstream = [torch.tensor(keywords[name]) for name in ("grad_logprob", "grad_entropy")]
    torch.autograd.backward(results, upstream)
    exact = reference.logprobs_backward(logits, tokens, saved, **keywords)
    np.testing.assert_allclose(exact, x.grad, atol=1e-5)  # edits are rounded to float32


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_row(backend, rng, kind):
    filters = [{}, *backend.thin(FILTERS, rng, emulated=1)]
    logits = rows(kind, rng, len(filters), 5003, rng.choice(FLOAT_TYPES))
    check_backward(backend, rng, logits, **by_row(filters))


@pytest.mark.parametrize("edits", [EDITS[:1], EDITS[1:], (EDITS[0], EDITS[2])], ids=str)
@pytest.mark.parametrize("allowed", [0, 60, 3000])
def test_edits(backend, rng, edits, allowed):
    filters = backend.thin(FILTERS, rng, emulated=2)
    count, length = len(filters), 9000
    settings = by_row(filters) | random_edits(rng, edits, count, length)
    if allowed:
        settings["allowed_ids"] = np.arange(allowed)[::-1] * 2
    check_backward(backend, rng, rows("flat", rng, count, length), **settings)


def test_indices_and_slots(backend, rng):
    maps = {"indices": np.array([1, 1, 0]), "slots": np.array([0, 1, 1])}
    check_backward(backend, rng, rows("flat", rng, 2, 600), temperature=np.array([0.5, 2]), **maps)


@pytest.mark.parametrize("layout", [None, *LAYOUTS])
@pytest.mark.parametrize("edits", [{}, {"bias": {3: 1.0}}, {"allowed_ids": [3, 4, 4999]}], ids=str)
def test_the_gradient_may_lie_over_the_logits(backend, rng, layout, edits):
    logits = laid_out(
        rows("flat", rng, 2, 5000, rng.choice(FLOAT_TYPES)), **LAYOUTS.get(layout, {})
    )
    arrays, keywords = forward(sampler, rng, logits, **edits)
    expected = sampler.logprobs_backward(*arrays, **keywords)
    assert_same_bits(backend.logprobs_backward(*arrays, out=logits, **keywords), expected)


@pytest.mark.parametrize("filters", [{}, {"top_k": 2000}])
def test_any_run_of_columns_gets_the_whole_rows_bits(backend, rng, filters):
    logits = rows("few-values", rng, 3, 9000)
    (_, *arrays), keywords = forward(sampler, rng, logits, **filters)
    whole = sampler.logprobs_backward(logits, *arrays, **keywords)
    for first, end in [(0, 1), (1, 5001), (5001, 8500), (8500, 9000)]:
        part = logits[:, first:end], *arrays
        assert_same_bits(
            backend.logprobs_backward(*part, first_id=first, **keywords), whole[:, first:end]
        )
        exact = reference.logprobs_backward(*part, first_id=first, **keywords)
        np.testing.assert_allclose(whole[:, first:end], exact, atol=3e-6)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_ignored_labels_bad_rows_and_overflow(backend, rng, dtype):
    logits = rows("flat", rng, 6, 300, dtype)
    logits[:2, 5] = np.nan
    tokens, saved = np.array([-100, 1, -100, -1, 1, 1]), np.empty((6, 7), np.int64)
    backend.logprobs(logits, tokens, out_saved=saved)
    upstream = np.float32([1, 1, np.nan, 1, np.inf, 0])
    expected = np.repeat([[0], [np.nan], [0], [0], [np.nan], [0]], 300, axis=1)
    gradient = backend.logprobs_backward(logits, tokens, saved, grad_logprob=upstream)
    np.testing.assert_equal(gradient.astype(np.float64), expected)
    exact = reference.logprobs_backward(logits, tokens, saved, grad_logprob=upstream)
    np.testing.assert_equal(exact, expected)


def test_any_saved_words_are_safe(backend, rng):
    logits, saved = rows("flat", rng, 8, 700), rng.integers(-(2**63), 2**63, (8, 7))
    result = backend.alone.logprobs_backward(logits, 5, saved, grad_logprob=1, grad_entropy=1)
    assert result.shape == logits.shape

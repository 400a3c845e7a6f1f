"""Results written to `out` and `out_dist`: other types, other layouts, and in place."""

from itertools import product

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import BFLOAT16, FILTERS, FLOAT_TYPES, LAYOUTS, by_row, laid_out, rows

import sampler

DENSE = ("masked_probs", "mask_logits", "softmax", "log_softmax")


def dense_case(backend, rng, function, length, dtype):
    """Logits, settings, and the result in float32."""
    settings = by_row(backend.thin(FILTERS, rng, emulated=3))
    if "softmax" in function:
        settings = {"temperature": settings["temperature"]}
    logits = rows(
        rng.choice(["stand-in", "flat"]), rng, len(settings["temperature"]), length, dtype
    )
    return logits, settings, getattr(sampler, function)(logits.astype(np.float32), **settings)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("function", DENSE)
def test_default_types(backend, rng, function, dtype):
    logits, settings, wide = dense_case(backend, rng, function, 100, dtype)
    expected = wide if function == "masked_probs" else wide.astype(dtype)
    assert_same_bits(backend.call(function, logits, **settings), expected)


@pytest.mark.parametrize("out_type", FLOAT_TYPES)
@pytest.mark.parametrize("function", DENSE)
def test_any_type_and_layout_holds_the_rounded_float32(backend, rng, function, out_type):
    for dtype, layout in backend.thin(product(FLOAT_TYPES, LAYOUTS), rng, emulated=2):
        if function == "mask_logits" and out_type != np.float32:
            dtype = out_type  # it refuses to round
        length = rng.choice([35, 1000, 9001])
        logits, settings, wide = dense_case(backend, rng, function, length, dtype)
        out = laid_out(np.zeros(logits.shape, out_type), **LAYOUTS[layout])
        assert_same_bits(backend.call(function, logits, out=out, **settings), wide.astype(out_type))


@pytest.mark.parametrize("out_type", [np.float16, BFLOAT16])
def test_16_bit_results_round_to_nearest_even(backend, rng, out_type):
    steps = np.arange(2**15, dtype=np.uint16).view(out_type).astype(np.float32)
    steps = steps[np.isfinite(steps)].astype(np.float64)
    halfway = np.float32(steps + np.diff(steps, append=2 * steps[-1] - steps[-2]) / 2)
    values = np.concatenate(
        [np.nextafter(halfway, 0), halfway, -halfway, np.nextafter(halfway, np.inf)]
    )
    # Far below a row's maximum of 0, a logit is its own logprob.
    logs = np.append(-abs(values[(abs(values) > 64) & np.isfinite(values)]), np.float32(0))
    with np.errstate(over="ignore"):
        expected = logs.astype(out_type)
    assert_same_bits(backend.log_softmax(logs, out=np.empty(logs.size, out_type)), expected)
    # And in a row that sums to 1, a weight is its own probability.
    small = np.float32(backend.thin(values[(values > 2**-30) & (values < 0.5)], rng, emulated=64))
    weights = np.stack([small, 1 - small], -1)
    exact = sampler.masked_probs(weights, from_logits=False)
    assert np.mean(exact == weights) > 0.9
    out = np.empty(weights.shape, out_type)
    assert_same_bits(
        backend.masked_probs(weights, from_logits=False, out=out), exact.astype(out_type)
    )


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("function", DENSE)
def test_in_place(backend, rng, function, dtype):
    cases = product([20, 3000, 50_257], [{}, LAYOUTS["padded"], LAYOUTS["record-field"]])
    for length, layout in backend.thin(cases, rng, emulated=2):
        logits, settings, wide = dense_case(backend, rng, function, length, dtype)
        logits = laid_out(logits, **layout)
        assert_same_bits(backend.call(function, logits, out=logits, **settings), wide.astype(dtype))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_sample_draws_before_it_overwrites_its_input(backend, rng, dtype):
    logits, settings, _ = dense_case(backend, rng, "masked_probs", 20_000, dtype)
    history = logits.astype(np.float32).argsort()[:, -5:]
    settings |= {"seed": 1, "num_samples": 600, "history": history, "presence_penalty": 1}
    tokens, dist = sampler.sample(logits, emit_dist=True, **settings)
    assert_same_bits(
        backend.sample(logits, out_dist=logits, **settings), (tokens, dist.astype(dtype))
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("shape", "num_samples"), [((3,), None), ((3, 1), None), ((3, 4), 4)])
def test_token_outputs(backend, rng, dtype, shape, num_samples):
    logits = rows("flat", rng, 3, 500)
    out = laid_out(np.zeros(shape, dtype), step=-2, shift=1)
    expected = sampler.sample(logits, seed=1, num_samples=num_samples).astype(dtype).reshape(shape)
    assert_same_bits(backend.sample(logits, seed=1, num_samples=num_samples, out=out), expected)


@pytest.mark.parametrize("filters", [{"temperature": 0}, {"top_k": 1}, {"top_k": 2}, {"min_p": 1}])
@pytest.mark.parametrize("length", [2, 41, 5000])
def test_mask_logits_keeps_the_sign_of_zero(backend, length, filters):
    logits = np.float32([[0.0] + [-0.0] * (length - 1), [-0.0] + [0.0] * (length - 1)])
    assert_same_bits(backend.mask_logits(logits, **filters)[:, 0], logits[:, 0])

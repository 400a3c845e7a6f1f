"""Dtypes wider than float32 are rounded to it, unless that would change the distribution."""

import numpy as np
import pytest
import scipy.special
from backends import assert_same_bits
from inputs import rows
from oracle import NO_TOKEN

import sampler
from sampler import reference

CALLS = {
    "softmax": {},
    "log_softmax": {},
    "masked_probs": {},
    "mask_logits": {"top_k": 2},
    "sample": {"seed": 1},
    "logprobs": {"tokens": 0},
}
TOO_FINE = {
    "far below 0": np.array([0, 0.7, 1.4]) - 1e7,
    "all rounded to one value": np.array([0, 0.7, 1.4]) + 1e10,
    "int32": np.int32([0, 1, 2]) + 2**30,
    "uint64": np.uint64([0, 1, 2]) + np.uint64(2**40),
}


def padded(values, length):
    """The second of two rows, among unlikely tokens."""
    batch = np.full((2, length), values.min() - 1000)
    batch[0], batch[1, -3:] = 0, values
    return batch


@pytest.mark.parametrize("length", [3, 300, 9000])
@pytest.mark.parametrize("values", TOO_FINE.values(), ids=TOO_FINE)
def test_a_row_that_float32_cannot_tell_apart_is_refused(backend, values, length):
    logits, device = padded(values, length), "cuda" if backend.on_gpu else None
    for module in (backend.engine.module, reference):
        for name, settings in CALLS.items():
            with pytest.raises(ValueError, match=r"row 1 .*float32.* cannot tell .* apart"):
                getattr(module, name)(logits, device=device, **settings)
    assert backend.sample(logits, temperature=0, invalid_token=NO_TOKEN).tolist() == [0, NO_TOKEN]
    verified = backend.verify_draft(logits[None], np.array([[0]]), top_k=1, invalid_token=NO_TOKEN)
    assert verified.tokens.tolist() == [[0, NO_TOKEN]]


@pytest.mark.parametrize("length", [3, 9000])
def test_in_gpu_memory_it_is_a_bad_row(gpu, length):
    probabilities = gpu.download(
        gpu.sampler.softmax(gpu.upload(padded(TOO_FINE["far below 0"], length)))
    )
    assert np.isnan(probabilities).all(axis=1).tolist() == [False, True]


def test_the_advice_gives_the_right_answer(backend):
    x = TOO_FINE["far below 0"]
    np.testing.assert_allclose(backend.softmax(x - x.max()), scipy.special.softmax(x), rtol=2e-5)


def test_subnormal_weights_are_refused_too(backend):
    weights = np.array([[1e-44, 1.3e-44], [1e-30, 1.3e-44], [2.0**-140, 2.0**-141]])
    tokens = backend.sample(weights, from_logits=False, uniform=0.0, invalid_token=NO_TOKEN)
    assert tokens.tolist() == [NO_TOKEN, 0, 0]
    with pytest.raises(ValueError, match="divide each row by its maximum"):
        sampler.masked_probs(weights, from_logits=False)


@pytest.mark.parametrize("length", [3, 9000])
def test_rows_that_lose_nothing_keep_the_bits_of_their_rounding(backend, rng, length):
    noise = rng.normal(size=length)
    logits = np.stack(
        [
            noise * 5 - 300,  # like GPT-2's
            noise - 5000,  # off by under a thousandth
            np.full(length, -1e30),  # padding
            np.where(np.arange(length) == 1, 1e9 + 0.3, noise),  # a forced token
            rows("far-below-0", rng, 1, length)[0],  # float32 once
        ]
    )
    for name, settings in CALLS.items():
        assert_same_bits(
            backend.call(name, logits, **settings),
            getattr(sampler, name)(logits.astype(np.float32), **settings),
        )
        getattr(reference, name)(logits, **settings)
    hot = backend.softmax(noise + 1e7, temperature=1e4)
    np.testing.assert_allclose(hot, scipy.special.softmax(noise / 1e4), rtol=1e-3)

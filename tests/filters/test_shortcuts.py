"""The ways round what would be slow: ties, short rows, other dtypes, long drafts, many draws."""

from itertools import product

import emulator
import numpy as np
import pytest
from backends import assert_same_bits
from inputs import FLOAT_TYPES, LARGEST, ORDERS, laid_out, rows
from oracle import NO_TOKEN, check_draft, check_filtering, check_softmax

import sampler


def tied_rows(rng, length):
    """A constant row, a one-hot one, and ten live tokens over three kinds of background."""
    logits = np.repeat(np.float32([[1], [0], [-1e9], [-LARGEST], [-30]]), length, axis=1)
    logits[1, length // 2] = 1
    logits[2:, rng.choice(length, 10)] = rng.normal(0, 2, (3, 10))
    return logits


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.slow
def test_rows_of_ties(backend, rng, order):
    cases = product([0, 5, 50, 1000, 9000], [1, 0.9], [False, True], [0.5, 1e8])
    for top_k, top_p, keep_ties, temperature in backend.thin(cases, rng, emulated=2):
        filters = {"top_k": top_k, "top_p": top_p, "keep_ties": keep_ties, "order": order}
        check_filtering(backend, tied_rows(rng, 20_000), temperature=temperature, **filters)


def reads(logits, function, *arguments, **settings):
    """Of a row, by an emulated GPU."""
    on_gpu = emulator.to_device(logits)
    with emulator.counting() as counted:
        getattr(emulator.load(), function)(on_gpu, *arguments, **settings)
    return counted.bytes_read / logits.nbytes


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"top_k": 50}, {"top_k": 50, "top_p": 0.9}], ids=str
)
def test_a_gpu_reads_a_row_of_ties_under_three_times(rng, settings):
    for row in tied_rows(rng, 128_256):
        assert reads(row, "sample", **settings) < 3
        assert reads(row, "mask_logits", **settings) < 3


@pytest.mark.parametrize("order", ORDERS)
def test_a_gpu_reads_no_more_for_a_filter_that_is_spelled_out_as_off(rng, order):
    row, settings = rows("stand-in", rng, 1, 128_256), {"top_p": 0.9, "temperature": 0.6}
    off = {"top_k": 128_256, "history": np.zeros(131_072, int), "repetition_penalty": 1.0}
    assert reads(row, "sample", order=order, **settings, **off) == reads(
        row, "sample", order=order, **settings
    )


@pytest.mark.parametrize("length", [1, 2, 3, 7, 8, 9, 15, 16, 17, 100, 256, 2048])
@pytest.mark.parametrize("dtype", [*FLOAT_TYPES, np.float64, np.int8])
def test_short_rows_give_the_general_paths_bits(backend, rng, length, dtype):
    count = backend.size(70, 3)
    logits = laid_out(
        rows("wide", rng, count, length).round().astype(dtype), step=rng.choice([1, 1, 2])
    )
    if dtype != np.int8:
        logits[1, -1], logits[2], logits[-1, 0] = np.nan, -np.inf, np.inf
    general = {"bias": {}}  # an edit, even one that is empty
    for settings in ({"temperature": 0}, {"top_k": 1, "seed": 1}):
        settings |= {"invalid_token": NO_TOKEN}
        assert_same_bits(
            backend.sample(logits, **settings), sampler.sample(logits, **settings, **general)
        )
    for temperature in (0.7, rng.choice([0, 0.5, 2, 1e-35], count)):
        expected = sampler.masked_probs(logits, temperature=temperature, **general)
        assert_same_bits(backend.masked_probs(logits, temperature=temperature), expected)


@pytest.mark.parametrize("length", [5, 64, 1000])
@pytest.mark.parametrize("value", [-LARGEST, LARGEST, -np.inf])
def test_softmax_of_padding_among_short_rows(backend, rng, length, value):
    x = rows("flat", rng, 9, length)
    x[::2] = value
    for temperature in (1, 2, rng.choice([0, 0.5, 2], 9)):
        check_softmax(backend, x, temperature=temperature, sink=rng.choice([-np.inf, 1], 9))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f8"])
def test_other_dtypes_give_the_bits_of_their_float32_copy(backend, rng, dtype):
    logits = (rows("wide", rng, 2, 9001) + 100).astype(dtype)
    if dtype[0] == "i":
        logits[1, ::3] = np.iinfo(dtype).min
    if dtype[0] == "u":
        logits[1, 5000] = np.iinfo(dtype).max
    cases = [
        {},
        {"top_k": 50, "top_p": 0.9},
        {"allowed": rng.random(9001) < 0.5},
        {"from_logits": False},
    ]
    for settings, step in backend.thin(product(cases, [1, -1]), rng, emulated=1):
        settings = settings | {"seed": 1, "emit_dist": True, "invalid_token": NO_TOKEN}
        assert_same_bits(
            backend.sample(logits[:, ::step], **settings),
            sampler.sample(logits[:, ::step].astype(np.float32), **settings),
        )


def test_a_long_draft_counts_every_earlier_token(backend, rng):
    width = backend.size(300, 12)
    edits = {"history": np.array([[1, 1, 2]]), "frequency_penalty": 0.05, "repetition_penalty": 1.1}
    target, text = rows("flat", rng, width + 1, 6)[None], [1, 1, 2]
    for position in range(width):
        text.append(sampler.sample(target[0, position], temperature=0, **edits | {"history": text}))
    _, count = check_draft(backend, target, np.array([text[3:]]), temperature=0, **edits)
    assert count.tolist() == [width + 1]


def test_draws_in_pieces_are_those_of_one_call(rng):
    """Past 2^22 draws the CPU looks for Ctrl-C, and the distribution must wait for the last."""
    logits, count = rows("flat", rng, 1, 50)[0], 2**22 + 1000
    expected = sampler.reference.sample(logits, seed=1, num_samples=count)
    probabilities = sampler.softmax(logits)
    tokens, dist = sampler.sample(logits, seed=1, num_samples=count, out_dist=logits)
    assert np.count_nonzero(tokens != expected) < 50  # each u is as if moved by 1e-6
    np.testing.assert_array_equal(tokens[-1000:], expected[-1000:])
    assert_same_bits(dist, probabilities)

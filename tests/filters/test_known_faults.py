"""Kinds of fault that other samplers have shipped."""

import multiprocessing
from itertools import product

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import BFLOAT16, FILTERS, FLOAT_TYPES, LAST_U, ORDERS, by_row, laid_out, rows
from oracle import check_filtering, check_softmax

import sampler


@pytest.mark.parametrize("length", [33, 32_001])
def test_only_the_last_two_logits_are_finite(backend, rng, length):
    filters = backend.thin(FILTERS, rng, emulated=4)
    logits = np.full((len(filters), length), -np.inf, np.float32)
    logits[:, -2:] = 1, 1.5
    tokens, _ = check_filtering(backend, logits, **by_row(filters))
    assert np.all(tokens >= length - 2)


def test_top_k_beyond_the_finite_logits(backend, rng):
    logits = rows("sparse", rng, 4, 32_000)
    _, dist = check_filtering(
        backend, logits, top_k=np.array([32, 33, 600, 31_999]), keep_ties=True
    )
    assert_same_bits(dist > 0, logits > -np.inf)


def test_logits_one_ulp_apart(backend, rng):
    logits = (np.float32(1).view(np.int32) + rng.permutation(9000).astype(np.int32)).view(
        np.float32
    )
    counts = np.array([1, 2, 100, 8999])
    _, dist = check_filtering(backend, np.tile(logits, (4, 1)), top_k=counts, keep_ties=True)
    assert_same_bits(np.count_nonzero(dist, axis=-1), counts)


@pytest.mark.parametrize("order", ORDERS)
def test_top_p_just_under_one(backend, rng, order):
    logits = np.concatenate([rows(kind, rng, 1, 32_000) for kind in ("stand-in", "flat")])
    check_filtering(backend, logits, top_p=1 - 2**-24, top_k=np.array([0, 31_000]), order=order)


@pytest.mark.parametrize("u", [0, 5e-324, 2**-53, LAST_U])
@pytest.mark.parametrize("ends", [-np.inf, -1e4, -100])
def test_the_ends_of_u_never_draw_padding_or_probability_zero(backend, rng, u, ends):
    for length in (21, 9001):
        filters = backend.thin(FILTERS, rng, emulated=2)
        logits = rows("flat", rng, len(filters), length)
        logits[:, :5] = logits[:, -5:] = ends
        tokens, _ = check_filtering(backend, logits, uniform=u, **by_row(filters))
        assert np.all((tokens >= 5) & (tokens < length - 5))


@pytest.mark.parametrize("temperature", [1e-4, 1e-30])
def test_float16_logits_at_a_tiny_temperature(backend, rng, temperature):
    logits = rows("wide", rng, 2, 32_000, np.float16)
    logits[1, 77] = 65_504
    tokens, dist = check_filtering(backend, logits, temperature=temperature, top_p=0.9)
    assert_same_bits(tokens, logits.argmax(-1))
    assert dist.max() == 1
    check_softmax(backend, logits, temperature=temperature)


@pytest.mark.parametrize("keep_ties", [False, True])
def test_neighbours_never_change_a_seeded_request_with_ties_at_k(backend, rng, keep_ties):
    logits = rows("flat", rng, backend.size(40, 3), 32_000, BFLOAT16)
    ranked = np.sort(logits[0].astype(np.float32))[::-1]
    top_k = 40 + int(np.argmax(ranked[39:-1] == ranked[40:]))
    shared = {"keep_ties": keep_ties, "num_samples": 50, "emit_dist": True}
    alone = backend.sample(logits[0], top_k=top_k, seed=9, **shared)
    assert (np.count_nonzero(alone[1]) > top_k) == keep_ties

    for neighbours in backend.thin(FILTERS, rng, emulated=2):
        settings = by_row([neighbours] * (len(logits) - 1) + [{"top_k": top_k}])
        seed = np.append(rng.integers(100, size=len(logits) - 1), 9)
        tokens, dist = backend.sample(logits[::-1], seed=seed, **settings, **shared)
        assert_same_bits((tokens[-1], dist[-1]), alone)


def draw_unseeded(results):
    results.put(tuple(sampler.sample(np.zeros(1000, np.float32), num_samples=10).tolist()))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_draw_different_tokens():
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    sampler.sample(np.zeros(2))  # so that any state behind seed=None exists before the fork
    workers = [context.Process(target=draw_unseeded, args=(results,)) for _ in range(2)]
    for worker in workers:
        worker.start()
    draw_unseeded(results)
    assert len({results.get(timeout=60) for _ in range(3)}) == 3
    for worker in workers:
        worker.join()


@pytest.mark.parametrize("length", range(1, 34))
def test_every_short_length(backend, rng, length):
    for dtype in backend.thin(FLOAT_TYPES, rng, emulated=1):
        filters = backend.thin([*FILTERS, {"top_k": length - 1}, {"top_k": 3}], rng, emulated=3)
        logits = rows("flat", rng, len(filters), length, dtype)
        check_filtering(backend, logits, **by_row(filters))
        check_softmax(backend, logits)


@pytest.mark.parametrize("length", [45, 4133])
def test_input_and_output_misaligned_independently(backend, rng, length):
    cases = product(FLOAT_TYPES[::2], FLOAT_TYPES[:2], range(8), range(8))
    for dtype, out_type, shift, out_shift in backend.thin(cases, rng, emulated=20):
        logits, top_k = rows("flat", rng, 2, length, dtype), np.array([0, 9])
        out = laid_out(np.zeros(logits.shape, out_type), shift=out_shift)
        actual = backend.masked_probs(laid_out(logits, shift=shift), top_k=top_k, out=out)
        assert_same_bits(actual, sampler.masked_probs(logits, top_k=top_k).astype(out_type))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_ways_that_engines_turn_top_k_off(backend, rng, dtype):
    top_k = np.array([0, -1, 500, 2**30, 2**31 - 1, 1, 499], dtype)
    _, dist = check_filtering(backend, rows("flat", rng, top_k.size, 500), top_k=top_k)
    assert np.count_nonzero(dist, axis=-1).tolist() == [500] * 5 + [1, 499]


@pytest.mark.parametrize(
    "top_k", [np.int64([2**32 + 1]), np.uint64([2**63 + 1]), np.uint32([2**31])]
)
def test_a_huge_top_k_is_not_truncated(backend, top_k):
    assert backend.logprobs(np.zeros((1, 9), np.float32), 0, top_k=top_k).kept == 9

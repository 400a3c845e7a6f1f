"""Rough totals may spare work, but never change a result.

The scalar instruction set makes no estimates, so as a witness it gives the exact answer. Rows have
one logit nearly everywhere, so that the errors of their weights add up instead of cancelling.
"""

import os
import shutil
from types import SimpleNamespace
from unittest import mock

import emulator
import numpy as np
import pytest
from backends import assert_same_bits
from emulator import runtime
from inputs import FLOAT_TYPES

import sampler
from sampler import reference

LENGTH = 9000
SLACK = 1 - 1e-5


def plateau(rng, dtype):
    """Eight likely tokens over a plateau that holds about half of the weight."""
    logits = np.full(LENGTH, -rng.uniform(6, 9))
    logits[rng.choice(LENGTH, 8, replace=False)] = rng.uniform(-1, 0, 8)
    return (logits + rng.choice([0, 17, -40])).astype(dtype)


def copies(logits, count):
    return np.broadcast_to(logits, (count, logits.size))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_draw_next_to_a_boundary_is_the_exact_one(backend, rng, dtype):
    nudges = np.geomspace(1e-8, 1e-5, backend.size(16, 2))
    nudges = np.concatenate([-nudges, nudges])
    for _ in range(backend.size(60, 1)):
        logits, temperature = plateau(rng, dtype), rng.uniform(0.8, 1.2)
        running = reference.masked_probs(logits, temperature=temperature).cumsum(dtype=float)
        edge = rng.choice([logits.argmax(), rng.integers(LENGTH - 1)])
        settings = {"temperature": temperature, "uniform": (running[edge] + nudges).clip(0, 0.9999)}
        tokens = backend.sample(copies(logits, nudges.size), **settings)
        exact, _ = backend.alone.sample(copies(logits, nudges.size), emit_dist=True, **settings)
        assert_same_bits(tokens, exact)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("top_k", [0, 50])
def test_a_nucleus_next_to_a_boundary_is_the_exact_one(backend, rng, dtype, top_k):
    steps = np.int32([-200, -40, -20, *range(-12, 13, backend.size(1, 3)), 20, 40, 200])
    for _ in range(backend.size(40, 3)):
        logits, temperature = plateau(rng, dtype), rng.uniform(0.8, 1.2)
        probabilities = reference.masked_probs(logits, temperature=temperature)
        count = rng.integers(1, 8)
        share = np.sort(probabilities)[-count:].sum(dtype=float)
        top_p = (np.float32(share / SLACK).view(np.int32) + steps).view(np.float32)
        settings = {"temperature": temperature, "top_p": top_p, "top_k": top_k}
        kept = backend.logprobs(copies(logits, steps.size), [-1] * steps.size, **settings).kept
        assert (kept[0], kept[-1]) == (count, count + 1)
        assert np.all(np.diff(kept) >= 0)


@pytest.mark.parametrize("exponent", [-16, -39, -40])
def test_weights_at_the_edges_of_the_cheaper_sums_all_count(backend, exponent):
    """Lighter than 2^-16 they take a shorter sum, and lighter than 2^-40 they are skipped."""
    length = backend.size(2**18, 2**13)
    levels = (exponent + np.float64([-0.01, -0.0011, -0.0009, -1e-5, 0, 1e-5, 0.01])) * np.log(2)
    logits = np.repeat(levels.astype(np.float32)[:, None], length, axis=1)
    logits[:, 0] = 0
    # A draw at the very end finds the last token only if it has weight.
    tokens = backend.sample(logits, uniform=1 - 2**-53)
    exact, _ = backend.sample(logits, uniform=1 - 2**-53, emit_dist=True)
    assert_same_bits(tokens, exact)
    assert tokens[-1] == length - 1
    # A cut that keeps every token takes the general sum.
    assert_same_bits(
        backend.logprobs(logits, [0] * len(levels)),
        backend.logprobs(logits, [0] * len(levels), min_p=1e-30),
    )


# ---- Watched in the emulator's build, which has the CPU back end too ----------------------------


@pytest.fixture(scope="module", params=["avx512", "avx2", "neon", "emulated GPU"])
def watched(request, tmp_path_factory):
    """`sample` returns the emulator's counters for one call."""
    on_gpu = request.param == "emulated GPU"
    if on_gpu:
        machine, where = runtime.machine(), {"device": "cuda"}
    elif request.param in sampler.info()["cpu_isas"]:
        library = shutil.copy(emulator.load().__file__, tmp_path_factory.mktemp("isa"))
        with mock.patch.dict(os.environ, SAMPLER_CPU_ISA=request.param):
            machine, where = runtime.open_library(library), {}
            assert machine.module.info()["cpu_isa"] == request.param
    else:
        pytest.skip(f"this processor has no {request.param}")

    def sample(logits, **settings):
        with emulator.counting(machine) as counted:
            machine.module.sample(logits, **where, **settings)
        return counted

    return SimpleNamespace(sample=sample, on_gpu=on_gpu)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_nucleus_takes_no_exact_total_and_its_bounds_hold_that(watched, rng, dtype):
    errors = []
    for case in range(4 if watched.on_gpu else 200):
        logits, temperature = plateau(rng, dtype), rng.uniform(0.8, 1.2)
        # Halfway through the first token's share. top_k keeps a plateau from counting as too heavy.
        top_p = reference.masked_probs(logits, temperature=temperature).max() / 2
        # The emulated 2^x errs downwards in even rows and upwards in odd ones.
        batch, settings = copies(logits, 1 + case % 2), {"temperature": temperature, "seed": 1}
        rough = watched.sample(batch, top_p=top_p, top_k=50, num_samples=1, **settings)
        exact = watched.sample(batch, emit_dist=True, **settings)
        assert (rough.whole_totals, exact.whole_totals) == (0, len(batch))
        assert rough.low_bound <= exact.whole_total <= rough.high_bound
        width = rough.high_bound - rough.low_bound
        assert width < 2 * (4.8e-6 if watched.on_gpu else 2e-6) * exact.whole_total
        errors.append(abs(rough.low_bound + width // 2 - exact.whole_total) / (width / 2))
    # An exact sum in disguise would have no error.
    assert max(errors) > 0.02


def test_most_plain_walks_on_the_cpu_take_no_exact_total(watched, rng):
    rows = 2 if watched.on_gpu else 100
    counted = watched.sample(copies(plateau(rng, np.float32), rows), seed=1, num_samples=1)
    assert counted.early_draws + counted.whole_totals == rows
    assert counted.early_draws in ([0] if watched.on_gpu else range(90, 101))


@pytest.mark.parametrize("top_p", [1, 0.95, 0.5])
def test_a_race_seldom_takes_an_exact_total(watched, rng, top_p):
    logits = rng.normal(0, 1 if not watched.on_gpu else 4, LENGTH).astype(np.float32)
    rows = 2 if watched.on_gpu else 200
    counted = watched.sample(copies(logits, rows), seed=1, top_p=top_p)
    assert counted.whole_totals <= (0 if top_p == 1 else 2)

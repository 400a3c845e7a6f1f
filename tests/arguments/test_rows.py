"""Which row reads what: axes, broadcast settings, `indices` and `slots`."""

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import FILTERS, bitmask, by_row, laid_out, rows
from oracle import check_filtering

import sampler


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (2, 1, 3), (2, 2, 1, 2, 2)])
def test_any_number_of_axes_with_settings_along_any_axis(backend, rng, shape):
    logits = rows("wide", rng, int(np.prod(shape)), 40).reshape(*shape, 40)

    def along_some_axes(values, last=()):
        return np.array(rng.choice(values, [rng.choice([1, size]) for size in shape] + list(last)))

    check_filtering(
        backend,
        laid_out(logits, axes=rng.permutation(logits.ndim)),
        temperature=along_some_axes([0.5, 1, 2], last=[1]),
        top_k=along_some_axes([0, 3, 9]),
        top_p=along_some_axes([0.6, 0.9, 1]),
        offset=along_some_axes([1, 2, 3]),
    )


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_no_rows(backend, shape):
    logits = np.empty((*shape, 7), np.float32)
    tokens, dist = check_filtering(backend, logits, top_k=np.ones(shape, np.int32))
    assert (tokens.shape, dist.shape) == (shape, logits.shape)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint8])
@pytest.mark.parametrize("indices", [[2, 0, 1], [1] * 5, [2], []])
def test_indices_redirect_the_logits_alone(backend, rng, indices, dtype):
    logits, indices = rows("wide", rng, 3, 700), np.array(indices, dtype)
    settings = by_row(FILTERS[4 : 4 + indices.size])
    assert_same_bits(
        check_filtering(backend, logits, indices=indices, seed=3, **settings),
        sampler.sample(logits[indices], seed=3, emit_dist=True, **settings),
    )


@pytest.mark.parametrize("with_indices", [False, True])
def test_slots_redirect_the_tables_alone(backend, rng, with_indices):
    logits, slots, size = rows("wide", rng, 4, 300), np.array([9, 2, 9, 5]), len(FILTERS)
    tables = by_row(FILTERS) | {
        "seed": rng.integers(2**63, size=size),
        "bias": rng.normal(0, 3, (size, 6)),
        "bias_ids": rng.integers(-1, 300, (size, 6)),
        "history": rng.integers(-1, 300, (size, 200)),
        "history_length": rng.integers(100, 200, size),
        "prompt_length": rng.integers(0, 100, size),
        "repetition_penalty": rng.uniform(1, 2, size),
        "frequency_penalty": rng.uniform(0, 1, size),
        "presence_penalty": rng.uniform(0, 1, size),
    }
    own = {"offset": np.arange(4), "allowed": bitmask(rng.random((4, 300)) < 0.5)}
    if with_indices:
        own["indices"] = np.array([3, 3, 0, 1])
    gathered = {name: table[slots] for name, table in tables.items()}
    assert_same_bits(
        check_filtering(backend, logits, slots=slots, **tables, **own),
        sampler.sample(logits, emit_dist=True, **gathered, **own),
    )


def test_a_scalar_seed_and_uniform_stay_with_the_output_row(backend):
    logits, slots = np.zeros((3, 1000), np.float32), np.array([1, 1, 1])
    for arguments in ({"seed": 5}, {"uniform": np.array([0.1, 0.5, 0.9])}):
        tokens = backend.sample(logits, slots=slots, top_k=np.array([1, 0]), **arguments)
        assert_same_bits(tokens, sampler.sample(logits, **arguments))


def test_unused_slots_and_rows_may_hold_anything(backend):
    check_filtering(
        backend,
        np.float32([[1, 2, 3], [np.nan] * 3]),
        indices=np.array([0, 0]),
        slots=np.array([2, 0]),
        temperature=np.array([0.5, np.nan, 2]),
        top_p=np.array([0.9]),
        history=np.array([[1], [10**9], [2]]),
        repetition_penalty=np.array([2, -1, 3]),
    )

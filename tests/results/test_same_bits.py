"""A row's results depend on nothing but its values and settings.

The `backend` fixture compares instruction sets, and the GPU with the CPU, in every test.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import BFLOAT16, FILTERS, FLOAT_TYPES, LAYOUTS, by_row, laid_out, rows

import sampler


def everything(library, logits, seed, **filters):
    """The results of every function of one row of logits, as float32 or int64."""
    tokens, dist = library.sample(logits, seed=seed, emit_dist=True, **filters)
    dense = [
        library.mask_logits(logits, out=np.empty(logits.shape, np.float32), **filters),
        library.softmax(logits, sink=1.5, out=np.empty(logits.shape, np.float32)),
        library.log_softmax(logits, out=np.empty(logits.shape, np.float32)),
    ]
    scores = library.logprobs(logits, tokens, top_n=4, **filters)
    return (library.sample(logits, seed=seed, **filters), tokens, dist, *dense, *scores)


def mixed_batch(rng, filters, length, dtype=np.float32):
    kinds = rng.choice(["stand-in", "flat", "wide", "long-runs"], len(filters))
    logits = np.concatenate([rows(kind, rng, 1, length, dtype) for kind in kinds])
    return logits, {"seed": rng.integers(2**63, size=len(filters)), **by_row(filters)}


@pytest.fixture
def _restore_threads():
    before = sampler.get_num_threads()
    yield
    sampler.set_num_threads(before)


@pytest.mark.usefixtures("_restore_threads")
@pytest.mark.parametrize(("repeats", "length"), [(1, 151_936), (10, 5000), (400, 40)])
def test_thread_counts(rng, repeats, length):
    logits, settings = mixed_batch(rng, FILTERS * repeats, length)
    sampler.set_num_threads(1)
    expected = everything(sampler, logits, **settings)
    for threads in (2, 3, 16):
        sampler.set_num_threads(threads)
        assert_same_bits(everything(sampler, logits, **settings), expected)


def test_many_callers_at_once(rng):
    batches = [mixed_batch(rng, FILTERS, length) for length in (100, 9000, 50_257)] * 8

    def run(batch):
        return everything(sampler, batch[0], **batch[1])

    with ThreadPoolExecutor(8) as callers:
        assert_same_bits(tuple(callers.map(run, batches)), tuple(map(run, batches)))


@pytest.mark.parametrize("length", [100, 20_000])
def test_alone_and_anywhere_in_a_batch(backend, rng, length):
    logits, settings = mixed_batch(rng, backend.thin(FILTERS, rng, emulated=3), length)
    together = everything(backend, logits, **settings)

    places = rng.integers(len(logits), size=backend.size(70, 4))
    moved = everything(backend, logits[places], **{k: v[places] for k, v in settings.items()})
    assert_same_bits(moved, tuple(result[places] for result in together))

    for row in range(len(logits)):
        alone = everything(backend, logits[row], **{k: v[row].item() for k, v in settings.items()})
        assert_same_bits(alone, tuple(result[row] for result in together))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_and_alignments(backend, rng, layout, dtype):
    for length in backend.thin([67, 4099, 33_001], rng, emulated=1):
        logits, settings = mixed_batch(rng, backend.thin(FILTERS, rng, 2), length, dtype)
        moved = {name: laid_out(value, step=-2) for name, value in settings.items()}
        actual = everything(backend, laid_out(logits, **LAYOUTS[layout]), **moved)
        assert_same_bits(actual, everything(sampler, logits, **settings))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("fields", [2, 3, 4, 5])
def test_what_lies_between_elements_is_ignored(backend, rng, fields, dtype):
    for length in backend.thin([31, 32, 48, 1000, 4099], rng, emulated=1):
        records = np.full((length, fields), np.nan, dtype)
        records[:, -1] = rng.standard_normal(length)
        assert_same_bits(backend.softmax(records[:, -1]), sampler.softmax(records[:, -1].copy()))


def test_strides_of_zero(backend, rng):
    logits, settings = mixed_batch(rng, FILTERS[4:8], 3000)
    for part in (logits[:1], logits[:, :1]):
        repeated = np.broadcast_to(part, logits.shape)
        expected = everything(sampler, repeated.copy(), **settings)
        assert_same_bits(everything(backend, repeated, **settings), expected)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float64, np.int16])
def test_other_types_and_their_float32_copies(backend, rng, dtype):
    logits, settings = mixed_batch(rng, backend.thin(FILTERS, rng, 2), 50_257)
    logits = (logits.astype(np.float64) * 1.0000001).astype(dtype)
    expected = everything(sampler, logits.astype(np.float32), **settings)
    assert_same_bits(everything(backend, logits, **settings), expected)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_every_16_bit_value_is_read_exactly(backend, dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    values = values[values.astype(np.float32) < np.inf]
    widened = backend.mask_logits(values, out=np.empty(values.size, np.float32))
    assert_same_bits(widened, values.astype(np.float32))
    assert_same_bits(backend.mask_logits(values), values)

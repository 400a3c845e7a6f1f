"""`step` and entropy: the bits of `sample` and then `logprobs`, and the reference's values."""

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import EDITS, FILTERS, FLOAT_TYPES, KINDS, LAYOUTS, by_row, laid_out, random_edits, rows

import sampler
from sampler import reference


def assert_entropy(actual, exact):
    np.testing.assert_allclose(actual, exact, rtol=1e-5, atol=2e-5)


def check_step(backend, logits, *, raw=False, top_n=3, **settings):
    draw = {"seed": np.arange(len(logits)), "offset": 5}
    step = backend.step(logits, raw=raw, top_n=top_n, **draw, **settings)
    assert_same_bits(step.tokens, sampler.sample(logits, **draw, **settings))
    scoring = {} if raw else settings
    scores, entropy = sampler.logprobs(
        logits, step.tokens, top_n=top_n, emit_entropy=True, **scoring
    )
    assert_same_bits(step, sampler.Step(step.tokens, **scores._asdict(), entropy=entropy))
    assert_same_bits(scores, sampler.logprobs(logits, step.tokens, top_n=top_n, **scoring))
    # A cut near top_p's edge may fall either way, so the reference is given the kept set.
    kept = sampler.mask_logits(logits, **scoring)
    temperature = scoring.get("temperature")
    assert_entropy(
        entropy, reference.logprobs(kept, 0, temperature=temperature, emit_entropy=True)[1]
    )


def test_a_worked_example(backend):
    logits = np.float32([np.log([0.1, 0.5, 0.25, 0.15])])
    step = backend.step(logits, top_p=0.7, top_n=3, allowed=np.array([1, 1, 1, 1], bool), seed=3)
    assert step.top_ids.tolist() == [[1, 2, -1]]
    assert (step.kept, step.rank) == (2, step.tokens)
    assert_entropy(step.entropy, np.log(3) - 2 / 3 * np.log(2))
    assert [field.dtype for field in step] == ["i8", "f4", "i8", "i8", "f4", "i8", "f4"]
    exact = reference.step(logits, top_p=0.7, top_n=3, seed=3)
    for field, expected in zip(step, exact, strict=True):
        np.testing.assert_allclose(field, expected, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_row(backend, rng, kind):
    filters = [{}, *backend.thin(FILTERS, rng, emulated=1)]
    dtype = rng.choice(FLOAT_TYPES)
    check_step(backend, rows(kind, rng, len(filters), 9001, dtype), **by_row(filters))


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("edits", [(), EDITS[:1], EDITS[1:], 40, 3000], ids=str)
def test_edits_and_raw_scores(backend, rng, raw, edits):
    filters = backend.thin(FILTERS, rng, emulated=3)
    count, length = len(filters), 20_000
    if isinstance(edits, int):
        edits = {"allowed_ids": rng.integers(length, size=(count, edits))}
    else:
        edits = random_edits(rng, edits, count, length)
    check_step(backend, rows("stand-in", rng, count, length), raw=raw, **by_row(filters), **edits)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_short_rows(backend, rng, layout):
    for length in (1, 33, 1300):
        check_step(backend, laid_out(rows("flat", rng, 2, length), **LAYOUTS[layout]), top_n=40)


def test_a_long_faint_tail_counts_in_the_entropy(backend):
    length = backend.size(2**20, 2**14)
    logits = np.float32([[0] + [gap] * (length - 1) for gap in (-9, -14.6, -20, -27.8, -31)])
    entropy = backend.logprobs(logits, 0, emit_entropy=True)[1]
    assert_entropy(entropy, reference.logprobs(logits, 0, emit_entropy=True)[1])


def test_one_kept_token_has_an_entropy_of_exactly_0(backend, rng):
    assert_same_bits(
        backend.step(rows("flat", rng, 1, 999), temperature=0).entropy, np.float32([0])
    )


@pytest.mark.parametrize("raw", [False, True])
def test_bad_rows(backend, raw):
    logits = np.float32([[0, 1, 2], [0, np.nan, 2], [0, 1, np.nan], [0, 1, 2]])
    allowed = np.array([[1, 1, 1], [1, 1, 1], [1, 1, 0], [0, 0, 0]], bool)
    arguments = {"allowed": allowed, "raw": raw, "temperature": 0, "invalid_token": 7, "top_n": 1}
    step = backend.step(logits, **arguments)
    assert step.tokens.tolist() == [2, 7, 1, 7]
    assert np.isnan(step.entropy).tolist() == [False, True, raw, True]
    for field, expected in zip(step, reference.step(logits, **arguments), strict=True):
        np.testing.assert_allclose(field, expected, atol=1e-6)
    with pytest.raises(ValueError, match="row 1 holds NaN"):
        sampler.step(logits)


def test_part_of_a_batch_draws_as_the_whole_does(backend, rng):
    logits = rows("flat", rng, 5, 700)
    whole = sampler.sample(logits, seed=1, offset=0)
    assert_same_bits(backend.step(logits[2:], seed=1, offset=0, first_row=2).tokens, whole[2:])
    assert_same_bits(reference.sample(logits[2:], seed=1, offset=0, first_row=2), whole[2:])


@pytest.mark.parametrize("kind", ["stand-in", "few-values", "half-masked", "masked-lowest"])
def test_shards_sums_give_the_whole_rows_bits(backend, rng, kind):
    logits = rows(kind, rng, 7, 7000)
    logits[5, 6999], logits[6] = np.nan, -np.inf
    tokens = np.array([0, 1500, 6999, -1, -100, 3, 3])
    temperature = {"temperature": rng.uniform(0.5, 2, 7) * [0, 1, 0, 1, 1, 1, 1]}
    saved = np.empty((7, 7), np.int64)
    scores, entropy = sampler.logprobs(
        logits, tokens, emit_entropy=True, out_saved=saved, **temperature
    )
    shards = [
        (logits[:, first:end], {"first_id": first, **temperature})
        for first, end in [(0, 1), (1, 2999), (2999, 7000)]
    ]

    peaks = np.max([backend.call("_shard_peaks", x, tokens, **own) for x, own in shards], axis=0)
    sums = sum(backend.call("_shard_sums", x, tokens, peaks, **own) for x, own in shards)
    assert_same_bits((peaks + sums)[:5], saved[:5])
    merged = backend.call("_shard_scores", shards[1][0], tokens, peaks + sums, **shards[1][1])
    assert_same_bits(merged, (*scores[:3], entropy))

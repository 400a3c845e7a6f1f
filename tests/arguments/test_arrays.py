"""Every form of an argument gives what the plain NumPy form gives."""

import array
import pickle
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest
from backends import assert_same_bits

import sampler
from sampler import reference

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]


@pytest.fixture
def logits(rng):
    return rng.normal(size=(6, 40)).astype(np.float32)


def swapped(values):
    return values.byteswap().view(values.dtype.newbyteorder())


@pytest.mark.parametrize("dtype", [*FLOATS, np.float64, np.int32])
def test_byte_swapped_logits(logits, dtype):
    logits = (logits * 3).astype(dtype)
    assert_same_bits(sampler.softmax(swapped(logits)), sampler.softmax(logits))


def test_byte_swapped_settings_and_outs(logits):
    settings = {"top_k": np.arange(1, 7), "top_p": np.full(6, 0.9), "seed": np.arange(6)}
    tokens, dist = sampler.sample(logits, emit_dist=True, **settings)
    out, in_place = swapped(np.zeros(6, np.int32)), swapped(logits)
    settings = {name: swapped(value) for name, value in settings.items()}
    results = sampler.sample(in_place, out=out, out_dist=in_place, **settings)
    assert results[0] is out
    assert results[1] is in_place
    assert out.tolist() == tokens.tolist()
    assert_same_bits(in_place.astype(np.float32), dist)


@pytest.mark.parametrize(
    "convert",
    [list, tuple, np.ndarray.tolist, memoryview, lambda row: array.array("f", row)],
    ids=["list of scalars", "tuple", "list", "memoryview", "array.array"],
)
def test_sequences_and_buffers_give_numpy_results(logits, convert):
    result = sampler.softmax(convert(logits[0]))
    assert type(result) is np.ndarray
    assert_same_bits(result, sampler.softmax(logits[0]))


def test_read_only_arrays_and_subclasses(logits, tmp_path):
    np.save(tmp_path / "logits.npy", logits)
    mapped = np.load(tmp_path / "logits.npy", mmap_mode="r")
    assert_same_bits(sampler.softmax(mapped), sampler.softmax(logits))
    writable = np.load(tmp_path / "logits.npy", mmap_mode="r+")
    assert sampler.softmax(writable, out=writable) is writable
    assert_same_bits(writable, sampler.softmax(logits))


@pytest.mark.parametrize(
    "half",
    [
        np.float32(0.5),
        np.float16(0.5),
        np.longdouble(0.5),
        ml_dtypes.bfloat16(0.5),
        np.array(0.5),
        [0.5],
        [[0.5]] * 6,
        np.broadcast_to(0.5, 6),
    ],
    ids=repr,
)
def test_forms_of_a_real_setting(logits, half):
    assert_same_bits(
        sampler.masked_probs(logits, top_p=half), sampler.masked_probs(logits, top_p=0.5)
    )


@pytest.mark.parametrize("dtype", np.typecodes["AllInteger"])
def test_every_integer_dtype(logits, dtype):
    expected = sampler.mask_logits(logits, top_k=3, temperature=2.0)
    for form in (np.dtype(dtype).type, lambda value: np.full(6, value, dtype)):
        assert_same_bits(sampler.mask_logits(logits, top_k=form(3), temperature=form(2)), expected)


@pytest.mark.parametrize("top_k", [2**63, 10**30, -(10**30), np.uint64(2**64 - 1)])
def test_top_k_of_any_size_is_off(logits, top_k):
    assert_same_bits(sampler.mask_logits(logits, top_k=top_k), logits)


@pytest.mark.parametrize("name", ["seed", "offset"])
def test_seeds_and_offsets_wrap_to_64_bits(logits, name):
    def draw(value):
        return sampler.sample(logits, num_samples=20, **{"seed": 1, name: value})

    assert_same_bits(draw(-1), draw(2**64 - 1))
    assert_same_bits(draw(np.uint64(2**63)), draw(-(2**63)))
    mixed = [-1, 2**64 - 2, 2**63, 5, 2**63 + 1, 0]  # NumPy would make these float64
    assert_same_bits(draw(mixed), draw(np.array([word % 2**64 for word in mixed], np.uint64)))


def test_a_masks_words_may_be_signed_or_unsigned_and_its_rows_listed(logits):
    words = np.int32([-2, 5])
    expected = sampler.masked_probs(logits, allowed=words)
    for form in (words.view(np.uint32), [words] * 6):
        assert_same_bits(sampler.masked_probs(logits, allowed=form), expected)


def test_bias_as_a_mapping(logits):
    expected = sampler.masked_probs(logits, bias=[2.0, -np.inf], bias_ids=[3, 39])
    for bias in ({3: 2, 39: -np.inf}, MappingProxyType({np.int64(39): -np.inf, 3: 2.0})):
        assert_same_bits(sampler.masked_probs(logits, bias=bias), expected)


@pytest.mark.parametrize(
    "edits", [{"bias": {}}, {"history": []}, {"history": [[]] * 6}, {"bias": [], "bias_ids": []}]
)
def test_empty_edits_change_nothing(logits, edits):
    penalty = {"repetition_penalty": 2 if "history" in edits else 1}
    assert_same_bits(sampler.masked_probs(logits, **penalty, **edits), sampler.masked_probs(logits))


def test_neutral_edits_may_stay_beside_weights():
    dist = sampler.masked_probs([1, 3], from_logits=False, repetition_penalty=1, prompt_length=0)
    assert dist.tolist() == [0.25, 0.75]


def test_keywords_made_at_run_time(logits):
    assert_same_bits(
        sampler.sample(**{"".join(["log", "its"]): logits, "".join(["top", "_k"]): 1}),
        logits.argmax(-1),
    )


def test_named_results_pickle(logits):
    result = sampler.logprobs(logits, 0, top_n=2)
    assert type(pickle.loads(pickle.dumps(result))) is sampler.Logprobs
    assert result._fields == ("logprob", "rank", "kept", "top_ids", "top_logprobs")


# ---- More axes than one job has ---------------------------------------------------------------


@pytest.fixture
def tangled(rng):
    """Seven axes of rows, no two of which can be merged."""
    return rng.normal(size=(9, 2, 3, 2, 2, 2, 3, 2)).astype(np.float32).T


def test_rows_keep_their_numbers_across_jobs(backend, tangled, rng):
    top_k = rng.integers(1, 9, (2, 1, 2, 1, 2, 1, 2))
    tokens, dist = backend.sample(tangled, top_k=top_k, seed=3, emit_dist=True)
    flat_k = np.broadcast_to(top_k, tokens.shape).ravel()
    flat = sampler.sample(tangled.reshape(-1, 9), top_k=flat_k, seed=3, emit_dist=True)
    assert_same_bits((tokens.ravel(), dist.reshape(-1, 9)), flat)


def test_a_bad_setting_in_the_last_job_stops_the_first(tangled):
    top_p = np.ones(tangled.shape[:-1])
    top_p.flat[-1] = 2
    out = np.full(top_p.shape, 77)
    with pytest.raises(ValueError, match=f"top_p .* got 2.0 for row {top_p.size - 1}"):
        sampler.sample(tangled, top_p=top_p, out=out)
    assert (out == 77).all()


def test_a_bad_row_in_a_later_job_is_named(tangled):
    tangled[np.unravel_index(200, tangled.shape[:-1])] = np.nan
    with pytest.raises(ValueError, match="row 200 holds NaN"):
        sampler.sample(tangled)


def test_the_most_axes_that_numpy_allows(logits):
    padding = (1,) * (62 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 30)
    tokens = sampler.sample(logits.reshape(*padding, 6, 40), seed=1, num_samples=2)
    assert tokens.shape == (*padding, 6, 2)
    assert_same_bits(tokens.reshape(6, 2), sampler.sample(logits, seed=1, num_samples=2))


def test_a_batch_long_enough_to_run_in_pieces(rng):
    row = rng.normal(size=1 << 16).astype(np.float32)
    rows = 2500
    logits = np.stack([row, row * np.nan])
    indices = np.zeros(rows, np.int8)
    indices[[2400, 2450]] = 1
    out, key = np.empty(rows, np.int64), {"seed": 1, "offset": 0, "num_samples": 1}
    with pytest.raises(ValueError, match="row 2400 "):
        sampler.sample(logits, indices=indices, top_k=2, out=out[:, None], **key)
    best = np.sort(np.argsort(row)[-2:])
    expected = best[reference.sample(np.broadcast_to(row[best], (rows, 2)), **key)[:, 0]]
    assert out.tolist() == np.where(indices, -1, expected).tolist()


# ---- Generators --------------------------------------------------------------------------------


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_numpy_generator_gives_each_call_a_fresh_seed(logits, bits):
    def two_calls():
        generator = np.random.Generator(bits(5))
        return tuple(sampler.sample(logits, seed=generator, num_samples=9) for _ in range(2))

    first, second = two_calls()
    assert (first != second).any()
    assert_same_bits(two_calls(), (first, second))


def test_a_refused_call_leaves_the_generator_alone(logits):
    generator = np.random.default_rng(1)
    with pytest.raises(ValueError, match="top_p"):
        sampler.sample(logits, seed=generator, top_p=2)
    assert generator.random() == np.random.default_rng(1).random()

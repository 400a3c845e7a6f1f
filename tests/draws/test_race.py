"""The race that draws one token: its distribution, its independence and its shortcuts."""

import numpy as np
import pytest
import scipy.stats
from backends import assert_same_bits
from inputs import BFLOAT16, FILTERS, KINDS, ORDERS, by_row, laid_out, rows
from oracle import assert_fits, check_filtering

import sampler
from sampler import reference
from sampler.reference import _draw
from sampler.reference._row import Row
from sampler.reference._settings import Settings


def repeated(row, count):
    return np.broadcast_to(row, (count, row.size))


def assert_independent(first, second):
    table = scipy.stats.contingency.crosstab(first, second).count
    assert scipy.stats.chi2_contingency(table).pvalue > 1e-5


def test_the_first_token_of_a_bucket_follows_from_philox(backend):
    words = _draw.philox([5, 0, 0, 0xC0000000], [9, 0])
    earlier = int(words[2][0] < words[0][0])
    first = 256 * earlier + int(words[1 + 2 * earlier][0]) % 256
    assert backend.sample(np.zeros(512, np.float32), seed=9, offset=5) == first


@pytest.mark.parametrize("kind", ["stand-in", "flat", "few-values"])
@pytest.mark.parametrize("filters", FILTERS[1:3] + FILTERS[4:], ids=str)
def test_races_fit_the_distribution(rng, kind, filters):
    logits = rows(kind, rng, 1, 4500)[0] / 2
    tokens = sampler.sample(repeated(logits, 40_000), seed=11, offset=0, **filters)
    assert_fits(tokens, reference.masked_probs(logits, **filters))


@pytest.mark.parametrize(
    "ids", [[0, 1, 2, 255], [255, 256, 511, 512], [3, 259, 515, 771]], ids=str
)  # within a bucket, at the edges of buckets, and at one place in each
def test_places_in_buckets_make_no_difference(backend, ids):
    weights = np.zeros(1000, np.float32)
    weights[ids] = [1, 2, 3, 4]
    count = backend.size(100_000, 150)
    tokens = backend.sample(
        weights[None], indices=np.zeros(count, int), from_logits=False, seed=3, offset=0
    )
    assert_fits(tokens, weights)


def test_tokens_as_rare_as_1e_7_come_at_their_rate():
    length, count = 2048, 1_500_000
    weights = np.full(length, 1e-7, np.float32)
    weights[700] = 1
    tokens = sampler.sample(repeated(weights, count), from_logits=False, seed=5, offset=0)
    rare = tokens[tokens != 700]
    assert scipy.stats.binomtest(rare.size, count, 2047e-7 / (1 + 2047e-7)).pvalue > 1e-5
    assert_fits(rare // 256, np.ones(8))


def test_early_times_decide_as_in_the_reference(backend):
    """Among many offsets, some give a rare token the earliest of times. It wins only just."""
    length = 4096
    ids = np.arange(1, length)
    for offset in range(backend.size(40, 3)):
        row = Row(np.zeros(length), Settings(seed=1, offset=offset))
        times = _draw.times(row, np.arange(length))
        rare = ids[times[ids].argmin()]
        weights = np.zeros((2, length), np.float32)
        weights[:, 0] = 1
        weights[:, rare] = times[rare] / times[0] * np.array([1 - 2e-6, 1 + 2e-6])
        tokens = backend.sample(weights, from_logits=False, seed=np.ones(2, int), offset=offset)
        assert tokens.tolist() == [0, rare]


COUNT = 40_000


@pytest.mark.parametrize("apart", [2, 256, 512])
def test_the_races_of_neighbouring_ids_are_independent(apart):
    logits = repeated(np.zeros(1024, np.float32), COUNT)
    pairs = ([6, 7], [6 + apart, 7 + apart])
    assert_independent(*(sampler.sample(logits, allowed_ids=ids, seed=1) for ids in pairs))


def test_the_race_is_independent_of_the_walk_and_of_the_verifier():
    logits = repeated(np.zeros(4, np.float32), COUNT)
    key = {"seed": 1, "offset": 0}
    raced = sampler.sample(logits, **key)
    assert_independent(raced, sampler.sample(logits, num_samples=1, **key)[:, 0])
    q = np.broadcast_to(np.float32([0.5, 0.5, 0, 0]), (COUNT, 1, 4))
    target = np.zeros((COUNT, 2, 4), np.float32)
    verified = sampler.verify_draft(target, np.zeros((COUNT, 1), int), q, **key)
    assert_independent(raced, verified.tokens[:, 0])


NUCLEI = [
    {"top_p": 0.95},
    {"top_p": 0.4, "temperature": 2},
    {"top_p": 0.05, "top_k": 300},
    {"top_p": 0.6, "min_p": 0.01},
    {"top_p": 0.9, "top_k": 50},
    {"temperature": 0.8},
    {"top_k": 3000},
]


@pytest.mark.parametrize("kind", KINDS)
def test_shortcuts_give_the_token_of_the_whole_distribution(rng, kind):
    """Without `emit_dist` the CPU seldom finds top_p's cut. With it, it must."""
    logits = np.repeat(rows(kind, rng, 4, 9001), 25, axis=0)
    for filters in NUCLEI:
        arguments = filters | {"seed": 2, "offset": 0, "keep_ties": bool(rng.integers(2))}
        arguments["order"] = str(rng.choice(["joint", "llama.cpp"]))
        tokens, _ = sampler.sample(logits, emit_dist=True, **arguments)
        assert_same_bits(sampler.sample(logits, **arguments), tokens)


def test_a_winner_at_the_very_edge_of_the_nucleus(backend, rng):
    logits = rows("flat", rng, 1, 8200)[0]
    ranking = np.argsort(-logits, kind="stable")
    shares = np.cumsum(reference.masked_probs(logits)[ranking])
    for offset in range(backend.size(12, 1)):
        rank = np.argmax(ranking == sampler.sample(logits, seed=1, offset=offset))
        edge = np.float32(shares[rank - 1] / (1 - 1e-5))
        top_p = np.minimum(edge + np.arange(-4, 5, dtype=np.float32) * np.spacing(edge), 1)
        key = {"seed": np.ones(9, int), "offset": offset}
        check_filtering(backend, repeated(logits, 9), top_p=top_p, **key)


@pytest.mark.parametrize("order", ORDERS)
def test_a_winner_that_a_filter_keeps_stays_the_winner(backend, rng, order):
    filters = backend.thin(FILTERS[2:] * 8, rng, emulated=6)
    logits = rows("stand-in", rng, len(filters), 5000)
    settings, key = by_row(filters), {"seed": 4, "offset": 0}
    unfiltered = backend.sample(logits, temperature=settings["temperature"], **key)
    tokens, dist = backend.sample(logits, order=order, emit_dist=True, **settings, **key)
    is_kept = dist[np.arange(len(dist)), unfiltered] > 0
    assert is_kept.any()
    np.testing.assert_array_equal(tokens == unfiltered, is_kept)


def test_times_do_not_depend_on_the_row_s_length_or_alignment(backend, rng):
    logits = rows("flat", rng, 3, 1000)
    longer = np.pad(logits, [(0, 0), (0, 20_000)], constant_values=-np.inf)
    tokens = backend.sample(laid_out(longer, shift=3), seed=8, offset=1)
    assert_same_bits(backend.sample(logits, seed=8, offset=1), tokens)


# ---- The fingerprint ----------------------------------------------------------------------------


@pytest.mark.parametrize("kind", ["stand-in", "sparse", "masked-1e9", "equal", "signed-zeros"])
@pytest.mark.parametrize("length", [1, 3, 31, 5000, 20_011])
def test_the_default_offset_is_the_fingerprint(backend, rng, kind, length):
    logits = rows(kind, rng, 3, length)
    offsets = [_draw.fingerprint(Row(row, Settings())) for row in logits]
    for more in ({"top_p": 0.9}, {"num_samples": 3}):
        tokens = sampler.sample(logits, seed=1, offset=offsets, **more)
        assert_same_bits(backend.sample(logits, seed=1, **more), tokens)


@pytest.mark.parametrize("mask", ["allowed", "allowed_ids", "-inf", "-1e9", "none"])
def test_one_seed_over_fresh_rows_is_fair(rng, mask):
    """Masked rows in bfloat16, less their maximum, have little to tell them apart."""
    count, ids = 4000, np.arange(15, 25)
    is_allowed = np.isin(np.arange(1000), ids)
    logits = np.float32(rng.normal(20, 0.3, (count, 1000)).astype(BFLOAT16))
    logits -= logits[:, ids].max(-1, keepdims=True)
    edits = {"allowed": {"allowed": is_allowed}, "allowed_ids": {"allowed_ids": ids}}.get(mask, {})
    if mask.startswith("-"):
        logits[:, ~is_allowed] = float(mask)
    tokens, dist = sampler.sample(logits, seed=np.full(count, 42), emit_dist=True, **edits)
    assert_fits(tokens, dist.mean(0))


def test_a_generator_takes_no_fingerprint(backend, rng):
    logits = rows("flat", rng, 4, 300)
    tokens = sampler.sample(logits, seed=np.random.default_rng(1), offset=0)
    assert_same_bits(backend.alone.sample(logits, seed=np.random.default_rng(1)), tokens)
    assert_same_bits(reference.sample(logits, seed=np.random.default_rng(1)), tokens)

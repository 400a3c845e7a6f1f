"""Boolean masks, allowed_ids, placeholders in a history, the ignored label, and mask_logits."""

from itertools import product

import emulator
import numpy as np
import pytest
from backends import assert_same_bits
from inputs import (
    EDITS,
    FILTERS,
    FLOAT_TYPES,
    LAYOUTS,
    bitmask,
    by_row,
    laid_out,
    random_edits,
    rows,
)
from oracle import NO_TOKEN, check_draft, check_filtering
from test_edits import assert_edited, check_edits

import sampler


def as_booleans(ids, length):
    return (ids[..., None] == np.arange(length)).any(-2)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 300, 4100, 50_257])
def test_booleans_give_the_bits_of_their_bitmask(backend, rng, length):
    for dtype, layout in backend.thin(product(FLOAT_TYPES, LAYOUTS.values()), rng, emulated=2):
        logits = laid_out(rows("wide", rng, 2, length, dtype), shift=rng.integers(8))
        allowed = rng.random(logits.shape) < 0.6
        assert_same_bits(
            backend.masked_probs(logits, allowed=laid_out(allowed, **layout)),
            sampler.masked_probs(logits, allowed=bitmask(allowed)),
        )


def test_any_byte_but_0_is_true(backend):
    values = np.arange(1024).astype(np.uint8)
    masked = backend.mask_logits(np.zeros(1024, np.float32), allowed=values.view(bool))
    np.testing.assert_array_equal(masked == 0, values != 0)


def test_allowed_ids_keep_those_ids(backend):
    dist = backend.masked_probs(np.zeros(1000), allowed_ids=np.array([900, 5, -1, 7, 5]))
    assert np.flatnonzero(dist).tolist() == [5, 7, 900]


@pytest.mark.parametrize("count", [1, 100, 129, 1040, 2049, 30_000])
@pytest.mark.parametrize("names", [(), EDITS[:1], EDITS[1:]], ids="+".join)
def test_allowed_ids_with_every_filter_and_edit(backend, rng, names, count):
    length, filters = 50_257, backend.thin(FILTERS, rng, emulated=2)
    logits = rows("stand-in", rng, len(filters), length, FLOAT_TYPES[rng.integers(3)])
    ids = (length ** rng.random((len(logits), count))).astype(np.int32) - 2
    edits = random_edits(rng, names, len(logits), length) | {"allowed_ids": ids}
    check_edits(backend, logits, edits, **by_row(filters))


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.float16])
def test_allowed_ids_of_any_layout_and_dtype(backend, rng, dtype):
    logits, ids = rows("wide", rng, 2, 3000).astype(dtype), rng.integers(-1, 3000, (2, 30))
    for id_type, layout in backend.thin(product(["i2", "i4", "i8"], LAYOUTS.values()), rng, 3):
        assert_same_bits(
            backend.mask_logits(
                laid_out(logits, **layout), allowed_ids=laid_out(ids.astype(id_type), **layout)
            ),
            sampler.mask_logits(logits, allowed=as_booleans(ids, 3000)),
        )


def test_a_banned_token_has_its_rank_and_may_hold_anything(backend, rng):
    logits, ids = rows("flat", rng, 6, 4000), np.array([9, 2000, 3999, 17])
    logits[:, 17], logits[:, [0, 3000]] = -np.inf, [np.nan, np.inf]
    scored = np.array([0, 9, 10, 17, 3000, 3998])
    check_filtering(backend, logits, allowed_ids=ids, scored=scored, top_n=5)
    assert sampler.logprobs(logits, scored, allowed_ids=ids).rank[[0, 2, 5]].tolist() == [
        4,
        13,
        4000,
    ]


@pytest.mark.parametrize("ids", [np.empty(0, int), np.array([-1, -1])])
def test_no_allowed_id_leaves_nothing_to_keep(backend, ids):
    tokens, _ = check_filtering(backend, np.zeros((1, 500), np.float32), allowed_ids=ids)
    assert tokens.tolist() == [NO_TOKEN]


def test_a_rollouts_kept_ids_replay_its_logprob(backend, rng):
    logits = rows("stand-in", rng, 3, 32_000)
    filters = {"temperature": 0.8, "top_k": 90, "top_p": 0.9}
    tokens = sampler.sample(logits, seed=1, **filters)
    rollout = sampler.logprobs(logits, tokens, top_n=90, **filters)
    replayed = backend.logprobs(logits, tokens, temperature=0.8, allowed_ids=rollout.top_ids)
    assert_same_bits(replayed.logprob, rollout.logprob)


@pytest.mark.parametrize("with_probabilities", [False, True])
def test_each_position_of_a_draft_has_its_own_allowed_ids(backend, rng, with_probabilities):
    target, ids = rows("flat", rng, 12, 2000).reshape(3, 4, -1), rng.integers(2000, size=(3, 4, 3))
    draft, q = sampler.sample(target[:, :3] / 2, allowed_ids=ids[:, :3], seed=0, emit_dist=True)
    tokens, _ = check_draft(
        backend, target, draft, q if with_probabilities else None, allowed_ids=ids
    )
    assert np.all((tokens[..., None] == ids).any(-1) | (tokens == -1))


def test_allowed_ids_never_touch_the_rest_of_a_row(python):
    """All pages but the first are unreadable, which no time in V could survive."""
    program = """
import ctypes, mmap, numpy as np, sampler
logits = np.frombuffer(mmap.mmap(-1, 4 << 24), np.float32)
start = ctypes.c_void_p(logits.ctypes.data + mmap.PAGESIZE)
assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(logits.nbytes - mmap.PAGESIZE), 0) == 0
edits = dict(allowed_ids=[700, 3, 9], history=[3, 10**6], presence_penalty=1, top_p=0.8)
print(sampler.sample(logits, uniform=0.9, **edits), sampler.logprobs(logits, 10**7, **edits).kept)
"""
    assert python("-c", program).split() == ["700", "2"]


@pytest.mark.parametrize("settings", [{}, {"top_k": 5}, {"top_p": 0.9}], ids=str)
def test_a_gpu_reads_only_the_allowed_logits(settings, rng):
    logits, ids = rows("flat", rng, 1, 262_144), rng.integers(262_144, size=100)
    on_gpu = emulator.to_device(logits)
    with emulator.configured(cluster_blocks=1), emulator.counting() as counted:
        tokens = emulator.load().sample(on_gpu, allowed_ids=ids, seed=1, **settings)
    assert tokens.numpy() == sampler.sample(logits, allowed_ids=ids, seed=1, **settings)
    assert counted.bytes_read_16_at_a_time == 0


def test_placeholders_in_a_history_are_skipped(backend):
    history = [[-200, 1, -(2**63), -1]]
    assert_edited(backend, [4, 4, 4], [4, 2, 4], history=history, repetition_penalty=2)


def test_a_history_is_not_read_where_every_penalty_is_off(backend):
    history, penalty = np.array([[0, 99], [0, 1]]), np.array([0.0, 1.0])
    masked = backend.mask_logits(
        np.ones((2, 3), np.float32), history=history, presence_penalty=penalty
    )
    assert masked.tolist() == [[1, 1, 1], [0, 0, 1]]


def test_the_ignored_label_scores_0_even_in_a_bad_row(backend):
    logits = np.float32([[0, 1], [np.nan, 1], [-np.inf, -np.inf]])
    scores = backend.logprobs(logits, np.array([-100, -100, -100]), top_n=1)
    assert_same_bits(scores.logprob, np.zeros(3, np.float32))
    assert (scores.rank.tolist(), scores.kept.tolist()) == ([0, 0, 0], [2, 0, 0])


@pytest.mark.parametrize("length", [3, 700])
def test_mask_logits_leaves_a_row_with_nothing_to_keep_at_minus_infinity(backend, length):
    logits = np.zeros((2, length), np.float32)
    logits[0] = -np.inf
    masked = backend.mask_logits(logits, top_k=2, allowed=np.repeat([[True], [False]], length, 1))
    assert np.all(masked == -np.inf)


def test_mask_logits_gives_the_edited_logits_in_place(backend, rng):
    logits = rows("wide", rng, 2, 5000)
    edits = random_edits(rng, EDITS[1:], 2, 5000)
    expected = sampler.masked_probs(logits, **edits)
    assert_same_bits(sampler.softmax(backend.mask_logits(logits, out=logits, **edits)), expected)

"""Speculative decoding: each decision of `verify_draft`, and the text that they add up to."""

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import (
    EDITS,
    FILTERS,
    FLOAT_TYPES,
    ORDERS,
    bitmask,
    by_row,
    laid_out,
    random_edits,
    rows,
)
from oracle import NO_TOKEN, assert_fits, check_draft

import sampler
from sampler import reference


def drafted(rng, count, width, length, dtype=np.float32):
    """Target logits, and ragged drafts with their probabilities from a similar model."""
    target = rows("stand-in", rng, count * (width + 1), length, dtype).reshape(count, width + 1, -1)
    similar = target[:, :width].astype(np.float32) + rng.normal(0, 0.3, (count, width, length))
    draft, q = sampler.sample(similar, temperature=0.6, top_p=0.99, seed=1, emit_dist=True)
    draft[np.arange(width) >= rng.integers(2 * width + 1, size=(count, 1))] = -1
    return target, draft, q


@pytest.fixture(params=[True, False], ids=["with probs", "without probs"])
def with_probs(request):
    return request.param


@pytest.mark.parametrize(("width", "length"), [(0, 50), (1, 2), (7, 33), (4, 4100), (2, 50_257)])
def test_every_decision(backend, rng, with_probs, width, length):
    filters = backend.thin(FILTERS, rng, emulated=2)
    target, draft, q = drafted(rng, len(filters), width, length, FLOAT_TYPES[rng.integers(3)])
    settings = by_row(filters) | {"order": str(rng.choice(ORDERS)), "offset": 2**32 - 2}
    check_draft(backend, target, draft, q if with_probs else None, **settings)


@pytest.mark.parametrize("length", [20, 5000])
def test_edits_slots_and_layouts(backend, rng, with_probs, length):
    count, size = backend.size(24, 3), len(FILTERS)
    target, draft, q = drafted(rng, count, 3, length)
    check_draft(
        backend,
        laid_out(target, axes=(1, 0, 2), shift=1, padding=3),
        laid_out(draft.astype(np.int32), step=2),
        laid_out(q, shift=3) if with_probs else None,
        slots=rng.integers(size, size=count),
        seed=rng.integers(2**63, size=size),
        offset=rng.integers(100, size=count),
        allowed=bitmask(rng.random((count, 4, length)) < 0.9),
        **by_row(FILTERS),
        **random_edits(rng, EDITS[1:3], size, length, history=6),
    )


@pytest.mark.parametrize("history", [np.empty((1, 0), int), np.array([[3, 0]])])
def test_earlier_draft_tokens_count_as_history(backend, history):
    target = np.broadcast_to(np.float32([4, 3, 2, -9]), (1, 4, 4))
    length = min(history.size, 1)
    arguments = {"history": history, "history_length": length, "prompt_length": length}
    tokens, _ = check_draft(
        backend, target, np.array([[0, 1, 2]]), temperature=0, presence_penalty=10, **arguments
    )
    assert tokens.tolist() == [[0, 1, 2, 0]]


def test_whatever_follows_the_end_is_ignored(backend, with_probs):
    target = np.float32([[[9, 0], [0, 9], [np.nan, 0], [np.inf, 0]]] * 2)
    draft = np.array([[0, -1, 10**9], [0, 0, 0]])
    q = np.float32([[[1, 0], [np.nan, -1], [np.nan, 0]], [[1, 0], [1, 0], [np.nan, 0]]])
    tokens, count = backend.verify_draft(target, draft, q if with_probs else None, top_k=1, seed=0)
    assert (tokens.tolist(), count.tolist()) == ([[0, 1, -1, -1]] * 2, [2, 2])


def test_a_bad_row_that_is_reached_ends_its_request(backend, with_probs):
    target = np.float32([[[9, 0]] * 3, [[9, 0], [np.nan, 0], [9, 0]]])
    draft, q = np.zeros((2, 2), int), np.float32([[[1, 0]] * 2] * 2) if with_probs else None
    tokens, count = check_draft(backend, target, draft, q, top_k=1)
    assert (tokens.tolist(), count.tolist()) == ([[0, 0, 0], [0, NO_TOKEN, -1]], [3, 2])
    if backend.on_gpu:
        assert backend.alone.verify_draft(target, draft, q, top_k=1).count.tolist() == [3, 2]
    else:
        with pytest.raises(ValueError, match="NaN"):
            backend.verify_draft(target, draft, q, top_k=1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e-9])
@pytest.mark.parametrize("length", [3, 5000])
def test_bad_draft_probs_make_a_bad_row(backend, value, length):
    q = np.zeros((1, 1, length), np.float32)
    q[0, 0, -1] = value
    tokens, _ = check_draft(backend, np.zeros((1, 2, length), np.float32), np.array([[0]]), q)
    assert tokens.tolist() == [[NO_TOKEN, -1]]


def test_the_target_s_own_distribution_is_always_accepted(backend, rng):
    target = rows("flat", rng, 12, 3000).reshape(3, 4, -1)
    draft, q = sampler.sample(target[:, :3], top_p=0.9, seed=2, emit_dist=True)
    assert check_draft(backend, target, draft, q, top_p=0.9)[1].tolist() == [4] * 3


def test_a_token_that_the_target_drops_is_always_refused(backend):
    target = np.broadcast_to(np.float32([1, 1, 0]), (3, 2, 3))
    # The second draft is impossible under its own q; the third leaves no residual.
    q = np.float32([[[0, 0, 1]], [[0, 1, 0]], [[1, 1, 1]]])
    tokens, count = check_draft(backend, target, np.full((3, 1), 2), q, top_k=2)
    assert count.tolist() == [1] * 3
    assert tokens[1, 0] == 0


@pytest.mark.parametrize("gap", [1e-3, 1e-7])
def test_a_tiny_residual_is_drawn_accurately(backend, rng, gap):
    count = backend.size(30, 3)
    target = np.broadcast_to(rows("flat", rng, 1, 3000), (count, 2, 3000))
    p = sampler.masked_probs(target[:, :1], top_k=2999)
    q = np.float32(p * (1 + gap * rng.normal(size=p.shape)))
    check_draft(backend, target, target[:, :1].argmin(-1), q, top_k=2999)


def test_no_requests(backend):
    tokens, count = check_draft(backend, np.empty((0, 3, 5), np.float32), np.empty((0, 2), int))
    assert (tokens.shape, count.shape) == ((0, 3), (0,))


# A language model and its drafter, as tables of logits by the last token.
TARGET, DRAFTER = np.float32(np.random.default_rng(0).normal(0, 1, (2, 4, 4)))
POLICY = {"temperature": 0.9, "top_k": 3, "frequency_penalty": 0.4, "prompt_length": 1}
STEPS, WIDTH = 5, 3


def speculate(verifier, seed, draft_seed, with_probs):
    """Texts of STEPS tokens after the prompt [0], one for each seed."""
    everyone = np.arange(len(seed))
    text, done = np.zeros((len(seed), STEPS * (WIDTH + 1) + 1), int), np.zeros(len(seed), int)
    while done.min() < STEPS:
        chain, q = [text[everyone, done]], []
        for position in range(WIDTH):
            token, dist = sampler.sample(
                DRAFTER[chain[-1]], seed=draft_seed, offset=done + position, emit_dist=True
            )
            chain.append(token)
            q.append(dist)
        chain = np.stack(chain, 1)
        tokens, count = verifier.verify_draft(
            TARGET[chain],
            chain[:, 1:],
            np.stack(q, 1) if with_probs else None,
            seed=seed,
            offset=done,
            history=text,
            history_length=done + 1,
            **POLICY,
        )
        text[everyone[:, None], done[:, None] + 1 + np.arange(WIDTH + 1)] = tokens
        done += count
    return text[:, 1 : STEPS + 1]


@pytest.mark.parametrize("same_seed", [True, False], ids=["same seed", "own seed"])
def test_texts_follow_the_target_s_distribution(with_probs, same_seed):
    every_text = np.insert(np.array(list(np.ndindex((4,) * STEPS))), 0, 0, axis=1)
    log_probability = sum(
        reference.logprobs(
            TARGET[every_text[:, step - 1]],
            every_text[:, step],
            history=every_text[:, :step],
            **POLICY,
        ).logprob
        for step in range(1, STEPS + 1)
    )
    seed = np.arange(60_000)
    texts = speculate(sampler, seed, seed if same_seed else seed + 10**6, with_probs)
    assert_fits(np.ravel_multi_index(texts.T, (4,) * STEPS), np.exp(log_probability))


def test_without_probs_the_text_is_plain_decoding_s(backend):
    seed = np.arange(backend.size(2000, 6))
    text = np.zeros((seed.size, 1), int)
    for step in range(STEPS):
        token = sampler.sample(TARGET[text[:, -1]], seed=seed, offset=step, history=text, **POLICY)
        text = np.column_stack([text, token])
    assert_same_bits(speculate(backend, seed, seed, with_probs=False), text[:, 1:])

"""top_n_sigma, typical_p, epsilon_cutoff, XTC and min_keep, alone and among the other filters."""

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import EDITS, FLOAT_TYPES, KINDS, ORDERS, random_edits, rows
from oracle import assert_fits, check_draft, check_filtering, check_step

import sampler
from sampler import reference

ROW = np.log(np.float32([0.4, 0.2, 0.15, 0.1, 0.06, 0.04, 0.03, 0.02]))
TIES = np.log(np.float32([0.3, 0.3, 0.3, 0.1]))
XTC = {"xtc_probability": 1}
LLAMA = {"order": "llama.cpp"}

OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "top_n_sigma": 0.0}
OFF |= {"typical_p": 1.0, "epsilon_cutoff": 0.0, "xtc_probability": 0.0, "xtc_threshold": 0.1}
OFF |= {"min_keep": 0}
CHAINS = [
    {"top_n_sigma": 1},
    {"top_n_sigma": 2.5, "top_p": 0.9, "temperature": 3},
    {"typical_p": 0.9},
    {"typical_p": 0.2, "temperature": 1.5},
    {"typical_p": 0.1, "top_k": 300, "min_keep": 100},
    {"epsilon_cutoff": 3e-4},
    {"top_p": 0.1, "min_p": 0.5, "min_keep": 200},
    XTC | {"min_p": 0.02, "xtc_threshold": 0.01},
    XTC | {"xtc_threshold": 1e-4, "min_keep": 50},
    XTC | {"top_k": 40, "typical_p": 0.5, "top_p": 0.95, "min_p": 0.05, "xtc_threshold": 0.05},
    XTC | {"temperature": 0, "xtc_threshold": 1e-3},
    {"top_k": 9},
]


def by_row(chains):
    return {name: np.array([each.get(name, off) for each in chains]) for name, off in OFF.items()}


@pytest.mark.parametrize(
    ("row", "settings", "kept"),
    [
        (ROW, {"top_n_sigma": 1}, [0, 1]),
        (ROW, {"top_n_sigma": 1, "temperature": 50}, [0, 1]),
        (ROW, {"top_n_sigma": -1}, range(8)),
        ([0, -np.inf, 1], {"top_n_sigma": 2}, [0, 2]),
        ([0, -np.inf, 1], {"top_n_sigma": 1.99}, [2]),
        (ROW, {"top_n_sigma": 1.5, "top_p": 0.8}, [0, 1, 2, 3]),
        (ROW, {"top_n_sigma": 1.5, "top_p": 0.8} | LLAMA, [0, 1, 2]),
        (ROW, {"typical_p": 0.3}, [1, 2]),
        (ROW, {"typical_p": 0.35}, [1, 2]),
        (ROW, {"typical_p": 0.4}, [1, 2, 3]),
        (ROW, {"typical_p": 0.5}, [0, 1, 2, 3]),
        (ROW, {"typical_p": 0, "min_keep": 3}, [1, 2, 3]),
        (ROW, {"typical_p": 0.4, "min_p": 0.6}, [0]),
        (ROW, {"typical_p": 0.4, "min_p": 0.6} | LLAMA, [1, 2]),
        (TIES, {"typical_p": 0.1}, [0, 1, 2]),
        (ROW, {"epsilon_cutoff": 0.1}, [0, 1, 2, 3]),
        (ROW, {"epsilon_cutoff": 0.11, "top_k": 4}, [0, 1, 2, 3]),
        (ROW, {"epsilon_cutoff": 0.9}, [0]),
        (ROW, XTC, range(3, 8)),
        (ROW, XTC | {"xtc_threshold": 0.3}, range(8)),
        (ROW, XTC | {"xtc_threshold": 0.3, "top_k": 2}, [1]),
        (ROW, XTC | {"xtc_threshold": 0}, [7]),
        (ROW, XTC | {"min_keep": 5}, range(3, 8)),
        (ROW, XTC | {"min_keep": 6}, range(8)),
        (ROW, XTC | {"temperature": 0}, [0]),
        (ROW, XTC | {"temperature": 0} | LLAMA, [3]),
        (TIES, XTC | {"xtc_threshold": 0.2}, [2, 3]),
        (TIES, XTC | {"xtc_threshold": 0.2, "keep_ties": True}, range(4)),
        (ROW, {"top_p": 0.1, "min_keep": 3}, [0, 1, 2]),
        (ROW, {"min_p": 1, "min_keep": 99}, range(8)),
        (ROW, {"top_k": 2, "min_keep": 3}, [0, 1]),
    ],
)
def test_worked_examples(backend, row, settings, kept):
    for library in (backend, reference):
        masked = library.mask_logits(np.float32(row), **settings)
        assert np.flatnonzero(masked > -np.inf).tolist() == list(kept)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_row(backend, rng, kind):
    chains = backend.thin(CHAINS, rng, emulated=1)
    logits = rows(kind, rng, len(chains), 5003, rng.choice(FLOAT_TYPES))
    scored = np.where(rng.random(len(chains)) < 0.5, logits.argmax(-1), logits.argmin(-1))
    options = {"order": str(rng.choice(ORDERS)), "keep_ties": bool(rng.integers(2))}
    check_filtering(backend, logits, scored=scored, **by_row(chains), **options)


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
def test_whole_vocabularies(backend, rng, order):
    chains = backend.thin(CHAINS[ORDERS.index(order) :: 4], rng, emulated=1)
    logits = rows("stand-in", rng, len(chains), backend.size(128_256, 20_000))
    check_filtering(backend, logits, order=order, **by_row(chains))


@pytest.mark.parametrize("order", ORDERS)
def test_the_chain_keeps_what_the_usual_filters_do(backend, rng, order):
    """A filter that drops nothing sends a row down the chain."""
    count = backend.size(60, 3)
    logits = rows("wide", rng, count, 3000, FLOAT_TYPES[2])
    usual = {
        "top_k": [0, 5, 200],
        "top_p": [1, 0.5, 0.99],
        "min_p": [0, 0.01],
        "temperature": [1, 2],
    }
    usual = {name: rng.choice(values, count) for name, values in usual.items()}
    for keep_ties in (False, True):
        usual |= {"order": order, "keep_ties": keep_ties}
        chained = backend.mask_logits(logits, top_n_sigma=1e9, **usual)
        assert_same_bits(chained, sampler.mask_logits(logits, **usual))


@pytest.mark.parametrize("edits", [(), EDITS[:1], EDITS[1:], 60, 3000], ids=str)
def test_steps_and_gradients_of_an_interval(backend, rng, edits):
    chains = backend.thin(CHAINS[2:5] + CHAINS[7:11], rng, emulated=1)
    count, length = len(chains), backend.size(9000, 3100)
    logits = rows(rng.choice(["wide", "long-runs"]), rng, count, length)
    if isinstance(edits, int):
        edits = {"allowed_ids": rng.integers(length, size=(count, edits))}
    else:
        edits = random_edits(rng, edits, count, length)
    settings = by_row(chains) | edits | LLAMA | {"seed": 1}
    check_filtering(backend, logits, **settings)
    check_step(backend, logits, raw=True, **settings)
    tokens = check_step(backend, logits, **settings).tokens

    saved, own_saved = np.empty((2, count, 7), np.int64)
    backend.logprobs(logits, tokens, out_saved=saved, **settings)
    reference.logprobs(logits, tokens, out_saved=own_saved, **settings)
    backward = edits | {
        "temperature": settings["temperature"],
        "grad_logprob": 1,
        "grad_entropy": 2,
    }
    gradient = backend.logprobs_backward(logits, tokens, saved, **backward)
    exact = reference.logprobs_backward(logits, tokens, own_saved, **backward)
    np.testing.assert_allclose(gradient, exact, rtol=2e-5, atol=3e-6)
    assert not gradient[sampler.mask_logits(logits, **settings) == -np.inf].any()


def test_any_run_of_columns_gets_the_intervals_gradient(backend, rng):
    logits, saved = rows("few-values", rng, 1, 900), np.empty((1, 7), np.int64)
    logits[0, 500:] = np.minimum(logits[0, 500:], 0)
    step = sampler.step(logits, xtc_threshold=2e-3, out_saved=saved, **XTC)
    whole = sampler.logprobs_backward(logits, step.tokens, saved, grad_logprob=1)
    assert np.count_nonzero(whole) == step.kept < 900
    for first, end in [(0, 300), (300, 600), (600, 900)]:
        part = logits[:, first:end], step.tokens, saved
        gradient = backend.logprobs_backward(*part, first_id=first, grad_logprob=1)
        assert_same_bits(gradient, whole[:, first:end])


def test_rows_of_weights(backend, rng):
    weights = np.exp(rows("wide", rng, 3, 2999)) * (rng.random(2999) < 0.5)
    settings = {
        "xtc_threshold": np.array([0, 1e-3, 0.01]),
        "epsilon_cutoff": np.array([0, 0, 1e-4]),
    }
    check_filtering(backend, weights, from_logits=False, **XTC, **settings)
    check_filtering(backend, weights, from_logits=False, min_p=0.9, min_keep=2000)


def test_the_coin_is_fair_and_independent_of_the_draw(backend):
    logits = np.broadcast_to(ROW, (backend.size(40_000, 300), ROW.size))
    tokens = backend.sample(logits, xtc_probability=0.3, seed=5)
    assert_fits(tokens, 0.3 * sampler.masked_probs(ROW, **XTC) + 0.7 * np.exp(ROW))


@pytest.mark.parametrize("offset", [None, 8])
@pytest.mark.parametrize("draw", [{}, {"uniform": 0.1}, {"num_samples": 3}], ids=str)
def test_every_function_tosses_the_same_coin(backend, rng, draw, offset):
    logits = ROW + rows("flat", rng, backend.size(200, 12), ROW.size) / 99
    settings = {"xtc_probability": 0.5, "seed": 2, "offset": offset}
    _, dist = check_filtering(backend, logits, **settings, **draw)
    assert 0 < np.count_nonzero(dist[:, 0]) < len(logits)
    assert_same_bits(backend.masked_probs(logits[5:], first_row=5, **settings), dist[5:])


def test_with_no_seed_each_call_tosses_afresh():
    assert len({int(sampler.logprobs(ROW, 0, xtc_probability=0.5).kept) for _ in range(99)}) == 2


def test_a_captured_coin_needs_its_offset_in_gpu_memory(gpu):
    logits, offset = gpu.upload(np.tile(ROW, (32, 1))), gpu.upload(np.array([3]))
    settings = {"xtc_probability": 0.5, "seed": 1}
    with gpu.Graph() as graph:
        with pytest.raises(ValueError, match=r"offset .*same random number"):
            gpu.sampler.mask_logits(logits, offset=3, **settings)
        masked = gpu.sampler.mask_logits(logits, offset=offset, **settings)
    graph.replay()
    expected = sampler.mask_logits(np.tile(ROW, (32, 1)), offset=3, **settings)
    assert_same_bits(gpu.download(masked), expected)


def test_drafts(backend, rng):
    count = backend.size(40, 3)
    target = ROW + rows("flat", rng, count * 3, ROW.size).reshape(count, 3, -1) / 9
    settings = {"xtc_probability": 0.5, "typical_p": 0.9, "seed": 4, "offset": 0}
    draft, q = sampler.sample(target[:, :2], seed=1, emit_dist=True)
    check_draft(backend, target, draft, **settings)
    check_draft(backend, target, draft, q, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top_n_sigma": np.nan}, "top_n_sigma must be finite"),
        ({"typical_p": 1.5}, r"typical_p must be in \[0, 1\]"),
        ({"epsilon_cutoff": -0.1}, r"epsilon_cutoff must be in \[0, 1\]"),
        ({"xtc_probability": 2}, r"xtc_probability must be in \[0, 1\]"),
        ({"xtc_threshold": 2}, r"xtc_threshold must be in \[0, 1\]"),
        ({"min_keep": -1}, "min_keep must be at least 0"),
        ({"top_n_sigma": 1, "from_logits": False}, "top_n_sigma must be 0 with from_logits=False"),
        ({"typical_p": 0.5, "from_logits": False}, "typical_p must be 1 with from_logits=False"),
    ],
)
def test_values_out_of_range_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        sampler.sample([1.0, 2.0], **settings)

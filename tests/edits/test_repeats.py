"""Windows, DRY and the n-gram ban."""

import time
from itertools import product

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import FLOAT_TYPES, rows
from oracle import check_draft, check_filtering, check_tree

import sampler
from sampler import reference

INF = np.inf
DRY = {"dry_multiplier": 1, "dry_base": 2}


@pytest.mark.parametrize(
    ("history", "settings", "expected"),
    [
        ([0, 1, 2, 0, 1], DRY, [0, 0, -1, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY, [0, 0, -2, 0]),
        ([3, 0, 1, 2, 3, 0, 1, -1, -1], DRY | {"dry_window": 7}, [0, 0, -2, 0]),
        ([-1, -1, 3, 0, 1, 2, 3, 0, 1], DRY, [0, 0, -2, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY | {"dry_window": 6}, [0, 0, -1, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY | {"dry_window": 0}, [0, 0, 0, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY | {"dry_breakers": [3]}, [0, 0, -1, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY | {"dry_breakers": [-1, 2]}, [0, 0, 0, 0]),
        ([3, 0, 1, 2, 3, 0, 1], DRY | {"dry_allowed_length": 4}, [0, 0, 0, 0]),
        ([0, 1, 2], DRY | {"dry_allowed_length": 0}, [0, -1, -1, 0]),
        ([1] * 5, DRY, [0, -4, 0, 0]),
        ([1] * 500, DRY, [0, np.finfo(np.float32).min, 0, 0]),
        ([0, 1, 0, 2, 0], {"no_repeat_ngram": 2}, [0, -INF, -INF, 0]),
        ([0, 1, 0, 2, 0], {"no_repeat_ngram": 3}, [0, 0, 0, 0]),
        ([0, 1, 2], {"no_repeat_ngram": 1}, [-INF, -INF, -INF, 0]),
        ([0, 1, 0, 2, 0], {"no_repeat_ngram": 2, "ngram_window": 4}, [0, 0, -INF, 0]),
        ([0, 1, 0, 2, 0], {"no_repeat_ngram": 2, "ngram_exempt": {2}}, [0, -INF, 0, 0]),
        ([0, 1, 1, 2, -1], {"frequency_penalty": 1, "penalty_window": 2}, [0, -1, -1, 0]),
        (
            [0, 1, 1],
            {"frequency_penalty": 1, "penalty_window": 2, "prompt_length": 2},
            [0, -1, 0, 0],
        ),
    ],
)
def test_worked_examples(backend, history, settings, expected):
    for library in (backend, reference):
        edited = library.mask_logits(np.zeros(4, np.float32), history=history, **settings)
        assert edited.tolist() == expected


def check_edits(backend, length, history, **settings):
    logits = np.zeros((len(history), length), np.float32)
    exact = reference.mask_logits(logits, history=history, **settings).astype(np.float32)
    assert_same_bits(backend.mask_logits(logits, history=history, **settings), exact)


def test_every_history_of_two_tokens(backend, rng):
    """The search skips by periods, which short histories have of every kind."""
    history = np.array(backend.thin(product([0, 1], repeat=12), rng, emulated=20))
    check_edits(backend, 3, history, dry_multiplier=1, dry_base=1.5, dry_allowed_length=0)


def nested_repeats(rng, size):
    """Runs of a word, which with a token or two make the next word."""
    word = [0]
    while len(word) < size:
        word = word * rng.integers(1, 6) + rng.integers(3, size=rng.integers(3)).tolist()
    return word[rng.integers(len(word) - size + 1) :][:size]


@pytest.mark.parametrize("size", [90, 1500])
def test_nested_repeats(backend, rng, size):
    count = backend.size(150, 6)
    history = np.array([nested_repeats(rng, size) for _ in range(count)])
    window = rng.integers(size // 2, size + 9, count)
    base = rng.choice([1.001, 1.75, 1e4], count)
    check_edits(backend, 4, history, dry_multiplier=1, dry_base=base, dry_window=window)
    n = rng.integers(1, size // 4, count)
    check_edits(backend, 4, history, no_repeat_ngram=n, ngram_window=window)


def all_edits(rng, count, length, size):
    """Ids lie all over the row, and histories repeat."""
    words = rng.integers(length, size=(count, 23))
    history = np.tile(words, size // 23 + 1)[:, :size]
    history = np.where(rng.random(history.shape) < 0.05, history[:, ::-1], history)
    return {
        "history": history,
        "history_length": rng.integers(size // 2, size + 1, count),
        "prompt_length": rng.integers(size, size=count),
        "bias": rng.normal(8, 2, words.shape),
        "bias_ids": words,
        "repetition_penalty": 1.1,
        "frequency_penalty": 0.05,
        "penalty_window": rng.choice([-1, 9, 64], count),
        "dry_multiplier": rng.choice([0, 0.8, 0.8], count),
        "dry_base": 1.1,
        "dry_breakers": np.append(words[:, :1], rng.integers(-1, length, (count, 600)), axis=1),
        "no_repeat_ngram": rng.choice([0, 3, 12], count),
        "ngram_window": 90,
        "ngram_exempt": words[:, 5:15],
    }


@pytest.mark.parametrize("length", [700, 50_257])
@pytest.mark.parametrize("allowed", [False, True])
def test_with_every_other_edit(backend, rng, length, allowed):
    count = backend.size(12, 2)
    edits = all_edits(rng, count, length, 200)
    if allowed:
        edits["allowed_ids"] = edits["history"][:, :18]
    logits = rows("flat", rng, count, length, rng.choice(FLOAT_TYPES))
    check_filtering(backend, logits, softcap=3, top_k=40, **edits)


@pytest.mark.parametrize("window", [-1, 2, 6])
def test_draft_tokens_continue_the_history(backend, rng, window):
    count, size = backend.size(30, 2), 7
    target = rows("flat", rng, count * size, 3).reshape(count, size, 3)
    settings = {
        "history": np.append(rng.integers(3, size=(count, 5)), np.full((count, 2), -1), axis=1),
        "seed": np.arange(count),
        "frequency_penalty": 0.7,
        "dry_multiplier": 2,
        "dry_allowed_length": 1,
        "no_repeat_ngram": 4,
        "ngram_exempt": np.array([0]),
        **dict.fromkeys(("penalty_window", "dry_window", "ngram_window"), window),
    }
    plain = np.empty((count, 0), int)
    for position in range(size):
        history = np.append(settings["history"][:, :5], plain, axis=1)
        drawn = sampler.sample(
            target[:, position], offset=position, **settings | {"history": history}
        )
        plain = np.append(plain, drawn[:, None], axis=1)
    assert_same_bits(check_draft(backend, target, plain[:, :-1], offset=0, **settings)[0], plain)

    # The same path through the even nodes of a tree, each after a sibling that is never taken.
    nodes = np.arange(2 * size - 1)
    parents = np.broadcast_to((nodes - 1) // 2 * 2, (count, nodes.size)).clip(-1)
    draft = (plain[:, (nodes - 1) // 2] + nodes % 2) % 3
    tree = check_tree(backend, target[:, nodes // 2], draft, parents, offset=0, **settings)
    assert_same_bits(tree.tokens[:, :size], plain)


@pytest.mark.parametrize("settings", [{"no_repeat_ngram": 100_000}, DRY | {"dry_base": 1.000001}])
def test_time_is_linear_in_the_window(rng, settings):
    """A search that starts afresh at each place would take 10^10 steps."""
    size, logits = 200_000, np.zeros(9, np.float32)

    def seconds(history):
        start = time.process_time()
        sampler.sample(logits, history=history, **settings)
        return time.process_time() - start

    loops = np.zeros(size, int), np.arange(size) % 7, np.array(nested_repeats(rng, size))
    assert max(map(seconds, loops)) < 0.5


def test_ids_before_the_window_and_lists_that_are_off_are_never_read(backend):
    history, stray = np.array([10**9, 0, 1, 0, -1]), np.array([10**9])
    edited = backend.mask_logits(
        np.zeros(3), history=history, no_repeat_ngram=2, ngram_window=3, dry_breakers=stray
    )
    assert edited.tolist() == [0, -INF, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dry_multiplier": -1}, "dry_multiplier must be finite and at least 0, got -1"),
        ({"dry_multiplier": 1, "history": None}, "dry_multiplier must be 0 without history"),
        ({"no_repeat_ngram": 2, "history": None}, "no_repeat_ngram must be 0 without history"),
        ({"no_repeat_ngram": -1}, "no_repeat_ngram must be at least 0"),
        ({"dry_base": 0.5}, "dry_base must be finite and at least 1"),
        ({"dry_allowed_length": -1}, "dry_allowed_length must be at least 0"),
        ({"penalty_window": -2}, "penalty_window must be at least 0, or -1"),
        ({"dry_window": -2}, "dry_window must be at least 0, or -1"),
        ({"ngram_window": -2}, "ngram_window must be at least 0, or -1"),
        (DRY | {"dry_breakers": [4]}, r"dry_breakers must be -1 or a token id in \[0, 4\)"),
        ({"no_repeat_ngram": 2, "ngram_exempt": [-2]}, "ngram_exempt must be -1 or a token id"),
        (DRY | {"history": [0, 4]}, "history must be a token id in .* at position 1"),
    ],
)
def test_values_out_of_range_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        sampler.sample(np.zeros(4), **{"history": [0]} | settings)


@pytest.mark.parametrize("name", ["history", "dry_breakers", "ngram_exempt"])
def test_an_id_out_of_range_on_a_gpu_spoils_its_row(backend, name):
    if not backend.on_gpu:
        pytest.skip("the host refuses the call")
    lists = dict.fromkeys(("history", "dry_breakers", "ngram_exempt"), np.array([[0], [1]]))
    lists[name] = np.array([[0], [4]])
    logits = np.eye(4, dtype=np.float32)[2:]
    tokens = backend.alone.sample(logits, temperature=0, no_repeat_ngram=2, **DRY, **lists)
    assert tokens.tolist() == [2, -1]


def test_breaker_ids():
    texts = ["a", "\n", "b:\n", b"\xff*", "**", "é"]
    assert sampler.breaker_ids(texts, ["\n", "*"]).tolist() == [1, 2, 3, 4]
    assert sampler.breaker_ids(iter(texts), "**").tolist() == [4]
    assert sampler.breaker_ids(texts, []).tolist() == []
    with pytest.raises(ValueError, match="some token's text, got 'User:'"):
        sampler.breaker_ids(texts, ["é", "User:"])
    with pytest.raises(TypeError, match="each token's decoded text"):
        sampler.breaker_ids({"a": 0})

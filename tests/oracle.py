"""Holds a back end's results to the float64 reference, within the documented bounds."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import scipy.stats
from backends import assert_same_bits

import sampler
from sampler import reference
from sampler.reference import _at_node
from sampler.reference._batch import Batch
from sampler.reference._draw import DRAW_ACCEPT, DRAW_AGAIN, random_numbers, times
from sampler.reference._row import NOTHING_TO_KEEP, Row

FILTER_ERROR = 4e-6  # relative, in a filter's threshold
U_ERROR = 1e-6
SCORE_ERROR = 1e-5  # relative, in a race
PROBABILITY_ERROR = 2e-5  # relative, above PROBABILITY_FLOOR
PROBABILITY_FLOOR = 1e-30
LOG_ERROR, RELATIVE_LOG_ERROR = 2e-5, 1e-6

FILTER_NAMES = {
    *("temperature", "top_k", "top_p", "min_p", "top_n_sigma", "typical_p", "epsilon_cutoff"),
    *("xtc_probability", "xtc_threshold", "min_keep", "order", "keep_ties"),
}
DRAW_ARGUMENTS = {"seed", "offset", "uniform", "num_samples"}
NO_TOKEN = -7
UNSCORED = {-1: np.nan, -100: 0}


@np.errstate(over="ignore", invalid="ignore")
def assert_rounds_between(actual, low, high):
    """`actual` is what some value in [low, high] rounds to; NaN only where they are."""
    actual = np.asarray(actual)
    through = np.float32 if actual.itemsize <= 4 else np.float64
    low, high, wide = (
        np.ravel(np.asarray(value).astype(through).astype(actual.dtype).astype(np.float64))
        for value in (low, high, actual)
    )
    wrong = np.flatnonzero(~((low <= wide) & (wide <= high) | np.isnan(low) & np.isnan(wide)))
    assert not wrong.size, (
        f"{wrong.size} values are off; [{wrong[0]}] is {wide[wrong[0]]!r}, "
        f"not in [{low[wrong[0]]!r}, {high[wrong[0]]!r}]"
    )


def assert_probabilities(actual, exact):
    exact = np.asarray(exact, np.float64)
    low = np.where(exact <= PROBABILITY_FLOOR, 0, exact * (1 - PROBABILITY_ERROR))
    high = np.minimum(np.maximum(exact, PROBABILITY_FLOOR) * (1 + PROBABILITY_ERROR), 1)
    assert_rounds_between(actual, low, high)


def assert_log_probabilities(actual, exact):
    exact = np.asarray(exact, np.float64)
    low = exact * (1 + RELATIVE_LOG_ERROR) - LOG_ERROR
    high = np.minimum(exact * (1 - RELATIVE_LOG_ERROR) + LOG_ERROR, 0)
    assert_rounds_between(actual, low, high)


def assert_drawn(tokens, weights, u):
    """Each token is the draw from `weights` for some number within U_ERROR of its `u`."""
    assert np.all((tokens >= 0) & (tokens < weights.size)), tokens
    assert np.all(weights[tokens] > 0), "drew a token of probability 0"
    running = np.append(0, np.cumsum(weights)) / weights.sum()
    assert np.all(running[tokens] <= u + U_ERROR)
    assert np.all(running[tokens + 1] > u - U_ERROR)


@np.errstate(divide="ignore", over="ignore")
def assert_won(token, weights, row):
    """The token's score is within SCORE_ERROR of the lowest."""
    assert 0 <= token < weights.size
    assert weights[token] > 0, "drew a token of probability 0"
    ids = np.flatnonzero(weights)
    scores = times(row, ids) / weights[ids]
    assert scores[ids == token] <= scores.min() * (1 + SCORE_ERROR)


def assert_fits(tokens, probabilities, significance=1e-5):
    """Pearson's goodness-of-fit test, with tokens that are expected rarely pooled."""
    counts = np.bincount(np.ravel(tokens), minlength=len(probabilities))
    probabilities = np.asarray(probabilities, np.float64)
    assert not counts[probabilities == 0].any(), "drew a token of probability 0"
    order = np.argsort(-probabilities)
    expected = probabilities[order] * counts.sum() / probabilities.sum()
    cells = np.unique(np.append(0, np.cumsum(expected)[:-1]) // 20, return_index=True)[1]
    cells = cells[np.cumsum(expected[::-1])[::-1][cells] >= 10]
    assert cells.size > 1, "too few draws to judge"
    pooled = np.add.reduceat(counts[order], cells), np.add.reduceat(expected, cells)
    assert scipy.stats.chisquare(*pooled).pvalue > significance


def without_draw(arguments):
    """What the functions that draw nothing take of `sample`'s arguments."""
    for_coin = {"seed", "offset"} if "xtc_probability" in arguments else set()
    return {name: arguments[name] for name in arguments.keys() - (DRAW_ARGUMENTS - for_coin)}


def kept_range(row):
    """The earliest and the latest that the kept set's start and end may lie in the ranking."""
    places = np.argsort(row.ranking)
    runs = {(0, row.keepable)}
    for name in row.filters.chain:
        moves = [-FILTER_ERROR, FILTER_ERROR]
        nudges = [
            lambda what, own=own, other=other: other if what == "entropy" else own
            for own in moves
            for other in (moves if name == "typical_p" else [0])
        ]
        left = (
            replace(row.filters, nudge=nudge).apply(name, row.ranking[start:end])
            for start, end in runs
            for nudge in nudges
        )
        runs = {(places[ids[0]], places[ids[-1]] + 1) for ids in left}
    return np.min(list(runs), axis=0), np.max(list(runs), axis=0)


def checked_kept(row, dist, count=None):
    """The kept ids, given a back end's `dist` and count of them. With no count, they are the fewest
    that explain `dist`, whose last entries may have underflowed."""
    earliest, latest = kept_range(row)
    start, last = np.flatnonzero(dist[row.ranking])[[0, -1]]
    end = max(earliest[1], last + 1) if count is None else start + count
    if row.settings.keep_ties and row.settings.temperature:
        end_of_ties = np.sum(row.values >= row.values[row.ranking[end - 1]])
        assert count is None or end == end_of_ties
        end = end_of_ties
    assert np.all((earliest <= (start, end)) & (latest >= (start, end))), (
        f"kept {start}:{end}, not {earliest} to {latest}, under {row.settings}"
    )
    return row.ranking[start:end]


def assert_dist(row, kept, dist):
    """Returns the exact logarithms."""
    exact = row.log_probabilities(kept)
    assert_probabilities(dist, np.exp(exact))
    assert not np.delete(dist, kept).view(f"u{dist.itemsize}").any(), "a dropped token is not +0"
    return exact


def assert_scores(row, kept, exact, token, scores):
    logprob, rank, _, top_ids, top_logprobs = scores
    assert_log_probabilities(logprob, exact[token] if token >= 0 else UNSCORED[token])
    assert rank == (0 if token < 0 else np.argmax(row.ranking == token) + 1)
    top = kept[: top_ids.size]
    padding = (0, top_ids.size - top.size)
    np.testing.assert_array_equal(top_ids, np.pad(top, padding, constant_values=-1))
    assert_log_probabilities(top_logprobs, np.pad(exact[top], padding, constant_values=-np.inf))


def assert_bad_scores(scores, token=0):
    logprob, rank, kept, top_ids, top_logprobs = scores
    assert logprob == 0 if token == -100 else np.isnan(logprob)
    assert (rank, kept) == (0, 0)
    assert np.all(top_ids == -1)
    assert np.all(np.isnan(top_logprobs))


def check_filtering(backend, logits, *, top_n=3, scored=None, **arguments):
    """Run `sample`, `masked_probs`, `logprobs` and `mask_logits`, as far as they take `arguments`.

    Each must match the reference, with one kept set between them. `scored` are the tokens for
    `logprobs`; by default the drawn ones. Returns the tokens and `dist`.
    """
    if "uniform" not in arguments or "xtc_probability" in arguments:
        arguments.setdefault("seed", 7)
    filtering = without_draw(arguments)
    tokens, dist = backend.sample(logits, emit_dist=True, invalid_token=NO_TOKEN, **arguments)
    assert (tokens.dtype, dist.dtype) == (np.int64, np.float32)
    assert_same_bits(backend.sample(logits, invalid_token=NO_TOKEN, **arguments), tokens, "tokens")
    assert_same_bits(backend.masked_probs(logits, **filtering), dist, "masked_probs and dist")

    draws = np.arange(arguments["num_samples"]) if "num_samples" in arguments else np.array(0)
    scores = masked = None
    if "from_logits" not in arguments:
        if scored is None:
            scored = np.maximum(tokens[..., 0] if draws.ndim else tokens, -1)
        scores = backend.logprobs(logits, scored, top_n=top_n, **filtering)
        masked = backend.mask_logits(logits, **filtering)

    batch = Batch(logits, arguments)
    assert (tokens.shape, dist.shape) == (batch.shape + draws.shape, (*batch.shape, batch.length))
    for at, row in batch:
        row_scores = scores and [field[at] for field in scores]
        if row.fault:
            assert np.all(tokens[at] == NO_TOKEN)
            assert np.all(np.isnan(dist[at]))
            if masked is not None:
                fill = -np.inf if row.fault == NOTHING_TO_KEEP else np.nan
                np.testing.assert_array_equal(masked[at].astype(np.float32), fill)
            if scores:
                assert_bad_scores(row_scores, scored[at])
            continue
        kept = checked_kept(row, dist[at], scores and scores.kept[at])
        exact = assert_dist(row, kept, dist[at])
        if draws.ndim or "uniform" in arguments:
            assert_drawn(tokens[at], np.exp(exact), random_numbers(row, draws))
        else:
            assert_won(tokens[at], np.exp(exact), row)
        assert np.all(dist[at][tokens[at]] > 0)
        if scores:
            assert_scores(row, kept, exact, scored[at], row_scores)
        if masked is not None:
            expected = np.full(batch.length, -np.inf, np.float32)
            expected[kept] = row.values[kept]
            assert_same_bits(masked[at].astype(np.float32), expected, "mask_logits")
    return tokens, dist


def check_softmax(backend, x, **arguments):
    """Run `softmax` and `log_softmax`; both must match the reference."""
    settings = {name: value for name, value in arguments.items() if name != "out"}
    exact = reference.log_softmax(x, **settings)
    dtype = np.asarray(arguments.get("out", x)).dtype
    dtype = dtype if dtype in (np.float16, ml_dtypes.bfloat16) else np.float32
    probabilities, logs = backend.softmax(x, **arguments), backend.log_softmax(x, **arguments)
    for result in (probabilities, logs):
        assert (result.dtype, result.shape) == (dtype, exact.shape)
    assert_probabilities(probabilities, np.exp(exact))
    assert not probabilities[exact == -np.inf].any()
    assert_log_probabilities(logs, exact)


def node_dist(row):
    """The float32 `dist` for one node of a draft, held to the reference."""
    settings = row.settings
    if row.fault:
        return None
    filters = {name: getattr(settings, name) for name in FILTER_NAMES}
    filters["xtc_probability"] = float(row.filters.xtc_fires)
    dist = sampler.masked_probs(row.values.astype(np.float32), **filters)
    assert_dist(row, checked_kept(row, dist), dist)
    return dist.astype(np.float64)


def check_draft(backend, target, draft, q=None, **arguments):
    """Run `verify_draft` and follow each of its decisions."""
    arguments.setdefault("seed", 7)
    tokens, count = backend.verify_draft(target, draft, q, invalid_token=NO_TOKEN, **arguments)
    assert (tokens.dtype, count.dtype) == (np.int64, np.int64)
    batch = Batch(target, arguments, row_axes=2)
    assert (tokens.shape, count.shape) == (batch.logits.shape[:2], batch.shape)

    for request in range(len(target)):
        drafted = np.append(draft[request].astype(np.int64), -1)
        for position, token in enumerate(drafted):
            settings = _at_node(batch.settings((request,)), position, drafted[:position])
            row = Row(batch.logits[request, position], settings)
            p = node_dist(row)
            proposal = None if q is None or token == -1 else q[request, position].astype(np.float64)
            result = tokens[request, position]
            if p is None or not (proposal is None or np.all((proposal >= 0) & (proposal < np.inf))):
                assert result == NO_TOKEN
                break
            if q is None:
                assert_won(result, p, row)
                if result != token:
                    break
            elif token != -1 and random_numbers(row, DRAW_ACCEPT) * proposal[token] < p[token]:
                assert result == token
            else:
                residual = p if token == -1 else np.maximum(p - proposal, 0)
                weights = residual if residual.any() else p
                assert_drawn(result, weights, random_numbers(row, DRAW_AGAIN))
                break
        assert count[request] == position + 1
        assert np.all(tokens[request, position + 1 :] == -1)
    return tokens, count


def check_tree(backend, target, draft, parents, **arguments):
    """Run `verify_tree` and follow it from each root."""
    arguments.setdefault("seed", 7)
    tree = backend.verify_tree(target, draft, parents, invalid_token=NO_TOKEN, **arguments)
    batch = Batch(target, arguments, row_axes=2)
    for request, (tokens, count, nodes) in enumerate(zip(*tree, strict=True)):
        children = [0]
        for depth in range(count):
            assert nodes[depth] == children[0]
            settings = _at_node(batch.settings((request,)), nodes[depth], tokens[:depth])
            row = Row(batch.logits[request, nodes[depth]], settings)
            if row.fault:
                assert tokens[depth] == NO_TOKEN
            else:
                assert_won(tokens[depth], node_dist(row), row)
            holds_token = (parents[request] == nodes[depth]) & (draft[request] == tokens[depth])
            children = 1 + np.flatnonzero(holds_token[1:])
        assert not len(children)
        assert np.all(tokens[count:] == -1)
        assert np.all(nodes[count:] == -1)
    return tree


def check_step(backend, logits, *, raw=False, top_n=3, **arguments):
    """`step` must give the bits of `sample` and then `logprobs`."""
    arguments = {"seed": 7, "invalid_token": -1} | arguments
    step = backend.step(logits, raw=raw, top_n=top_n, **arguments)
    assert_same_bits(step.tokens, sampler.sample(logits, **arguments))
    names = {"softcap", "indices", "slots"} if raw else arguments.keys() - {"invalid_token"}
    scoring = {name: arguments[name] for name in arguments.keys() & names}
    scores, entropy = sampler.logprobs(
        logits, step.tokens, top_n=top_n, emit_entropy=True, **scoring
    )
    expected = sampler.Step(step.tokens, **scores._asdict(), entropy=entropy)
    drew = step.tokens >= 0 if raw else ...  # a bad row has no raw scores either
    assert_same_bits(*(tuple(field[drew] for field in each) for each in (step, expected)))
    return step

"""The functions of `sampler` in plain float64 NumPy: slow, and written to be read.

They take and refuse the same arguments, and copy arrays to NumPy. `device` and `stream` have no
effect. Real results are float64, unless `out` asks for another type.
The mathematics is in `_edits.py`, `_filters.py`, `_row.py`, `_draw.py` and `_gradient.py`;
this file only gathers the rows' results.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._lists import as_numpy
from ._batch import Batch, as_array, bad_row
from ._checks import checked
from ._draw import race, random_numbers, verify, walk
from ._gradient import gradient, saved_words
from ._row import NOTHING_TO_KEEP, Row
from ._settings import Ids, Reals, Settings

__all__ = [
    "log_softmax",
    "logprobs",
    "logprobs_backward",
    "mask_logits",
    "masked_probs",
    "sample",
    "softmax",
    "step",
    "verify_draft",
    "verify_tree",
]

Array = NDArray[Any]

IGNORED_LABEL = -100


class Logprobs(NamedTuple):
    """The result of `logprobs`."""

    logprob: Reals
    rank: Ids
    kept: Ids
    top_ids: Ids
    top_logprobs: Reals


class Step(NamedTuple):
    """The result of `step`."""

    tokens: Ids
    logprob: Reals
    rank: Ids
    kept: Ids
    entropy: Reals
    top_ids: Ids
    top_logprobs: Reals


class Verified(NamedTuple):
    """The result of `verify_draft`."""

    tokens: Ids
    count: Ids  # type: ignore[assignment]  # hides tuple.count


class VerifiedTree(NamedTuple):
    """The result of `verify_tree`."""

    tokens: Ids
    count: Ids  # type: ignore[assignment]  # hides tuple.count
    nodes: Ids


@np.errstate(over="ignore")
def _deliver(result: Array, out: Array | None) -> Array:
    if out is None:
        return result
    out[...] = result.reshape(out.shape)
    return out


def _bad_token(at: tuple[int, ...], settings: Settings, fault: str) -> int:
    if settings.invalid_token is None:
        raise bad_row(at, fault)
    return settings.invalid_token


@checked
def sample(
    logits: Any,
    *,
    num_samples: int | None = None,
    emit_dist: bool | None = False,
    out: Array | None = None,
    out_dist: Array | None = None,
    **settings: Any,
) -> Any:
    """Draw a token from each row; with `emit_dist` or `out_dist`, return its distribution too."""
    batch = Batch(logits, settings)
    draws = np.array(0) if num_samples is None else np.arange(num_samples)
    tokens, dist = batch.full(-1, *draws.shape), batch.full(np.nan, batch.length)
    for at, row in batch:
        dist[at] = row.dist
        if row.fault:
            tokens[at] = _bad_token(at, row.settings, row.fault)
        elif num_samples is None and row.settings.uniform is None:
            tokens[at] = race(row)
        else:
            tokens[at] = walk(row.dist, random_numbers(row, draws))
    if emit_dist or out_dist is not None:
        return _deliver(tokens, out), _deliver(dist, out_dist)
    return _deliver(tokens, out)


@checked
def masked_probs(logits: Any, *, out: Array | None = None, **settings: Any) -> Array:
    """Each row's filtered distribution."""
    batch = Batch(logits, settings)
    dist = batch.full(np.nan, batch.length)
    for at, row in batch:
        dist[at] = row.dist
    return _deliver(dist, out)


@checked
def mask_logits(logits: Any, *, out: Array | None = None, **settings: Any) -> Array:
    """The kept logits after their edits, and -inf for the rest."""
    batch = Batch(logits, settings)
    masked = batch.full(-np.inf, batch.length)
    for at, row in batch:
        if not row.fault:
            masked[at][row.kept] = row.values[row.kept]
        elif row.fault != NOTHING_TO_KEEP:
            masked[at] = np.nan
    return _deliver(masked, out)


@checked
def log_softmax(x: Any, *, out: Array | None = None, **settings: Any) -> Array:
    """The log of `softmax`."""
    batch = Batch(x, settings)
    result = batch.full(np.nan, batch.length)
    for at, row in batch:
        result[at] = row.log_softmax()
    return _deliver(result, out)


@checked
def softmax(x: Any, *, out: Array | None = None, **settings: Any) -> Array:
    """Softmax over the last axis. `sink` is one more logit, left out of the result."""
    return _deliver(np.exp(log_softmax(x, **settings)), out)


def _unscored(batch: Batch, tokens: Ids, top_n: int | None) -> Step:
    """Scores as a bad row has them."""
    top = top_n or 0
    logprob = np.where(tokens == IGNORED_LABEL, 0.0, np.nan)
    numbers = batch.full(0), batch.full(0), batch.full(np.nan)
    return Step(tokens, logprob, *numbers, batch.full(-1, top), batch.full(np.nan, top))


def _score(scores: Step, at: tuple[int, ...], row: Row, out_saved: Array | None) -> None:
    token = int(scores.tokens[at])
    if out_saved is not None:
        out_saved[at] = saved_words(row, token)
    if row.fault:
        return
    if token >= 0:
        scores.logprob[at], scores.rank[at] = row.log_dist[token], row.rank(token)
    scores.kept[at], scores.entropy[at] = row.kept.size, row.entropy
    top = row.kept[: scores.top_ids.shape[-1]]
    scores.top_ids[at][: top.size] = top
    scores.top_logprobs[at] = -np.inf
    scores.top_logprobs[at][: top.size] = row.log_dist[top]


@checked
def logprobs(
    logits: Any,
    tokens: Any,
    *,
    top_n: int | None = 0,
    emit_entropy: bool | None = False,
    out_saved: Array | None = None,
    **settings: Any,
) -> Any:
    """Score one token a row under the distribution that `sample` would draw from."""
    batch = Batch(logits, settings)
    scores = _unscored(batch, batch.numbers(tokens, "tokens", np.int64), top_n)
    for at, row in batch:
        _score(scores, at, row, out_saved)
    named = Logprobs(scores.logprob, scores.rank, scores.kept, scores.top_ids, scores.top_logprobs)
    return (named, scores.entropy) if emit_entropy else named


@checked
def step(
    logits: Any,
    *,
    top_n: int | None = 0,
    raw: bool | None = False,
    out_saved: Array | None = None,
    **settings: Any,
) -> Step:
    """Draw a token from each row, and score it."""
    batch = Batch(logits, settings)
    scores = _unscored(batch, batch.full(-1), top_n)
    for at, row in batch:
        scores.tokens[at] = _bad_token(at, row.settings, row.fault) if row.fault else race(row)
        models_own = Settings(softcap=row.settings.softcap)
        _score(scores, at, Row(row.logits, models_own) if raw and not row.fault else row, out_saved)
    return scores


@checked
def logprobs_backward(
    logits: Any,
    tokens: Any,
    saved: Any,
    *,
    grad_logprob: Any = 0.0,
    grad_entropy: Any = 0.0,
    first_id: Any = None,
    out: Array | None = None,
    **settings: Any,
) -> Array:
    """The gradient of each row's logprob and entropy, with its kept set held constant."""
    batch = Batch(logits, settings)
    saved = as_numpy(saved, "saved")
    tokens = batch.numbers(tokens, "tokens", np.int64)
    first_id = batch.numbers(first_id, "first_id", np.int64)
    of_logprob = np.where(tokens >= 0, batch.numbers(grad_logprob, "grad_logprob", np.float32), 0)
    of_entropy = batch.numbers(grad_entropy, "grad_entropy", np.float32)
    result = batch.full(0.0, batch.length)
    for at, row in batch:
        if of_logprob[at] or of_entropy[at]:
            ids = first_id[at] + np.arange(batch.length)
            result[at] = gradient(row, saved[at], ids, tokens[at], of_logprob[at], of_entropy[at])
    return _deliver(result, out)


def _at_node(request: Settings, node: int, path: Ids) -> Settings:
    """The settings of a node, which the draft tokens of `path` lead to."""

    def own(table: Array | None) -> Array | None:
        return table if table is None or table.ndim < 2 else table[min(node, len(table) - 1)]

    return replace(
        request,
        offset=None if request.offset is None else request.offset + len(path),
        drafted=path,
        allowed=own(request.allowed),
        allowed_ids=own(request.allowed_ids),
    )


@checked
def verify_draft(
    target_logits: Any, draft_tokens: Any, draft_probs: Any = None, **settings: Any
) -> Verified:
    """Accept each draft up to its first refused token, and add one token of the target's."""
    batch = Batch(target_logits, settings, row_axes=2)
    if draft_probs is not None:
        draft_probs = as_numpy(draft_probs, "draft_probs")
    tokens, count = batch.full(-1, batch.logits.shape[1]), batch.full(0)
    for request, draft_row in enumerate(as_array(as_numpy(draft_tokens, "draft_tokens"), np.int64)):
        draft = np.append(draft_row, -1)
        draft = draft[: np.argmax(draft == -1) + 1]
        own = batch.settings((request,))

        for position, token in enumerate(draft.tolist()):
            at = request, position
            row = Row(batch.logits[at], _at_node(own, position, draft[:position]))
            q, fault = None, row.fault
            if draft_probs is not None:
                q = as_array(draft_probs[request][position] if token != -1 else [], np.float64)
                if not fault and not np.all((q >= 0) & (q < np.inf)):
                    fault = "has draft_probs that are NaN, infinite or negative"

            count[request] += 1
            if fault:
                tokens[at] = _bad_token(at, own, fault)
                break
            tokens[at], accepted = verify(row, token, q)
            if not accepted:
                break
    return Verified(tokens, count)


@checked
def verify_tree(
    target_logits: Any, draft_tokens: Any, parents: Any, **settings: Any
) -> VerifiedTree:
    """Follow each tree from its root, as far as it holds the tokens that its nodes draw."""
    batch = Batch(target_logits, settings, row_axes=2)
    shape = batch.logits.shape[:2]
    drafts = as_numpy(draft_tokens, "draft_tokens")
    parents = np.broadcast_to(as_numpy(parents, "parents"), shape)
    tokens, count, nodes = batch.full(-1, shape[1]), batch.full(0), batch.full(-1, shape[1])
    for request in range(shape[0]):
        own, node = batch.settings((request,)), 0
        for depth in range(shape[1]):
            row = Row(batch.logits[request, node], _at_node(own, node, tokens[request, :depth]))
            token = _bad_token((request, node), own, row.fault) if row.fault else race(row)
            tokens[request, depth], nodes[request, depth], count[request] = token, node, depth + 1
            holds_token = (parents[request] == node) & (drafts[request] == token)
            if row.fault or not holds_token[1:].any():
                break
            node = 1 + int(holds_token[1:].argmax())
    return VerifiedTree(tokens, count, nodes)

"""Plain PyTorch as an expert would write it, on any device: no sort where there is a k."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..calls import TOP_N, Arguments, Call, to_torch
from ..cells import DENSE, SOFTMAXES, Cell, Filters


class Logprobs(NamedTuple):
    logprob: Tensor
    rank: Tensor
    top_logprobs: Tensor
    top_ids: Tensor


def edit(given: Arguments) -> Tensor:
    history, allowed = given["history"], given["allowed"]
    logits: Tensor = given["logits"].to(torch.float32, copy=True)
    logits.scatter_add_(-1, given["bias_ids"], given["bias"])
    seen, penalty = logits.gather(-1, history), given["repetition_penalty"]
    logits.scatter_(-1, history, torch.where(seen > 0, seen / penalty, seen * penalty))
    generated = history[:, given["prompt_length"] :]
    each = logits.new_full((1, 1), -given["frequency_penalty"]).expand(generated.shape)
    logits.scatter_add_(-1, generated, each)
    logits.scatter_(-1, generated, logits.gather(-1, generated) - given["presence_penalty"])
    bits = 1 << torch.arange(32, dtype=torch.int32, device=logits.device)
    banned = (allowed[..., None] & bits).flatten(-2)[:, : logits.shape[-1]] == 0
    return logits.masked_fill_(banned, -math.inf)


def keep(logits: Tensor, filters: Filters) -> tuple[Tensor, Tensor | None]:
    """Scaled logits, -inf where filtered out, and their ids unless they are the whole row's."""
    temperature, top_k, top_p, min_p, order = filters
    if temperature == 0:
        values, best = logits.max(-1, keepdim=True)
        return values.float(), best
    scaled = logits.float() if temperature == 1 else logits.float() / temperature
    values, ids = scaled, None
    if top_k:
        values, ids = scaled.topk(min(top_k, scaled.shape[-1]), sorted=top_p < 1)
    elif top_p < 1:
        values, ids = scaled.sort(descending=True)
    if top_p < 1:
        probs = (values - (scaled if order == "joint" else values).logsumexp(-1, True)).exp()
        values = values.masked_fill(probs.cumsum(-1) - probs >= top_p, -math.inf)
    if min_p:
        values = values.masked_fill(values < values.amax(-1, True) + math.log(min_p), -math.inf)
    return values, ids


def draw(probs: Tensor) -> Tensor:
    """An exponential race, or on the CPU, where random numbers are dear, one search a row."""
    if probs.is_cuda:
        return (probs / torch.empty_like(probs).exponential_()).argmax(-1, True)
    sums = probs.cumsum(-1)
    return torch.searchsorted(sums, sums[:, -1:] * torch.rand(len(probs), 1))


def filtered(function: str, logits: Tensor, filters: Filters) -> Any:
    if function == "sample" and filters.temperature == 0:
        return logits.argmax(-1)
    values, ids = keep(logits, filters)

    def spread(kept: Tensor, fill: float) -> Tensor:
        return kept if ids is None else kept.new_full(logits.shape, fill).scatter_(-1, ids, kept)

    if function == "mask_logits":
        return spread(values, -math.inf)
    probs = values.softmax(-1)
    if function == "masked_probs":
        return spread(probs, 0)
    tokens = (draw(probs) if ids is None else ids.gather(-1, draw(probs)))[:, 0]
    return tokens if function == "sample" else (tokens, spread(probs, 0))


def by_group(cell: Cell, logits: Tensor, run: Callable[[Tensor, Filters], Any]) -> Any:
    """Runs each distinct setting on its rows, and puts the results back in row order."""
    groups = cell.groups()
    parts = [run(logits[rows], filters) for rows, filters in groups]

    def merge(*pieces: Tensor) -> Tensor:
        whole = pieces[0].new_empty((len(logits), *pieces[0].shape[1:]))
        for (rows, _), piece in zip(groups, pieces, strict=True):
            whole[rows] = piece
        return whole

    if len(parts) == 1:
        return parts[0]
    return tuple(map(merge, *parts)) if isinstance(parts[0], tuple) else merge(*parts)


def score(logits: Tensor, tokens: Tensor) -> Logprobs:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    chosen = logprobs.gather(-1, tokens[:, None])
    return Logprobs(chosen[:, 0], (logprobs >= chosen).sum(-1), *logprobs.topk(TOP_N))


def compute(cell: Cell, given: Arguments) -> Any:
    logits = given["logits"]
    if cell.function in SOFTMAXES:
        return getattr(torch, cell.function)(logits, -1)
    if cell.function == "logprobs":
        return score(logits, given["tokens"])
    if cell.function in ("sample", *DENSE):
        return by_group(cell, logits, partial(filtered, cell.function))
    tokens = by_group(cell, edit(given), partial(filtered, "sample"))
    return tokens if cell.function == "edits" else (tokens, score(logits, tokens))


def can_do(cell: Cell) -> bool:
    if cell.function == "logprobs":
        return cell.setting == "plain"
    return cell.function in ("sample", "edits", "step", *DENSE, *SOFTMAXES)


def prepare(cell: Cell, given: Arguments) -> Call | None:
    """On the CPU, PyTorch is the peer for what the other peers do not do."""
    if not can_do(cell) or cell.function in ("sample", *DENSE):
        return None
    return partial(compute, cell, to_torch(given))

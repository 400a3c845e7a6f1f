"""The route for logprobs with no filter, on which no logit leaves its rank.

Every score of a row follows from its maximum and a few sums of integers, which are the same in any
order. So two small all-reduces give every rank the unsharded call's bits. The backward needs none.
"""

import inspect
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._operands import Operands, is_generator, is_off
from .._parameters import PARAMETERS, SAVED_WORDS, Kind, Trait
from ._collectives import refuse_second_derivative
from ._rows import on_device
from ._shards import Shards

# What a shard can apply to its columns alone: numbers, lists of ids, and vectors as long as a row.
# Any other argument, unless it is off or idle, sends the call by whole rows.
_LOCAL = [PARAMETERS[name] for name in inspect.signature(_core._shard_peaks).parameters]
NUMBERS = {each.name for each in _LOCAL if each.kind in (Kind.REAL, Kind.INTEGER)} - {"slots"}
LISTS = {each.name for each in _LOCAL if Trait.PADDED in each.traits} | {"bias_ids"}
DENSE = {"allowed", "bias"}
# These change no score where no filter acts.
IDLE = {"order", "keep_ties", "emit_entropy", "grad_in_place", "seed", "offset", "first_row"}
# In wider dtypes, whether a row is too fine for float32 depends on all of it.
DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# As a token, it makes its row bad. Only ids on a GPU can get this far unchecked.
OUT_OF_RANGE = -2


def _is_off(name: str, value: Any, shards: Shards) -> bool:
    if name == "top_k" and isinstance(value, int):
        return not 0 < value < shards.vocab_size
    return is_off(name, value)


def sums_suffice(logits: Tensor, given: Operands, shards: Shards) -> bool:
    others = given.keys() - NUMBERS - LISTS - DENSE - IDLE
    is_bitmask = "allowed" in given and given["allowed"].dtype not in (bool, torch.bool)
    # The plain call decides what these get, and advances a generator.
    wants_other_gradient = torch.is_grad_enabled() and any(
        getattr(value, "requires_grad", False) for value in given.values()
    )
    return (
        logits.dtype in DTYPES
        and all(_is_off(name, given[name], shards) for name in others)
        and not (is_bitmask or wants_other_gradient or is_generator(given.get("seed")))
    )


def _for_own_columns(logits: Tensor, given: Operands, shards: Shards) -> Operands:
    """The operands of this rank's part of the rows. Only `tokens` stays global."""
    first, width, size = shards.first_id, shards.width, shards.vocab_size
    own = {name: given[name] for name in given.keys() & NUMBERS}
    tokens = on_device(given["tokens"], logits)
    own["tokens"] = tokens.where(tokens < size, OUT_OF_RANGE)
    for name in given.keys() & DENSE:
        is_listed = name == "bias" and "bias_ids" in given
        own[name] = given[name] if is_listed else given[name][..., first : first + width]
    for name in given.keys() & LISTS:
        # Another rank's id becomes padding, and one that is out of range stays so.
        ids = on_device(given[name], logits)
        is_own, exists = (ids >= first) & (ids < first + width), (ids >= 0) & (ids < size)
        own[name] = torch.where(is_own, ids - first, ids.where(~exists, -1))
    if "allowed_ids" in own:  # or a short shard's list could be taken for a mask of 0s and 1s
        own["allowed_ids"] = torch.nn.functional.pad(own["allowed_ids"], (0, 1), value=-1)
    return {name: _for_backward(value) for name, value in own.items()} | {"first_id": first}


def _for_backward(value: Any) -> Any:
    """Copies an array in which autograd could not notice a later write."""
    if isinstance(value, Tensor) and value.is_inference() and torch.is_grad_enabled():
        return value.clone()
    return value.copy() if isinstance(value, np.ndarray) else value


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, own: Operands, shards: Shards, in_place: bool) -> Any:
        def merged(stage: Any, operation: Any, **earlier: Tensor) -> Tensor:
            part: Tensor
            if shards.width:
                part = stage(logits[..., : shards.width], **own, **earlier)
            else:  # zeros change neither the maximum nor the sum
                part = logits.new_zeros((*logits.shape[:-1], SAVED_WORDS), dtype=torch.int64)
            dist.all_reduce(part, operation, shards.group)
            return part

        peaks = merged(_core._shard_peaks, dist.ReduceOp.MAX)
        saved = peaks + merged(_core._shard_sums, dist.ReduceOp.SUM, saved=peaks)

        tensors = [value for value in own.values() if isinstance(value, Tensor)]
        ctx.save_for_backward(logits, saved, *tensors)  # so that a write to one is noticed
        ctx.own, ctx.width, ctx.in_place = own, shards.width, in_place
        ctx.set_materialize_grads(False)
        scaling = {"temperature": own.get("temperature")}
        return _core._shard_scores(logits[..., :1], own["tokens"], saved, first_id=0, **scaling)

    @staticmethod
    def backward(ctx: Any, of_logprob: Any, _rank: None, _kept: None, of_entropy: Any) -> Any:
        logits, saved, *_ = ctx.saved_tensors
        refuse_second_derivative()
        grad = logits.detach() if ctx.in_place else logits.new_empty(logits.shape)
        grad[..., ctx.width :] = 0
        if ctx.width:
            _core.logprobs_backward(
                logits[..., : ctx.width],
                saved=saved,
                grad_logprob=of_logprob,
                grad_entropy=of_entropy,
                out=grad[..., : ctx.width],
                **ctx.own,
            )
        return grad, None, None, None


def by_sums(logits: Tensor, given: Operands, shards: Shards) -> dict[str, Tensor]:
    """The results of `logprobs` by name, entropy among them."""
    own = _for_own_columns(logits, given, shards)
    scores = _Scores.apply(logits, own, shards, given.get("grad_in_place", False))
    results = dict(zip(("logprob", "rank", "kept", "entropy"), scores, strict=True))
    none = (*logits.shape[:-1], 0)
    results["top_ids"] = results["rank"].new_empty(none)
    results["top_logprobs"] = results["logprob"].new_empty(none)
    return results

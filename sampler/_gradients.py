"""The gradient of each float result, for PyTorch's autograd in eager and in compiled code.

Logprob and entropy have the library's fused backward. The other results are dense, or seldom
differentiated, and get theirs from PyTorch's own operations.
"""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._parameters import PARAMETERS, SAVED_WORDS, SIGNATURES, Trait

#: A call's arguments, without those that are None. `logits` stands for its other names too.
Given = dict[str, Any]
Results = dict[str, Tensor]
#: Makes a call: `run`, or the same through operators that a compiler can trace.
Caller = Callable[[str, Given], Results]

_SCORES = ("logprob", "rank", "kept", "entropy", "top_ids", "top_logprobs", "saved")
#: What `run` gives, in the library's order.
RESULTS = dict.fromkeys(SIGNATURES, ("dense",)) | {
    "sample": ("tokens", "dense"),
    "logprobs": _SCORES,
    "step": ("tokens", *_SCORES),
    "verify_draft": ("tokens", "count"),
    "verify_tree": ("tokens", "count", "nodes"),
}
#: The arguments that get a gradient.
DIFFERENTIABLE = ("logits", "sink")

_OF_BACKWARD = {each.name for each in SIGNATURES["logprobs_backward"]} - {"out", "stream"}
_OF_RAW_SCORES = ("logits", "tokens", "indices", "slots", "softcap", "device")
_EDITS = {name for name, each in PARAMETERS.items() if Trait.EDIT in each.traits}
_EDITS_OF_SLOPE_1 = {"bias", "bias_ids", "allowed", "allowed_ids"}
#: The arguments that a backward pass may read.
NEEDED = _OF_BACKWARD | {"sink", "raw", "from_logits", "grad_in_place"}


def row_shape(given: Given) -> tuple[int, ...]:
    return tuple(given["indices"].shape if "indices" in given else given["logits"].shape[:-1])


def run(function: str, given: Given) -> Results:
    """The library's function, with all that its backward pass needs among the results."""
    keywords = dict(given)
    logits = keywords.pop("logits")
    if function == "logprobs":
        keywords["emit_entropy"] = True
    if "saved" in RESULTS[function] and "out_saved" not in given:
        shape = (*row_shape(given), SAVED_WORDS)
        keywords["out_saved"] = torch.empty(shape, dtype=torch.int64, device=logits.device)
    result = getattr(_core, function)(logits, **keywords)
    if function == "logprobs":
        result = (*result[0][:3], result[1], *result[0][3:])
    if "saved" in RESULTS[function]:
        saved = torch.as_tensor(keywords["out_saved"])
        result = (*result, saved.clone() if "out_saved" in given else saved)
    arrays = result if isinstance(result, tuple) else (result,)
    return dict(zip(RESULTS[function], arrays, strict=False))  # `sample` may give no `dist`


def worth_saving(function: str, given: Given, results: Results) -> tuple[Given, Results]:
    """What `gradients` reads. Like PyTorch's own, a plain softmax lets go of its input."""
    needed = {name: value for name, value in given.items() if name in NEEDED}
    if function in ("softmax", "log_softmax") and not isinstance(given.get("sink"), Tensor):
        del needed["logits"]
    if function == "logprobs_backward":
        return {}, {}
    names = ("dense",) if "dense" in results else ("tokens", "top_ids", "saved")
    return needed, {name: results[name] for name in names if name in results}


def why_no_gradient(function: str, name: str) -> str | None:
    if function == "logprobs_backward":
        return "sampler's fused backward has no second derivative"
    if name in DIFFERENTIABLE:
        return None
    return (
        f"sampler.{function} has no gradient with respect to {name}; detach it, or apply it to the "
        "logits with PyTorch's own operations"
    )


def gradients(
    call: Caller,
    function: str,
    given: Given,
    results: Results,
    upstream: Results,
    wanted: Collection[str],
) -> Results:
    """`upstream` holds the loss's gradient for those results that it depends on."""
    if "saved" in results:
        if given.get("raw"):
            given = {
                name: given[name] for name in (*_OF_RAW_SCORES, "grad_in_place") & given.keys()
            }
        return {"logits": _of_scores(call, given, results, upstream)}

    result, incoming = results["dense"].float(), upstream["dense"].float()
    found = {}
    if function == "mask_logits":
        edited = incoming.where(result > -torch.inf, 0)
    else:
        if function == "log_softmax":
            direct, probs = incoming.where(result != -torch.inf, 0), result.exp()
        else:
            direct, probs = (incoming * result).where(result != 0, 0), result
        # A row that the loss ignores gets 0 even if it is bad, as padding may be.
        counts = (incoming != 0).any(-1, keepdim=True)
        total = direct.sum(-1, keepdim=True)
        edited = direct - probs * total
        if given.get("from_logits", True):
            edited = edited / _divisor(given, result)
        else:
            edited = _of_weights(given, probs, incoming - total)
        edited = edited.where(counts, 0)
        if "sink" in wanted:
            found["sink"] = _of_sink(given, total, counts)
    return found | {"logits": _by_logits_row(given, _through_edits(call, given, edited))}


def _column(values: Tensor, like: Tensor) -> Tensor:
    """A setting, shaped to broadcast over rows."""
    return values.unsqueeze(-1) if values.ndim == like.ndim - 1 else values


def _temperature(given: Given, like: Tensor) -> Tensor:
    temperature = given.get("temperature", 1.0)
    if isinstance(temperature, (int, float, torch.SymInt, torch.SymFloat)):
        return like.new_full((), temperature, dtype=torch.float32)
    table = torch.as_tensor(temperature).to(like.device, torch.float32)
    if "slots" in given and table.numel() > 1:
        table = table[_places(given["slots"], len(table), like)]
    return _column(table, like)


def _divisor(given: Given, like: Tensor) -> Tensor:
    """At temperature 0 one token is kept and its gradient is 0, so any divisor will do."""
    temperature = _temperature(given, like)
    return temperature.where(temperature != 0, 1)


def _places(indices: Any, count: int, like: Tensor) -> Tensor:
    """On a GPU, one that is out of range made a bad row, and must not trip PyTorch's assertion."""
    return torch.as_tensor(indices).to(like.device, torch.int64).clamp(0, count - 1)


def _of_weights(given: Given, probs: Tensor, centred: Tensor) -> Tensor:
    weights: Tensor = given["logits"].float()
    if "indices" in given:
        weights = weights[_places(given["indices"], len(weights), weights)]
    kept = probs != 0
    return (centred / weights.where(kept, 0).sum(-1, keepdim=True)).where(kept, 0)


def _of_sink(given: Given, total: Tensor, counts: Tensor) -> Tensor:
    # One minus the row's sum would lose a small share to rounding.
    scaled = given["logits"].float() / _temperature(given, total).clamp(min=1e-30)
    sink = _column(given["sink"], total)
    share = (sink.to(total.device) - scaled.logsumexp(-1, keepdim=True)).sigmoid()
    by_row: Tensor = (-share * total).where(counts, 0)
    return by_row.sum_to_size(sink.shape).reshape(given["sink"].shape).to(sink.device)


def _by_logits_row(given: Given, gradient: Tensor) -> Tensor:
    if "indices" not in given:
        return gradient
    logits = given["logits"]
    places = _places(given["indices"], len(logits), logits)
    return gradient.new_zeros(logits.shape).index_add(0, places, gradient)


def _backward(call: Caller, given: Given, **more: Any) -> Tensor:
    own = {name: value for name, value in given.items() if name in _OF_BACKWARD}
    return call("logprobs_backward", own | more)["dense"]


def _of_total(call: Caller, given: Given, saved: Tensor, incoming: Tensor) -> Tensor:
    """The gradient of minus the log of a row's total: that of a token beyond the last column."""
    beyond = saved.new_full((), given["logits"].shape[-1])
    return _backward(call, given, tokens=beyond, first_id=0, saved=saved, grad_logprob=incoming)


def _through_edits(call: Caller, given: Given, edited: Tensor) -> Tensor:
    """From the gradient with respect to the edited logits, that with respect to the given ones.

    Only the library knows its edits. At a huge temperature all tokens are equally likely, so the
    gradient of their total is a constant times the slope of each one's edits. A mask of the lowest
    float would outweigh that temperature, and is clamped.
    """
    if not (_EDITS - _EDITS_OF_SLOPE_1) & given.keys():
        return edited
    huge = 2.0**96
    level = {name: value for name, value in given.items() if name in _OF_BACKWARD}
    level |= {"logits": given["logits"].float().clamp(-(2.0**60), 2.0**60), "temperature": huge}
    none = edited.new_full((), -1, dtype=torch.int64)
    plain = {"logits": level["logits"].detach(), "tokens": none, "top_n": 1}
    scores = call("logprobs", level | plain)
    total = (-scores["top_logprobs"][..., 0]).exp().nan_to_num(0)  # NaN in a bad row
    return edited * _of_total(call, level, scores["saved"], total * -huge)


def _of_scores(call: Caller, given: Given, results: Results, upstream: Results) -> Tensor:
    logits, saved, top_ids = given["logits"], results["saved"], results["top_ids"]
    fused = {f"grad_{name}": upstream[name] for name in ("logprob", "entropy") if name in upstream}
    fused |= {"saved": saved, "tokens": (given | results)["tokens"]}
    if "top_logprobs" in upstream and top_ids.shape[-1] > 0:
        wide = given | {"logits": logits.float()}
        incoming = upstream["top_logprobs"].where(top_ids >= 0, 0)
        gradient = _backward(call, wide, **fused) + _of_total(call, wide, saved, incoming.sum(-1))
        own = incoming / _divisor(given, incoming)
        spread = torch.zeros_like(gradient).scatter_add(-1, top_ids.clamp(min=0), own)
        return _by_logits_row(given, gradient + _through_edits(call, wide, spread))
    fits = "indices" not in given and logits.dtype != torch.float64
    if given.get("grad_in_place") and fits and not torch.is_grad_enabled():
        fused["out"] = logits.detach()
    return _by_logits_row(given, _backward(call, given, **fused))

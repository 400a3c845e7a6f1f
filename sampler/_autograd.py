"""Makes the calls in which PyTorch's autograd follows an argument, so that results carry it on."""

import sys
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _gradients
from ._core import _check_arguments
from ._gradients import NEEDED, RESULTS, Given, Results
from ._lists import as_numpy, split_bias
from ._parameters import PARAMETERS, SIGNATURES, Kind
from ._results import pack
from ._tensors import Tensors, is_dtensor

_TENSORS = Tensors(torch)
_UNTRACED: list[Callable[..., Any]] = []
_OUTS = ("out", "out_dist", "out_saved")


def save(ctx: Any, function: str, given: Given, results: Results) -> None:
    """Tensors go through `save_for_backward`, which notices later writes to them."""
    parts = _gradients.worth_saving(function, given, results)
    ctx.places = [
        (part, name)
        for part, values in enumerate(parts)
        for name, value in values.items()
        if isinstance(value, Tensor)
    ]
    ctx.save_for_backward(*(parts[part].pop(name) for part, name in ctx.places))
    ctx.rest = parts
    ctx.set_materialize_grads(False)


def restore(ctx: Any) -> tuple[Given, Results]:
    parts = dict(ctx.rest[0]), dict(ctx.rest[1])
    for (part, name), tensor in zip(ctx.places, ctx.saved_tensors, strict=True):
        parts[part][name] = tensor
    return parts


def upstream_of(function: str, incoming: tuple[Tensor | None, ...]) -> Results:
    named = zip(RESULTS[function], incoming, strict=True)
    return {name: each for name, each in named if each is not None and each.is_floating_point()}


class Sampler(torch.autograd.Function):
    """Takes a function's name, the arguments that are no tensors, and the tensors with names."""

    @staticmethod
    def forward(function: str, others: Given, names: list[str], *tensors: Tensor) -> Any:
        given = others | {name: each.detach() for name, each in zip(names, tensors, strict=True)}
        return tuple(_gradients.run(function, given).values())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.function, others, ctx.names, *tensors = inputs
        given = others | dict(zip(ctx.names, tensors, strict=True))
        save(ctx, ctx.function, given, dict(zip(RESULTS[ctx.function], output, strict=True)))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        needs = zip(ctx.names, ctx.needs_input_grad[3:], strict=True)
        wanted = [name for name, is_wanted in needs if is_wanted]
        upstream, found = upstream_of(ctx.function, incoming), {}
        if upstream:
            for name in wanted:
                if reason := _gradients.why_no_gradient(ctx.function, name):
                    raise RuntimeError(reason)
            given, results = restore(ctx)
            found = _gradients.gradients(
                _gradients.run, ctx.function, given, results, upstream, wanted
            )
        return None, None, None, *(found.get(name) for name in ctx.names)

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        raise NotImplementedError("sampler has no forward-mode gradients; pass `.detach()`")


class RequestScores(torch.autograd.Function):
    """The histories that a backward pass would need have moved on."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, *results: Tensor) -> Any:
        return tuple(each.clone() for each in results)

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise RuntimeError("Requests.step has no gradient; score its tokens with sampler.logprobs")


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) and _TENSORS.is_tracked(value) else value


def _frozen(name: str, value: Any) -> Given:
    """An argument in a form that will mean the same in the backward pass."""
    if is_dtensor(value):
        value = value.full_tensor()
    if isinstance(value, Tensor):
        # A rollout's tokens and ids often come from inference mode, and those cannot be saved.
        return {name: value.clone() if name in NEEDED and value.is_inference() else value}
    if name not in NEEDED or isinstance(value, Number) or PARAMETERS[name].kind > Kind.VECTOR:
        return {name: value}
    if name == "bias" and (pair := split_bias(value)):
        return {"bias": pair[0], "bias_ids": pair[1]}
    return {name: np.array(as_numpy(value, name))}


def take_call(function: Callable[..., Any], values: tuple[Any, ...], keywords: Given) -> Any:
    """The extension hands a call over to this when it meets a tensor that autograd follows."""
    # After a graph break Dynamo would trace this too, and some releases then lose the gradient.
    # It takes seconds to import, so it is told only where it is there already.
    if not _UNTRACED and "torch._dynamo" in sys.modules:
        _UNTRACED.append(torch.compiler.disable(_make_call))  # type: ignore[no-untyped-call]
    make = _UNTRACED[0] if _UNTRACED else _make_call
    return make(function, values, keywords)


def _make_call(function: Callable[..., Any], values: tuple[Any, ...], keywords: Given) -> Any:
    name = function.__name__
    plain = [_detached(value) for value in values]
    plain_keywords = {
        key: value if key in _OUTS else _detached(value) for key, value in keywords.items()
    }
    if name == "_step_and_append" and isinstance(values[0], Tensor):
        step = function(*plain, **plain_keywords)
        return step._make(RequestScores.apply(values[0], *step))
    if name not in SIGNATURES:
        return function(*plain, **plain_keywords)
    names = [each.name for each in SIGNATURES[name]]
    given = dict(zip(names, values, strict=False)) | keywords
    given["logits"] = given.pop(names[0])
    given = {key: value for key, value in given.items() if value is not None}
    out = "out_dist" if name == "sample" else "out"
    only_tokens = name.startswith("verify") or (
        name == "sample" and not given.get("emit_dist") and out not in given
    )
    if only_tokens or not isinstance(given["logits"], Tensor):
        return function(*plain, **plain_keywords)
    if out in given:
        raise ValueError(
            f"{out} cannot be written in place: the result takes part in autograd; leave {out} "
            "out, or where no gradient is wanted, detach the arguments or use torch.no_grad()"
        )

    try:
        frozen = {key: each for item in given.items() for key, each in _frozen(*item).items()}
    except (TypeError, ValueError, OverflowError):
        function(*plain, **plain_keywords)  # whose error names the argument
        raise
    if "bias_ids" in given and not hasattr(given.get("bias"), "shape"):
        _check_arguments(name, *plain, **plain_keywords)  # refuses ids beside a dict
    tensors = {
        key: each for key, each in frozen.items() if isinstance(each, Tensor) and key not in _OUTS
    }
    others = {key: each for key, each in frozen.items() if key not in tensors}
    arrays = Sampler.apply(name, others, list(tensors), *tensors.values())
    return packed(name, dict(zip(RESULTS[name], arrays, strict=True)), given)


def packed(function: str, results: Results, given: Given) -> Any:
    """What the public function returns."""
    unasked = ["saved"]
    if function == "logprobs" and not given.get("emit_entropy"):
        unasked.append("entropy")
    if function == "sample" and not given.get("emit_dist"):
        unasked.append("dense")
    return pack(function, {name: each for name, each in results.items() if name not in unasked})

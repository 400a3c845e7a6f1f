"""Registers `torch.ops.sampler.*`, with schemas that come from the library's table of operands.

A setting is a number or a tensor, which no schema type allows, and the dispatcher's 64 arguments
are too few to name each twice. So each is a named tensor, which autograd can follow, and `numbers`
has a place for each, in the same order, that takes a number instead.
"""

from ast import literal_eval
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _autograd, _gradients
from .._gradients import RESULTS, Given, Results, row_shape
from .._keywords import unexpected_keyword
from .._parameters import PARAMETERS, SAVED_WORDS, SIGNATURES, Kind, Parameter, Trait

_PLACEMENT = ("out", "out_dist", "out_saved", "device", "stream")
_OPTION_TYPES = {Kind.FLAG: "bool", Kind.COUNT: "SymInt", Kind.TEXT: "str"}
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_NARROW = (torch.float16, torch.bfloat16)
_REAL_EDITS = {
    name: literal_eval(each.default)
    for name, each in PARAMETERS.items()
    if each.kind == Kind.REAL and Trait.EDIT in each.traits
}


def _schema_type(parameter: Parameter) -> str:
    if parameter.kind in _OPTION_TYPES:
        return _OPTION_TYPES[parameter.kind]
    is_setting = parameter.kind < Kind.VECTOR and Trait.FOR_ALL_ROWS in parameter.traits
    return "setting" if is_setting and Trait.REQUIRED not in parameter.traits else "Tensor"


def _as_number(name: str, value: Any) -> Any:
    """A list of scalars holds no unsigned ones."""
    if name in ("seed", "offset") and isinstance(value, int) and 2**63 <= value < 2**64:
        return value - 2**64
    return None if isinstance(value, Tensor) else value


def _dense_dtype(function: str, given: Given) -> torch.dtype:
    dtype: torch.dtype = given["logits"].dtype
    if function == "mask_logits":
        values = [(given.get(name, off), off) for name, off in _REAL_EDITS.items()]
        if "bias" in given or any(isinstance(each, Tensor) or each != off for each, off in values):
            return torch.float32
    is_distribution = function in ("sample", "masked_probs")
    return dtype if dtype in _NARROW and not is_distribution else torch.float32


def _empty_result(function: str, given: Given, name: str) -> Tensor:
    logits: Tensor = given["logits"]
    shape = row_shape(given)
    if name == "dense":
        is_asked = function != "sample" or given.get("emit_dist")
        shape = (*shape, logits.shape[-1] if is_asked else 0)
        return logits.new_empty(shape, dtype=_dense_dtype(function, given))
    if name == "tokens" and "num_samples" in given:
        shape = (*shape, given["num_samples"])
    elif name.startswith("top_"):
        shape = (*shape, given.get("top_n", 0))
    elif name == "saved":
        shape = (*shape, SAVED_WORDS)
    elif name == "count":
        shape = shape[:1]
    is_real = name in ("logprob", "entropy", "top_logprobs")
    return logits.new_empty(shape, dtype=torch.float32 if is_real else torch.int64)


class Operator:
    """One function. Its arguments are the required tensors, `numbers`, and all the others."""

    def __init__(self, function: str) -> None:
        self.function = function
        first, *parameters = SIGNATURES[function]
        self.types = {"logits": "Tensor"} | {
            each.name: _schema_type(each) for each in parameters if each.name not in _PLACEMENT
        }
        self.required = ["logits"]
        self.required += [each.name for each in parameters if Trait.REQUIRED in each.traits]
        self.optional = [name for name in self.types if name not in self.required]
        self.settings = [name for name in self.optional if self.types[name] == "setting"]

        arguments = [f"Tensor {name}" for name in (first.name, *self.required[1:])]
        arguments += ["Scalar?[] numbers"]
        for name in self.optional:
            arguments += [f"{'Tensor' if name in self.settings else self.types[name]}? {name}=None"]
        results = ", ".join(f"Tensor {name}" for name in RESULTS[function])
        name = f"sampler::{function}"
        schema = f"({', '.join(arguments)}) -> ({results})"
        torch.library.define(name, schema, tags=[torch.Tag.pt2_compliant_tag])
        torch.library.impl(name, "default", self._run)
        torch.library.register_fake(name, self._fake)
        torch.library.register_autograd(name, self._backward, setup_context=self._save)

    def arguments(self, given: Given) -> list[Any]:
        """The operator's, from those of the function."""
        for name, value in given.items():
            self._check(name, value)
        numbers = {name: _as_number(name, given.get(name)) for name in self.settings}
        rest = [given.get(name) if numbers.get(name) is None else None for name in self.optional]
        return [*[given[name] for name in self.required], list(numbers.values()), *rest]

    def _check(self, name: str, value: Any) -> None:
        if name in _PLACEMENT:
            raise TypeError(f"an operator takes no {name}; call sampler's own function for that")
        if name not in self.types:
            raise TypeError(unexpected_keyword(self.function, name, SIGNATURES))
        kind = self.types[name]
        if kind == "Tensor" and not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        if kind == "setting" and not isinstance(value, (Tensor, *_NUMBERS)):
            raise TypeError(f"{name} must be a tensor or a number, not {type(value).__name__}")

    def _given(self, arguments: Sequence[Any]) -> Given:
        count = len(self.required)
        # The dispatcher leaves out the last arguments where they are at their defaults.
        pairs = [
            *zip(self.required, arguments, strict=False),
            *zip(self.optional, arguments[count + 1 :], strict=False),
            *zip(self.settings, arguments[count], strict=False),
        ]
        return {name: value for name, value in pairs if value is not None}

    def _run(self, *arguments: Any) -> Any:
        given = self._given(arguments)
        if self.function == "mask_logits":  # whose dtype must be the one that the fake promised
            given["out"] = _empty_result(self.function, given, "dense")
        with torch.no_grad():
            return self._returned(given, _gradients.run(self.function, given))

    def _fake(self, *arguments: Any) -> Any:
        return self._returned(self._given(arguments), {})

    def _returned(self, given: Given, results: Results) -> Any:
        empty = partial(_empty_result, self.function, given)
        every = [
            results[name] if name in results else empty(name) for name in RESULTS[self.function]
        ]
        return tuple(every) if len(every) > 1 else every[0]

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        given = self._given(inputs)
        given.pop("grad_in_place", None)  # buffers are the compiler's
        ctx.wanted = {
            name: (value.shape, value.dtype, value.device)
            for name, value in given.items()
            if isinstance(value, Tensor) and value.requires_grad
        }
        arrays = output if isinstance(output, tuple) else (output,)
        results = dict(zip(RESULTS[self.function], arrays, strict=True))
        _autograd.save(ctx, self.function, given, results)

    def _backward(self, ctx: Any, *incoming: Tensor | None) -> Any:
        upstream, found = _autograd.upstream_of(self.function, incoming), {}
        if upstream:
            reasons = {name: _gradients.why_no_gradient(self.function, name) for name in ctx.wanted}
            if not all(reasons.values()):
                given, results = _autograd.restore(ctx)
                found = _gradients.gradients(
                    call, self.function, given, results, upstream, ctx.wanted
                )
            for name, (shape, dtype, device) in ctx.wanted.items():
                if reason := reasons[name]:
                    refused = _no_gradient(next(iter(upstream.values())), reason)
                    found[name] = refused.to(device, dtype).expand(shape)
        names = [*self.required, "numbers", *self.optional]
        # PyTorch takes an empty `numbers` for a list of tensors.
        return tuple(
            [] if needs == [] else found.get(name) if needs else None
            for name, needs in zip(names, ctx.needs_input_grad, strict=False)
        )


@torch.library.custom_op("sampler::_no_gradient", mutates_args=())
def _no_gradient(incoming: Tensor, reason: str) -> Tensor:
    """Raises when a backward pass runs, and not when one that may never run is traced."""
    raise RuntimeError(reason)


@_no_gradient.register_fake
def _(incoming: Tensor, reason: str) -> Tensor:
    return incoming.new_empty(())


OPERATORS = {function: Operator(function) for function in SIGNATURES}


def call(function: str, given: Given) -> Results:
    """`_gradients.run`, through the operator."""
    result = getattr(torch.ops.sampler, function)(*OPERATORS[function].arguments(given))
    arrays = (result,) if isinstance(result, Tensor) else result
    return dict(zip(RESULTS[function], arrays, strict=True))

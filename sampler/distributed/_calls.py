"""Checks a sharded call as a whole, and picks its route from the arguments' forms alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from .. import _core
from .._operands import Operands, by_name, in_plain_forms
from .._parameters import PARAMETERS, Kind
from .._results import pack
from ._rows import by_whole_rows
from ._shards import Shards, is_alone
from ._sums import by_sums, sums_suffice

OUTS = {name for name, parameter in PARAMETERS.items() if parameter.kind == Kind.RESULT}


def whole(value: Any) -> Any:
    return value.full_tensor() if isinstance(value, DTensor) else value


def whole_keywords(kwargs: Mapping[str, Any]) -> Operands:
    """An array for a result stays as it is, to be refused: nobody would see a copy's values."""
    return {name: value if name in OUTS else whole(value) for name, value in kwargs.items()}


def call_on_shards(
    function: str, logits: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any], shards: Shards
) -> Any:
    """`args` follow the logits, which are this rank's columns with any padding."""
    for name in ("device", "stream"):
        if kwargs.get(name) is not None:
            raise TypeError(
                f"sharded logits take no {name}: work runs where they are, on the current stream"
            )
    if kwargs.get("out_saved") is not None:
        raise TypeError("sharded logits take no out_saved: autograd gives their gradient")
    args, kwargs = list(map(whole, args)), whole_keywords(kwargs)
    if is_alone(shards.group):
        columns = logits if shards.width == logits.shape[-1] else logits[..., : shards.width]
        return getattr(_core, function)(columns, *args, **kwargs)

    # Every rank checks every row's settings, so all raise or none does.
    unsharded = logits.new_empty(()).expand(*logits.shape[:-1], shards.vocab_size)
    results = _core._check_arguments(function, unsharded, *args, **kwargs)
    given = by_name(function, [None, *args], kwargs)
    outs = {name: given.pop(name) for name in given.keys() & OUTS}
    if "out_dist" in outs:
        given["emit_dist"] = True
    given = in_plain_forms(given, Tensor)

    if logits.shape[-1] == 0:  # a column of padding gives the routes something to index
        logits = torch.nn.functional.pad(logits, (0, 1))
    if function == "logprobs" and sums_suffice(logits, given, shards):
        found = by_sums(logits, given, shards)
    else:
        found = by_whole_rows(function, logits, given, shards, results)
    for name, out in outs.items():
        torch.as_tensor(out).copy_(found[name].reshape(out.shape))
    return pack(function, {name: outs.get(name, found[name]) for name, _, _ in results})

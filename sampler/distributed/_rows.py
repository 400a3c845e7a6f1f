"""The route that serves every setting: each rank gets some rows whole, and makes the plain call."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._operands import Described, Operands, own_axes
from .._parameters import PARAMETERS, SIGNATURES, Trait
from .._results import unpack
from ._collectives import ColumnsToRows, GatherRows
from ._shards import Shards, on_host

# The longest error that one rank can tell the others.
MESSAGE_BYTES = 240


def by_whole_rows(
    function: str, logits: Tensor, given: Operands, shards: Shards, results: Described
) -> dict[str, Tensor]:
    """The results of the unsharded call, by name."""
    columns = logits[..., : shards.width]
    if "indices" in given:
        indices = on_device(given["indices"], logits)
        exists = (indices >= 0) & (indices < len(logits))
        columns = columns[indices.where(exists, 0)]
    rows, count = columns.shape[:-1], columns.shape[:-1].numel()
    most, ranks = -(-count // shards.group.size()), range(shards.group.size())
    heights = [min(most, max(count - most * rank, 0)) for rank in ranks]
    first, height = sum(heights[: shards.group.rank()]), heights[shards.group.rank()]
    own = slice(first, first + height)

    whole = ColumnsToRows.apply(
        columns.reshape(count, shards.width), heights, shards.widths, shards.group
    )
    options = {name: _part_of(name, value, rows, own, given) for name, value in given.items()}
    if "indices" in given:  # one that is out of range must still make its row bad
        options["indices"] = torch.arange(height, device=logits.device).where(exists[own], -1)
    if any(parameter.name == "first_row" for parameter in SIGNATURES[function]):
        options["first_row"] = given.get("first_row", 0) + first

    # All ranks have checked all arguments, so what can still fail is a bad row on the host. The
    # others hear of it in the exchange that they are waiting for, and all raise the first.
    may_raise = on_host(logits) and "invalid_token" not in given
    note = torch.zeros(MESSAGE_BYTES if may_raise else 0, dtype=torch.uint8, device=logits.device)
    try:
        parts = unpack(getattr(_core, function)(whole, **options))
    except ValueError as error:
        if not may_raise:
            raise
        words = str(error).encode()[:MESSAGE_BYTES]
        note[: len(words)] = torch.tensor(list(words))
        parts = [
            torch.zeros((height, *shape[len(rows) :]), dtype=getattr(torch, dtype))
            for _, shape, dtype in results
        ]
    notes, *wholes = GatherRows.apply(heights, shards.group, note, *parts)
    if may_raise:
        for heard in notes.numpy():
            if heard[0]:
                raise ValueError(heard.tobytes().rstrip(b"\0").decode())
    return {name: each.view(shape) for each, (name, shape, _) in zip(wholes, results, strict=True)}


def on_device(ids: Any, logits: Tensor) -> Tensor:
    """Integers in any plain form, as int64 beside the logits. It does not wait for a GPU."""
    if isinstance(ids, int):
        return torch.full((), ids, device=logits.device)
    tensor = ids if isinstance(ids, Tensor) else torch.from_numpy(np.array(ids, np.int64))
    return tensor.to(logits.device, torch.int64, non_blocking=True)


def _part_of(name: str, value: Any, rows: Sequence[int], own: slice, given: Operands) -> Any:
    """An operand for a run of the flattened rows."""
    is_table = "slots" in given and PARAMETERS[name].traits & Trait.BY_SLOT
    if not isinstance(value, Tensor | np.ndarray) or value.ndim == own_axes(name) or is_table:
        return value
    if not rows:  # one row, whose number was given as [1]
        return value.reshape(())
    tail = value.shape[len(rows) :]
    library: Any = torch if isinstance(value, Tensor) else np
    return library.broadcast_to(value, (*rows, *tail)).reshape(math.prod(rows), *tail)[own]

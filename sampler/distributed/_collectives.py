"""The exchanges. Each moves plain bytes, so that no back end rounds a value or lacks its dtype.

Every rank gets the same results and computes the same loss from them, as in any tensor-parallel
model. So the gradient of a result is the same on all ranks, and is never summed over them.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def refuse_second_derivative() -> None:
    """For a backward pass, which runs in grad mode only under `create_graph`."""
    if torch.is_grad_enabled():
        raise RuntimeError("sharded results have no second derivative; leave out create_graph")


def as_bytes(tensor: Tensor) -> Tensor:
    """A flat view of a contiguous tensor."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


def gather(own: Tensor, group: dist.ProcessGroup) -> Tensor:
    """Every rank's tensor, along a new first axis."""
    everyones = own.new_empty((group.size(), *own.shape))
    dist.all_gather_into_tensor(as_bytes(everyones), as_bytes(own), group=group)
    return everyones


def _all_to_all(
    sent: Tensor, counts_out: Sequence[int], counts_in: Sequence[int], group: dist.ProcessGroup
) -> Tensor:
    received, size = sent.new_empty(sum(counts_in)), sent.element_size()
    dist.all_to_all_single(
        as_bytes(received),
        as_bytes(sent.contiguous()),
        [count * size for count in counts_in],
        [count * size for count in counts_out],
        group=group,
    )
    return received


class ColumnsToRows(torch.autograd.Function):
    """From `widths[rank]` columns of all rows to all columns of `heights[rank]` rows."""

    @staticmethod
    def forward(
        ctx: Any, columns: Tensor, heights: list[int], widths: list[int], group: dist.ProcessGroup
    ) -> Tensor:
        height, width = heights[group.rank()], widths[group.rank()]
        by_rows, by_columns = [each * width for each in heights], [height * each for each in widths]
        ctx.layout = columns.shape, widths, by_rows, by_columns, group
        blocks = _all_to_all(columns, by_rows, by_columns, group).split_with_sizes(by_columns)
        return torch.cat([b.view(height, w) for b, w in zip(blocks, widths, strict=True)], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        refuse_second_derivative()
        shape, widths, by_rows, by_columns, group = ctx.layout
        sent = grad.new_empty(grad.numel())
        for block, part in zip(
            sent.split_with_sizes(by_columns), grad.split_with_sizes(widths, 1), strict=True
        ):
            block.view(part.shape).copy_(part)
        return _all_to_all(sent, by_columns, by_rows, group).view(shape), None, None, None


class GatherRows(torch.autograd.Function):
    """Joins each result's parts, which hold `heights[rank]` rows, in one exchange.

    No rank may have more rows than the one before, or any after one that has fewer than the first.
    Each also sends a `note` of bytes, and the first result is all of those.
    """

    @staticmethod
    def forward(
        ctx: Any, heights: list[int], group: dist.ProcessGroup, note: Tensor, *parts: Tensor
    ) -> tuple[Tensor, ...]:
        most, height, count = heights[0], heights[group.rank()], sum(heights)
        ctx.first, ctx.height = sum(heights[: group.rank()]), height
        ctx.set_materialize_grads(False)
        sizes = [part.shape[1:].numel() * part.element_size() for part in parts]
        body = most * sum(sizes)

        own = note.new_zeros(body + len(note))
        own[body:] = note
        fields = own[:body].view(most, sum(sizes))[:height].split_with_sizes(sizes, dim=1)
        for field, part in zip(fields, parts, strict=True):
            field.copy_(as_bytes(part).view(field.shape))

        everyones = gather(own, group)
        rows = everyones[:, :body].reshape(group.size() * most, sum(sizes))[:count]
        wholes = [part.new_empty((count, *part.shape[1:])) for part in parts]
        for field, whole in zip(rows.split_with_sizes(sizes, dim=1), wholes, strict=True):
            as_bytes(whole).view(field.shape).copy_(field)
        return everyones[:, body:], *wholes

    @staticmethod
    def backward(ctx: Any, _: None, *grads: Tensor | None) -> Any:
        own = [None if grad is None else grad.narrow(0, ctx.first, ctx.height) for grad in grads]
        return None, None, None, *own

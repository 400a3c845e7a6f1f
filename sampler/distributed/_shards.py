"""Which rank holds which token ids."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from ._collectives import gather


class Shards(NamedTuple):
    """Ranks hold runs of ids, in the order of their ranks in the group."""

    group: dist.ProcessGroup
    widths: list[int]  # without padding, so some may be 0

    @property
    def width(self) -> int:
        return self.widths[self.group.rank()]

    @property
    def first_id(self) -> int:
        return sum(self.widths[: self.group.rank()])

    @property
    def vocab_size(self) -> int:
        return sum(self.widths)


def real_size(columns: int, vocab_size: int | None) -> int:
    """How many of the columns of all ranks together are not padding."""
    if vocab_size is None:
        return columns
    if isinstance(vocab_size, bool) or not hasattr(vocab_size, "__index__"):
        raise TypeError(f"vocab_size must be an integer, got {type(vocab_size).__name__}")
    if not 1 <= vocab_size <= columns:
        raise ValueError(
            f"vocab_size must be in [1, {columns}], the columns of all ranks together, "
            f"got {vocab_size}"
        )
    return int(vocab_size)


def without_padding(
    group: dist.ProcessGroup, widths: Sequence[int], vocab_size: int | None
) -> Shards:
    size = real_size(sum(widths), vocab_size)
    ends = [min(end, size) for end in accumulate(widths)]
    return Shards(group, [end - start for start, end in pairwise([0, *ends])])


def is_alone(group: dist.ProcessGroup) -> bool:
    """Whether there is nothing to exchange."""
    return group.size() == 1


def on_host(logits: Tensor) -> bool:
    """Whether values can be read with no wait for a device."""
    return logits.is_cpu


# For each group, by the vocabulary's size and this rank's width.
_known_widths: WeakKeyDictionary[dist.ProcessGroup, dict[tuple[int, int], list[int]]] = (
    WeakKeyDictionary()
)


def find_shards(logits: Tensor, group: dist.ProcessGroup, vocab_size: int | None) -> Shards:
    """Asks the ranks for their widths. On a GPU that waits, so there the answer is remembered.

    All ranks must agree on whether to ask. A rank's own width cannot tell it that the others'
    are as before, so that takes `vocab_size`.
    """
    if is_alone(group):
        return without_padding(group, [logits.shape[-1]], vocab_size)
    if vocab_size is None or on_host(logits):
        return without_padding(group, _ask_widths(logits, group), vocab_size)
    known, key = _known_widths.setdefault(group, {}), (vocab_size, logits.shape[-1])
    if key not in known:
        known[key] = _ask_widths(logits, group)
    return without_padding(group, known[key], vocab_size)


def _ask_widths(logits: Tensor, group: dist.ProcessGroup) -> list[int]:
    if logits.is_cuda and torch.cuda.is_current_stream_capturing():
        raise ValueError(
            "the shards' widths cannot be found during a CUDA graph capture; pass vocab_size, and "
            "make the same call once before the capture"
        )
    # Ranks that differed in the other two would exchange garbage, or wait for ever.
    kinds = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
    if logits.dtype not in kinds:
        raise TypeError(
            f"sharded logits must be float32, float16, bfloat16 or float64, got {logits.dtype}"
        )
    own = [logits.shape[-1], logits.shape[:-1].numel(), kinds.index(logits.dtype)]
    widths, rows, dtypes = gather(torch.tensor(own, device=logits.device), group).T.tolist()
    if len(set(rows)) > 1:
        raise ValueError(f"logits must have the same rows on every rank, got {rows} of them")
    if len(set(dtypes)) > 1:
        got = [kinds[each] for each in dtypes]
        raise TypeError(f"logits must have the same dtype on every rank, got {got}")
    return list(widths)

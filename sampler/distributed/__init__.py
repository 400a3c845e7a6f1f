"""`sample`, `step` and `logprobs` for a vocabulary that is sharded over PyTorch's ranks.

Every rank of the group makes the same call, with its own columns of the logits and otherwise the
same arguments. Token ids are global. Every rank gets the unsharded call's results, bit for bit.
See docs/sharding.md.
"""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from . import _dtensors
from ._calls import call_on_shards
from ._shards import find_shards

__all__ = ["logprobs", "sample", "step"]


def sample(
    logits: Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    vocab_size: int | None = None,
    **options: Any,
) -> Any:
    """`sampler.sample` of the row that the ranks' columns make, side by side in order of rank.

    logits: this rank's columns `[..., width]`, or a `DTensor`. Widths may differ.
    group: the ranks that share the vocabulary; by default all.
    vocab_size: the columns from this id on are padding. With it, a call on GPUs never waits for
        the host once the same call has run before.
    """
    return _call("sample", logits, (), options, group, vocab_size)


def step(
    logits: Tensor,
    *,
    group: dist.ProcessGroup | None = None,
    vocab_size: int | None = None,
    **options: Any,
) -> Any:
    """`sampler.step`, for logits as in `sampler.distributed.sample`."""
    return _call("step", logits, (), options, group, vocab_size)


def logprobs(
    logits: Tensor,
    tokens: Any,
    *,
    group: dist.ProcessGroup | None = None,
    vocab_size: int | None = None,
    **options: Any,
) -> Any:
    """`sampler.logprobs`, for logits as in `sampler.distributed.sample`.

    Every rank must compute the same loss from the results, and gets its own columns' gradient.
    """
    return _call("logprobs", logits, (tokens,), options, group, vocab_size)


def _call(
    function: str,
    logits: Tensor,
    args: Sequence[Any],
    options: dict[str, Any],
    group: dist.ProcessGroup | None,
    vocab_size: int | None,
) -> Any:
    if isinstance(logits, DTensor):
        if group is not None:
            raise TypeError("group must be None for a DTensor, whose mesh names the ranks")
        return _dtensors.call(function, logits, args, options, vocab_size)
    if not isinstance(logits, Tensor):
        raise TypeError(f"sharded logits must be a PyTorch tensor, got {type(logits).__name__}")
    if logits.ndim == 0:
        raise ValueError("logits must have at least one axis, got shape ()")
    if dist.get_rank(group) < 0:  # with no process group at all, this says so
        raise ValueError("group must hold this rank")
    group = group or dist.group.WORLD
    assert group is not None
    return call_on_shards(function, logits, args, options, find_shards(logits, group, vocab_size))

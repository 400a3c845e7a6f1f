"""Where the plain functions send a call that holds a `DTensor`."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor, Replicate, Shard

from .. import _core
from .._operands import by_name, is_random
from .._parameters import SIGNATURES
from ._calls import call_on_shards, whole, whole_keywords
from ._shards import real_size, without_padding

SHARDED_FUNCTIONS = ("sample", "step", "logprobs")


def take_call(entry: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function, kwargs = entry.__name__, dict(kwargs)
    if function in SIGNATURES:
        logits, *rest = args = args or [kwargs.pop(SIGNATURES[function][0].name)]
        if isinstance(logits, DTensor):
            return call(function, logits, rest, kwargs)
    return _gathering(entry, args, kwargs)


def call(
    function: str,
    logits: DTensor,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    vocab_size: int | None = None,
) -> Any:
    """`args` follow the logits. The results are plain tensors, whole and equal on every rank."""
    mesh, total = logits.device_mesh, logits.shape[-1:].numel()
    size = real_size(total, vocab_size)
    columns = (Shard(logits.ndim - 1), Shard(-1)) if function in SHARDED_FUNCTIONS else ()
    # One axis of the mesh keeps the columns apart. Along any others, ranks repeat the same call.
    kept_apart = next((a for a, each in enumerate(logits.placements) if each in columns), None)
    repeated = [axis for axis in range(mesh.ndim) if axis != kept_apart and mesh.size(axis) > 1]
    given = by_name(function, [logits, *args], kwargs)
    if repeated and "seed" not in given and is_random(function, given):
        kwargs = {**kwargs, "seed": _common_seed(logits, repeated)}

    if kept_apart is None:
        gathered = logits.full_tensor()
        gathered = gathered if size == total else gathered[..., :size]
        return _gathering(getattr(_core, function), [gathered, *args], kwargs)
    placements = [
        Shard(logits.ndim - 1) if axis == kept_apart else Replicate() for axis in range(mesh.ndim)
    ]
    local = logits.redistribute(placements=placements).to_local()
    group = mesh.get_group(kept_apart)
    # As torch.chunk splits: equal runs, until the columns run out.
    widths = [-(-total // group.size())] * group.size()
    return call_on_shards(function, local, args, kwargs, without_padding(group, widths, size))


def _gathering(entry: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return entry(*map(whole, args), **whole_keywords(kwargs))


def _common_seed(logits: DTensor, axes: Sequence[int]) -> Tensor:
    """A fresh seed that is the same along these axes of the mesh."""
    seed = torch.full((), secrets.randbits(63), device=logits.device)
    for axis in axes:
        dist.broadcast(seed, group=logits.device_mesh.get_group(axis), group_src=0)
    return seed

"""Turns FlashInfer's keys, orders and per-row tensors into our arguments."""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from ._generators import default_generator

_ORDERS = {"top_k_first": "transformers", "joint": "joint"}
_ROW_STEP = 0x1E3779B97F4A7C15  # odd and far from any difference of seeds that a caller would use


def order(name: str) -> Any:
    if name not in _ORDERS:
        raise ValueError(f"filter_apply_order must be 'top_k_first' or 'joint', not {name!r}")
    return _ORDERS[name]


def checked(name: str, setting: Any, rows: int, may_share: bool = False) -> Any:
    """Refuses a tensor that does not have a value for each row."""
    is_vector = isinstance(setting, Tensor) and setting.ndim
    if is_vector and setting.numel() != rows and not (may_share and setting.numel() == 1):
        raise ValueError(
            f"{name} must be a number, or a tensor with one value for each of the {rows} rows, "
            f"but has shape {tuple(setting.shape)}"
        )
    return setting


def per_row(setting: Any, rows: tuple[int, ...]) -> Any:
    """FlashInfer takes a flat tensor of settings for logits of any shape."""
    if isinstance(setting, Tensor) and setting.ndim == 1 and len(rows) > 1:
        return setting.reshape(rows if len(setting) != 1 else ())
    return setting


def _signed(name: str, value: Any, rows: int) -> Any:
    if not isinstance(value, Tensor):
        return (int(value) + 2**63) % 2**64 - 2**63
    value = checked(name, value, rows, may_share=True).reshape(-1)
    return value.view(torch.int64) if value.dtype == torch.uint64 else value


def key(
    device: torch.device,
    rows: tuple[int, ...],
    generator: Generator | None,
    seed: Tensor | int | None,
    offset: Tensor | int | None,
    batch_invariant: bool = False,
) -> tuple[Any, Any]:
    """Our `seed` and `offset`. Unless batch-invariant, rows with equal keys draw independently."""
    if seed is None or offset is None:
        return generator or default_generator(device), 0
    count = math.prod(rows)
    seeds, offsets = _signed("seed", seed, count), _signed("offset", offset, count)
    if (
        batch_invariant
        and count > 1
        and all(isinstance(x, int) or len(x) == 1 for x in (seeds, offsets))
    ):
        raise ValueError("with batch_invariant, seed or offset must have a value for each row")
    # One seed becomes a seed for each row too, so that it draws as a tensor full of it does.
    spread = torch.arange(count, device=device).mul_(0 if batch_invariant else _ROW_STEP)
    if isinstance(seeds, Tensor):
        seeds = seeds.to(device)
    return spread.add_(seeds).reshape(rows), per_row(offsets, rows)

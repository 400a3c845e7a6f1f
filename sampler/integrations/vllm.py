"""An opt-in vLLM plug-in: with SAMPLER_VLLM=1, vLLM's `Sampler.sample` draws with one call of ours.

vLLM loads this module in every process, wanted or not, so it imports vLLM only if opted in.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from importlib.metadata import version
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import sampler

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["enable", "register"]

KNOWN_RELEASE = "0.36"
_TABLES = ("temperature", "top_k", "top_p", "min_p", "seeds")


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    choice = os.environ.get("SAMPLER_VLLM") or "0"
    if choice not in ("0", "1"):
        raise ValueError(f"SAMPLER_VLLM must be 0 or 1, not {choice!r}")
    if choice == "1":
        enable()


def enable() -> None:
    """Makes the samplers that this process creates from now on use ours."""
    found = version("vllm")
    refusal = RuntimeError(
        f"sampler's plug-in knows the internals of vLLM {KNOWN_RELEASE}, but not those of this "
        f"vLLM {found}. Install vllm=={KNOWN_RELEASE}.*, or unset SAMPLER_VLLM."
    )
    if not found.startswith(f"{KNOWN_RELEASE}."):
        raise refusal
    samplers = dict(_stock_samplers())
    expected = list(inspect.signature(_Draw.__call__).parameters)
    if any(list(inspect.signature(stock.sample).parameters) != expected for stock in samplers):
        raise refusal
    for stock, table_names in samplers.items():
        _adopt_instances(stock, attrgetter(*table_names))


def _stock_samplers() -> Iterator[tuple[Any, Sequence[str]]]:
    """This platform's sampler classes, and where each keeps its per-slot tables."""
    from vllm.platforms import current_platform

    if current_platform.is_cpu():
        # As vLLM's CPU worker does first: the samplers must import the helpers that this replaces.
        import vllm.v1.worker.cpu.shm  # noqa: F401
    from vllm.v1.worker.gpu.sample.sampler import Sampler

    yield Sampler, [f"{name}.gpu" for name in _TABLES]
    if not current_platform.is_cuda_alike():
        from vllm.v1.worker.cpu.sampler import CPUSampler

        yield CPUSampler, _TABLES


def _adopt_instances(stock: Any, get_tables: Callable[[Any], Any]) -> None:
    construct = inspect.unwrap(stock.__init__)

    @wraps(construct)
    def construct_and_adopt(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        if type(self) is stock:  # a subclass, such as the watermarking one, has its own draw
            self.sample = _Draw(self, get_tables)

    stock.__init__ = construct_and_adopt


class _Draw:
    """Stands in for one sampler's `sample` method."""

    def __init__(self, stock: Any, get_tables: Callable[[Any], Any]) -> None:
        self.stock = stock
        self.get_tables = get_tables
        # vLLM records only that a request needs some processing, filters included. To leave the
        # logits uncopied where filters are all, note which slots each editor says that it serves.
        self.edited_slots: list[set[int]] = []
        for editor in (*stock.logits_processors, stock.thinking_budget_state):
            self.edited_slots.append(set())
            editor.add_request = partial(_note_slot, editor.add_request, self.edited_slots[-1])

    def __call__(
        self,
        logits: Tensor,
        expanded_idx_mapping: Tensor,
        idx_mapping: Tensor,
        idx_mapping_np: Any,
        pos: Tensor,
        input_ids: Tensor,
        expanded_local_pos: Tensor,
        seq_lens_upper_bound_np: Any,
        return_logprobs: bool = False,
    ) -> tuple[Tensor, Tensor]:
        stock = self.stock
        if any(
            slots and not slots.isdisjoint(idx_mapping_np.tolist()) for slots in self.edited_slots
        ):
            logits = self.edit(
                logits,
                expanded_idx_mapping=expanded_idx_mapping,
                idx_mapping=idx_mapping,
                idx_mapping_np=idx_mapping_np,
                expanded_local_pos=expanded_local_pos,
                input_ids=input_ids,
                pos=pos,
                seq_lens_upper_bound_np=seq_lens_upper_bound_np,
            )
        temperature, top_k, top_p, min_p, seeds = self.get_tables(stock.sampling_states)
        filters: dict[str, Any] = {"top_k": top_k, "top_p": top_p, "min_p": min_p}
        filters.update(order="vllm", slots=expanded_idx_mapping)
        tokens = sampler.sample(
            logits, temperature=temperature, seed=seeds, offset=pos, invalid_token=0, **filters
        )
        wants_logprobs = return_logprobs and stock.logprobs_mode.startswith("processed")
        if wants_logprobs or stock.return_sampling_mask:
            scale = temperature.where(temperature != 0, 1)  # vLLM leaves a greedy row whole
            kept = sampler.mask_logits(logits, temperature=scale, **filters)
            logits = kept.float().div_(scale[expanded_idx_mapping, None])
        return tokens, logits

    def edit(self, logits: Tensor, **batch: Any) -> Tensor:
        """Runs vLLM's own bias, penalties, bad words and custom processors on a float32 copy."""
        import torch
        from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

        context = LogitsContext(**batch)
        logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        for processor in self.stock.logits_processors:
            logits = processor.apply(logits, context)
        self.stock.thinking_budget_state.apply(logits, context)
        return logits


def _note_slot(add_request: Callable[..., bool], slots: set[int], slot: int, params: Any) -> bool:
    serves = add_request(slot, params)
    (slots.add if serves else slots.discard)(slot)
    return serves

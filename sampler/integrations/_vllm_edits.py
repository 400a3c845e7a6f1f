"""Decides which of a vLLM batch's edits go to the fused call, and has vLLM make the rest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext


def on_device(table: Any) -> Any:
    """The default runner's tables have a device half; the standalone CPU runner's are tensors."""
    return getattr(table, "gpu", table)


def on_host(table: Any) -> Any:
    return table.numpy() if isinstance(table, Tensor) else table.np


def _note_slot(add_request: Callable[..., bool], slots: set[int], slot: int, params: Any) -> bool:
    serves = add_request(slot, params)
    (slots.add if serves else slots.discard)(slot)
    return serves


def _padded(ids: Any, lengths: Any, width: int) -> Any:
    """Past its length, a slot's row still holds the ids of earlier requests."""
    ids = on_device(ids)[:, :width]
    return ids.where(torch.arange(width, device=ids.device) < on_device(lengths)[:, None], -1)


class Edits:
    """One sampler's editors: bias, penalties, bad words, custom processors and thinking budgets."""

    def __init__(self, stock: Any) -> None:
        self.requests = stock.req_states
        self.editors = [*stock.logits_processors, stock.thinking_budget_state]
        self.bias, self.penalties, self.bad_words = self.editors[:3]
        # vLLM records only that a request needs some processing, filters included. So note which
        # slots each editor says that it serves.
        self.served: list[set[int]] = [set() for _ in self.editors]
        for editor, slots in zip(self.editors, self.served, strict=True):
            editor.add_request = partial(_note_slot, editor.add_request, slots)

    def split(
        self, logits: Tensor, batch: LogitsContext, history_suffices: bool
    ) -> tuple[Tensor, dict[str, Any]]:
        """The logits after vLLM's share of the edits, and our share as arguments.

        A batch with no edits gets no arguments, since that call is quicker on a GPU.
        `history_suffices` is false where a row must count draft tokens that the call is not given.
        """
        if not any(self.served):
            return logits, {}
        slots = batch.idx_mapping_np.tolist()
        pairs = zip(self.editors, self.served, strict=True)
        theirs = [editor for editor, served in pairs if not served.isdisjoint(slots)]
        ours: dict[str, Any] = {}
        # Ours come last, so they may overtake only bad words, which are bans.
        for editor, arguments in (self.penalties, self.penalise), (self.bias, self.add_bias):
            last = [each for each in theirs if each is not self.bad_words][-1:]
            if last == [editor] and (history_suffices or editor is self.bias):
                fused = arguments(batch)
                if fused:
                    ours |= fused
                    theirs.remove(editor)
        if theirs:
            logits = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        for editor in theirs:
            edited = editor.apply(logits, batch)
            logits = logits if edited is None else edited
        return logits, ours

    def penalise(self, batch: LogitsContext) -> dict[str, Any]:
        names = ("repetition_penalty", "frequency_penalty", "presence_penalty")
        return {name: on_device(getattr(self.penalties, name)) for name in names} | {
            "history": on_device(self.requests.all_token_ids),
            "history_length": on_device(self.requests.total_len),
            "prompt_length": on_device(self.requests.prompt_len),
        }

    def add_bias(self, batch: LogitsContext) -> dict[str, Any]:
        """Empty where this editor has work that no argument expresses."""
        state, slots = self.bias, batch.idx_mapping_np
        allowed = on_host(state.num_allowed_token_ids)[slots]
        # `allowed_ids` cannot leave some rows free, and `min_tokens` depends on the position.
        if allowed.any() != allowed.all() or on_host(state.num_stop_token_ids)[slots].any():
            return {}
        arguments = {}
        if width := int(on_host(state.num_logit_bias)[slots].max()):
            arguments["bias"] = on_device(state.logit_bias)[:, :width]
            arguments["bias_ids"] = _padded(state.logit_bias_token_ids, state.num_logit_bias, width)
        if width := int(allowed.max()):
            by_slot = _padded(state.allowed_token_ids, state.num_allowed_token_ids, width)
            arguments["allowed_ids"] = by_slot[batch.expanded_idx_mapping]
        return arguments

"""Overrides vLLM's `RejectionSampler`, so that speculation gives plain decoding's tokens."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext

import sampler

from ._vllm_sampler import FusedSampler

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler as Stock
else:
    Stock = object  # the plug-in puts vLLM's class under the mixin


class FusedVerifier(Stock):  # type: ignore[misc]
    OVERRIDES = ("_verify",)

    def is_ours(self, draft_logits: Any, slots: Any) -> bool:
        ours = self.sampler
        inexact = self.synthetic_conditional_rates is not None or self.fly_window_size
        if inexact or not isinstance(ours, FusedSampler) or ours.trace_replay_state is not None:
            return False
        # vLLM accepts more of a sampled draft, by its probabilities, but no seed survives that.
        return draft_logits is None or bool(ours.sampling_states.any_explicit_seed(slots))

    def _verify(
        self,
        logits: Tensor,
        draft_logits: Any,
        draft_sampled: Tensor,
        pos: Tensor,
        cu_num_logits: Tensor,
        idx_mapping: Tensor,
        idx_mapping_np: Any,
        expanded_idx_mapping: Tensor,
        expanded_local_pos: Tensor,
        seq_lens_upper_bound_np: Any,
    ) -> Any:
        maps = {
            "pos": pos,
            "idx_mapping": idx_mapping,
            "idx_mapping_np": idx_mapping_np,
            "expanded_idx_mapping": expanded_idx_mapping,
            "expanded_local_pos": expanded_local_pos,
            "seq_lens_upper_bound_np": seq_lens_upper_bound_np,
        }
        if not self.is_ours(draft_logits, idx_mapping_np):
            return super()._verify(
                logits, draft_logits, draft_sampled, cu_num_logits=cu_num_logits, **maps
            )

        ours, batch = self.sampler, LogitsContext(input_ids=draft_sampled, **maps)
        shape = (len(idx_mapping_np), self.num_speculative_steps + 1)
        shows_processed = ours.shows_processed(ours.get_logprobs_dims(idx_mapping_np) is not None)
        if len(logits) == shape[0] * shape[1] and not shows_processed:
            logits, edits = ours.edits.split(logits, batch, history_suffices=True)
            if "allowed_ids" in edits:
                edits["allowed_ids"] = edits["allowed_ids"].unflatten(0, shape)
            tokens, count = sampler.verify_draft(
                logits.unflatten(0, shape),
                draft_sampled.view(shape)[:, 1:],
                **edits,
                **ours.filters(idx_mapping),
                **ours.key(pos[:: shape[1]]),
            )
        else:
            # Drafts of unequal length would have to be copied into a block for `verify_draft`.
            logits, settings = ours.by_row(logits, batch)
            drawn = sampler.sample(logits, **settings, **ours.key(pos))
            tokens, count = _accept(drawn, draft_sampled, cu_num_logits, shape[1])
            logits = ours.processed(logits, settings) if shows_processed else logits
        return logits, tokens, count.int()


def _accept(drawn: Tensor, inputs: Tensor, starts: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Each request's draws, and how many stand: a row counts if its input was the last draw."""
    rows = starts[:-1, None] + torch.arange(width, device=drawn.device)
    exists = rows < starts[1:, None]
    rows = rows.where(exists, 0)
    tokens = drawn[rows]
    follows = exists[:, 1:] & (inputs[rows[:, 1:]] == tokens[:, :-1])
    return tokens, follows.cumprod(-1).sum(-1) + 1

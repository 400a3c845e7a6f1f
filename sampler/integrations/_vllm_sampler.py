"""Overrides for vLLM's `Sampler` and `CPUSampler`: the draw, logprobs and sampling masks."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.sample.output import MAX_COMPACT_SUPPORT, SamplingMaskTensors

import sampler

from ._top_ids import without_padding
from ._vllm_edits import Edits, on_device, on_host

if TYPE_CHECKING:
    from vllm.v1.worker.gpu.sample.sampler import Sampler as Stock
else:
    Stock = object  # the plug-in puts one of vLLM's classes under the mixin


class FusedSampler(Stock):  # type: ignore[misc]
    OVERRIDES = ("__call__", "add_request", "sample")

    @cached_property
    def edits(self) -> Edits:
        return Edits(self)

    def add_request(self, req_idx: int, sampling_params: Any) -> None:
        _ = self.edits  # which must see every request
        super().add_request(req_idx, sampling_params)

    def filters(self, slots: Tensor) -> dict[str, Any]:
        names = ("temperature", "top_k", "top_p", "min_p")
        tables = {name: on_device(getattr(self.sampling_states, name)) for name in names}
        return tables | {"order": "vllm", "slots": slots}

    def key(self, positions: Tensor) -> dict[str, Any]:
        seeds = on_device(self.sampling_states.seeds)
        return {"seed": seeds, "offset": positions, "invalid_token": 0}

    def shows_processed(self, return_logprobs: bool) -> bool:
        processed = return_logprobs and self.logprobs_mode.startswith("processed")
        return bool(processed or self.return_sampling_mask)

    def processed(self, logits: Tensor, settings: dict[str, Any]) -> Any:
        """What stock's `apply_sampling_params` gives, for the scores that stay with vLLM."""
        settings = _with_greedy_rows_whole(settings)
        kept = sampler.mask_logits(logits, **settings)
        return kept.float().div_(settings["temperature"][settings["slots"], None])

    def sample(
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
        batch = LogitsContext(
            expanded_idx_mapping=expanded_idx_mapping,
            idx_mapping=idx_mapping,
            idx_mapping_np=idx_mapping_np,
            expanded_local_pos=expanded_local_pos,
            input_ids=input_ids,
            pos=pos,
            seq_lens_upper_bound_np=seq_lens_upper_bound_np,
        )
        logits, settings = self.by_row(logits, batch)
        tokens = sampler.sample(logits, **settings, **self.key(pos))
        if self.shows_processed(return_logprobs):
            logits = self.processed(logits, settings)
        return tokens, logits

    def by_row(self, logits: Tensor, batch: LogitsContext) -> tuple[Tensor, dict[str, Any]]:
        """The logits and settings for a call that takes each row on its own."""
        logits, edits = self.edits.split(logits, batch, len(logits) == len(batch.idx_mapping_np))
        return logits, edits | self.filters(batch.expanded_idx_mapping)

    def top_n(self, slots: Any, asked: tuple[int, int] | None) -> int | None:
        """How many ids serve the batch's logprobs and masks, or None to leave those to vLLM."""
        if asked is None and not self.return_sampling_mask:
            return None
        width, chosen_ids = asked or (0, 0)
        if self.return_sampling_mask:
            width = max(width, int(on_host(self.sampling_states.top_k)[slots].max()))
        modes = ["processed_logprobs"] + ["raw_logprobs"] * (not self.return_sampling_mask)
        if chosen_ids or self.logprobs_mode not in modes or self.trace_replay_state is not None:
            return None
        return width if width <= MAX_COMPACT_SUPPORT else None

    def __call__(self, logits: Tensor, input_batch: Any) -> Any:
        slots = input_batch.idx_mapping_np
        asked = self.get_logprobs_dims(slots)
        top_n = self.top_n(slots, asked)
        if top_n is None or len(logits) != len(slots):
            return super().__call__(logits, input_batch)

        tokens, scores = self.score(logits, _context(input_batch), top_n)
        stock = self.stock_module
        num_sampled, num_rejected = stock.get_num_sampled_and_rejected(
            torch.ones_like(input_batch.seq_lens[: len(slots)]),
            input_batch.seq_lens,
            input_batch.cu_num_logits,
            input_batch.idx_mapping,
            on_device(self.req_states.prefill_len),
        )
        output = stock.SamplerOutput(
            sampled_token_ids=tokens.view(-1, 1),
            logprobs_tensors=asked and _logprobs(tokens, scores, asked[0]),
            num_nans=stock.get_num_nans(logits) if self.compute_nans else None,
            num_sampled=num_sampled,
            num_rejected=num_rejected,
        )
        if self.return_sampling_mask:
            # No row keeps more than its top_k, so vLLM never turns to the bitmask.
            no_bitmask = logits.new_empty((len(logits), 0), dtype=torch.uint8)
            counts = scores.kept.int() * num_sampled
            output.sampling_mask_tensors = SamplingMaskTensors(
                scores.top_ids.int(), no_bitmask, counts, logits.shape[1]
            )
        return output

    def score(self, logits: Tensor, batch: LogitsContext, top_n: int) -> tuple[Tensor, Any]:
        """The tokens and their scores: from one call, where that gives the ones that vLLM means."""
        edited, settings = self.by_row(logits, batch)
        raw, key = self.logprobs_mode == "raw_logprobs", self.key(batch.pos)
        if edited is logits if raw else not self.sampling_states.any_greedy(batch.idx_mapping_np):
            step = sampler.step(edited, **settings, **key, top_n=top_n, raw=raw)
            return step.tokens, step
        tokens = sampler.sample(edited, **settings, **key)
        if raw:
            return tokens, sampler.logprobs(logits, tokens, top_n=top_n)
        whole = _with_greedy_rows_whole(settings)
        return tokens, sampler.logprobs(edited, tokens, **whole, top_n=top_n)


def _with_greedy_rows_whole(settings: dict[str, Any]) -> dict[str, Any]:
    """vLLM scores a greedy row at temperature 1."""
    temperature = settings["temperature"]
    return settings | {"temperature": temperature.where(temperature != 0, 1)}


def _context(batch: Any) -> LogitsContext:
    return LogitsContext(
        expanded_idx_mapping=batch.expanded_idx_mapping,
        idx_mapping=batch.idx_mapping,
        idx_mapping_np=batch.idx_mapping_np,
        expanded_local_pos=batch.expanded_local_pos,
        input_ids=batch.input_ids[batch.logits_indices],
        pos=batch.positions[batch.logits_indices],
        seq_lens_upper_bound_np=batch.seq_lens_cpu_upper_bound.numpy(),
    )


def _logprobs(tokens: Tensor, scores: Any, count: int) -> LogprobsTensors:
    """vLLM's form has the drawn token first, and then the likeliest."""
    ids, logprobs = tokens[:, None], scores.logprob[:, None]
    if count:
        ids = torch.cat([ids, without_padding(scores.top_ids[:, :count])], -1)
        logprobs = torch.cat([logprobs, scores.top_logprobs[:, :count]], -1)
    return LogprobsTensors(ids, logprobs, scores.rank)

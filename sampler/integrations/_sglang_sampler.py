"""SGLang's `Sampler`, with our calls for its softmax, filters, draw, logprobs and masks."""

from typing import Any

import torch
from sglang.srt.layers import sampler as stock
from sglang.srt.layers.logits_processor import SamplingMaskOutput, SamplingMaskStatus
from torch import Tensor

import sampler

from ._generators import default_generator
from ._top_ids import without_padding


def filters(info: Any) -> dict[str, Any]:
    """A greedy request has `top_k` 1, so any mix of requests is one call."""
    return {"top_k": info.top_ks, "top_p": info.top_ps, "min_p": info.min_ps}


def key(info: Any, positions: Tensor) -> dict[str, Any]:
    if info.sampling_seeds is not None:
        return {"seed": info.sampling_seeds, "offset": positions, "invalid_token": 0}
    # SGLang seeds every rank alike, so they draw the same tokens with no exchange.
    return {"seed": default_generator(positions.device), "offset": 0, "invalid_token": 0}


class FusedSampler(stock.Sampler):  # type: ignore[misc]
    OVERRIDES = ("forward", "_sample_from_probs")

    def forward(
        self,
        logits_output: Any,
        sampling_info: Any,
        return_logprob: bool,
        top_logprobs_nums: list[int],
        token_ids_logprobs: list[list[int]],
        positions: Tensor,
        *,
        logprob_logits: Tensor | None = None,
    ) -> Any:
        info, wanted = sampling_info, (top_logprobs_nums, token_ids_logprobs)
        if self.rl_on_policy_target is not None or logprob_logits is not None:
            # These need SGLang's own probabilities, which then reach `_sample_from_probs`.
            return super().forward(
                logits_output,
                info,
                return_logprob,
                *wanted,
                positions,
                logprob_logits=logprob_logits,
            )
        logits = logits_output.next_token_logits
        info, edits = getattr(info, "deferred", (info, {}))  # see `_defer_grammars`

        # SGLang's logprobs come after the edits and the temperature, and before the filters.
        greedy = info.facts.all_greedy
        unscaled = greedy or stock.SGLANG_RETURN_ORIGINAL_LOGPROB
        scoring = edits | {"temperature": 1 if unscaled else info.temperatures}
        policy = edits | filters(info) | {"temperature": info.temperatures}
        draw = edits | {"temperature": 0, "seed": 0, "invalid_token": 0}
        if not greedy:
            draw = policy | key(info, positions)
        by_id = return_logprob and any(ids is not None for ids in token_ids_logprobs)
        top_n = max(top_logprobs_nums, default=0) if return_logprob and not by_id else None
        mask_rows = info.sampling_mask_batch_indices

        kept: Any = None
        scores: Any = None
        if mask_rows is not None and len(mask_rows) == len(logits):
            kept = sampler.step(logits, **draw, top_n=self.mask_width(info))
            tokens = kept.tokens
        elif top_n is not None and not (edits if unscaled else info.facts.truncates):
            scores = sampler.step(logits, **draw, top_n=top_n, raw=unscaled)
            tokens = scores.tokens
        else:
            tokens = sampler.sample(logits, **draw)

        if top_n is not None:
            scores = scores or sampler.logprobs(logits, tokens, **scoring, top_n=top_n)
            _write_logprobs(logits_output, scores, top_logprobs_nums)
        elif by_id:
            edited = sampler.mask_logits(logits, **edits) if edits else logits
            dense = sampler.log_softmax(edited, temperature=scoring["temperature"])
            result = self.output_logprob_processor.compute_logprobs(dense, *wanted, tokens)
            result.write_output_to(logits_output)
        self._sync_token_ids_across_tp(tokens, info)
        if mask_rows is not None:
            if kept is None:
                policy |= {name: by_row[mask_rows] for name, by_row in edits.items()}
                policy |= {"indices": mask_rows, "slots": mask_rows, "top_n": self.mask_width(info)}
                kept = sampler.logprobs(logits, tokens[mask_rows], **policy)
            logits_output.sampling_mask_output = self.masks(kept, info)
        return tokens

    def mask_width(self, info: Any) -> int:
        largest_k = max(info.sampling_mask_top_ks)
        return int(min(largest_k, self.sampling_mask_max_tokens, info.vocab_size))

    def masks(self, kept: Any, info: Any) -> Any:
        width = kept.top_ids.shape[-1]
        statuses = (kept.kept > width).int() * SamplingMaskStatus.OVERFLOW
        statuses.masked_fill_(~kept.logprob.isfinite(), SamplingMaskStatus.INVALID)
        for group in (self.tp_sync_group, self.cp_sync_group):  # all must abort the same requests
            if group is not None and group.size() > 1:
                torch.distributed.all_reduce(statuses, torch.distributed.ReduceOp.MAX, group)
        in_full = info.sampling_support_logprobs_capture_indices
        return SamplingMaskOutput(
            token_ids=kept.top_ids.int(),
            lengths=kept.kept.clamp(max=width).int(),
            selected_logprobs=kept.logprob,
            support_logprobs=None if in_full is None else kept.top_logprobs[in_full],
            statuses=statuses,
        )

    def _sample_from_probs(
        self, probs: Tensor, sampling_info: Any, positions: Tensor, simple_sampling_case: bool
    ) -> tuple[Tensor, Any]:
        draw = filters(sampling_info) | key(sampling_info, positions)
        draw["from_logits"] = False
        rows = sampling_info.sampling_mask_batch_indices
        if rows is None:
            return sampler.sample(probs, **draw), None
        tokens, dist = sampler.sample(probs, **draw, emit_dist=True)
        return tokens, stock._SamplingMaskCapture(
            weights=dist[rows], token_ids=None, selected_weight=None, batch_rows=rows
        )


def _write_logprobs(output: Any, scores: Any, counts: list[int]) -> None:
    lowest = torch.finfo(torch.float32).min  # JSON has no -inf
    output.next_token_logprobs = scores.logprob
    if any(counts):
        logprobs, ids = scores.top_logprobs.clamp(min=lowest), without_padding(scores.top_ids)
        output.next_token_top_logprobs_val = [x[:n] for x, n in zip(logprobs, counts, strict=True)]
        output.next_token_top_logprobs_idx = [x[:n] for x, n in zip(ids, counts, strict=True)]

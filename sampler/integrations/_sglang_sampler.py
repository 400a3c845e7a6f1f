"""SGLang's `Sampler`, with its softmax, filters and draw replaced by one call of ours."""

from typing import Any

from sglang.srt.layers import sampler as stock
from torch import Tensor

import sampler

from ._generators import default_generator


def _draw(rows: Tensor, info: Any, positions: Tensor, **options: Any) -> Any:
    """A greedy request has `top_k` 1, so any mix of requests is one call."""
    offset: Tensor | int
    if info.sampling_seed is not None:
        seed, offset = info.sampling_seed, positions
    else:
        # SGLang seeds every rank alike, so they draw the same tokens with no exchange.
        seed, offset = default_generator(rows.device), 0
    return sampler.sample(
        rows,
        top_k=info.top_ks,
        top_p=info.top_ps,
        min_p=info.min_ps,
        seed=seed,
        offset=offset,
        invalid_token=0,
        **options,
    )


class FusedSampler(stock.Sampler):  # type: ignore[misc]
    def forward(
        self,
        logits_output: Any,
        sampling_info: Any,
        return_logprob: bool,
        top_logprobs_nums: list[int],
        token_ids_logprobs: list[list[int]],
        positions: Tensor,
        **extras: Any,
    ) -> Any:
        wanted = (top_logprobs_nums, token_ids_logprobs)
        if (
            sampling_info.sampling_mask_batch_indices is not None
            or self.rl_on_policy_target is not None
            or any(extra is not None for extra in extras.values())
        ):
            # These need SGLang's own probabilities, which then reach `_sample_from_probs`.
            return super().forward(
                logits_output, sampling_info, return_logprob, *wanted, positions, **extras
            )
        logits = self._preprocess_logits(logits_output.next_token_logits, sampling_info)
        if sampling_info.is_all_greedy:
            tokens = sampler.sample(logits, temperature=0, seed=0, invalid_token=0)
        else:
            tokens = _draw(logits, sampling_info, positions, temperature=sampling_info.temperatures)
        if return_logprob:
            raw = sampling_info.is_all_greedy or stock.SGLANG_RETURN_ORIGINAL_LOGPROB
            scale = 1 if raw else sampling_info.temperatures
            logprobs = sampler.log_softmax(logits, temperature=scale)
            result = self.output_logprob_processor.compute_logprobs(logprobs, *wanted, tokens)
            result.write_output_to(logits_output)
        self._sync_token_ids_across_tp(tokens, sampling_info)
        return tokens

    def _sample_from_probs(
        self, probs: Tensor, sampling_info: Any, positions: Tensor, simple_sampling_case: bool
    ) -> tuple[Tensor, Any]:
        rows = sampling_info.sampling_mask_batch_indices
        if rows is None:
            return _draw(probs, sampling_info, positions, from_logits=False), None
        tokens, dist = _draw(probs, sampling_info, positions, from_logits=False, emit_dist=True)
        return tokens, stock._SamplingMaskCapture(
            weights=dist[rows], token_ids=None, selected_weight=None, batch_rows=rows
        )

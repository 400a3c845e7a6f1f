"""The logits processors that filter and draw inside transformers' own decode loops."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

import sampler

from ._transformers_seeds import Keys

# The stock filters that one call replaces, in the order that transformers applies them.
_FUSED = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


class FilterProcessor(transformers.LogitsProcessor):
    """Does the work of transformers' temperature and filter warpers in one pass.

    Takes the filters of `sampler.mask_logits`, with transformers' order and tie rule by default.
    transformers runs its own filters afterwards, so switch off its default one with `top_k=0`.
    """

    def __init__(self, temperature: Any = 1.0, **filters: Any) -> None:
        self.temperature = 1.0 if temperature is None else temperature
        like_stock = {"order": "transformers", "keep_ties": filters.get("top_k") is not None}
        self.filters: dict[str, Any] = like_stock | filters | {"temperature": temperature}

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        kept = sampler.mask_logits(scores, **self.filters)
        if isinstance(self.temperature, int | float):
            return kept if self.temperature in (0, 1) else kept.div_(self.temperature)
        by_row = torch.as_tensor(self.temperature, device=kept.device).float().reshape(-1, 1)
        return kept.div_(by_row.where(by_row != 0, 1))


def _take_filters(processors: list[Any]) -> dict[str, Any]:
    """Removes the stock filters from the end of `processors`, and returns their settings."""
    filters = {}
    for name, warper in reversed(_FUSED.items()):
        last = processors[-1] if processors else None
        if (
            type(last) is warper
            and getattr(last, "min_tokens_to_keep", 1) == 1
            and getattr(last, "filter_value", -math.inf) == -math.inf
        ):
            filters[name] = getattr(processors.pop(), name)
    return filters


class _DrawnScores(Tensor):
    """Scores from which transformers' loop picks the token that we drew.

    The loop has no hook for the draw itself. It hands what the last processor returns to `argmax`,
    or to `softmax` and then `multinomial`, so this answers those and leaves it everything else.
    """

    tokens: Tensor | None = None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and isinstance(args[0], cls) and (tokens := args[0].tokens) is not None:
            if func is torch.nn.functional.softmax:
                return args[0]
            if func is torch.argmax or func is torch.multinomial:
                args[0].tokens = None
                return tokens if func is torch.argmax else tokens[:, None]
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


class _Draw(transformers.LogitsProcessor):
    """The last processor: runs `processors`, whose closing filters it fuses with the draw.

    With no `keys` it is greedy. A token's offset counts from the first that it is asked for.
    """

    def __init__(self, processors: Sequence[Any], keys: Keys | None, keeps_scores: bool) -> None:
        rest = list(processors)
        self.filter = FilterProcessor(**_take_filters(rest) if keys else {"temperature": 0.0})
        self.stock = transformers.LogitsProcessorList(rest)
        self.keys = keys or (lambda count: (0, 0))
        self.keeps_scores = keeps_scores and keys is not None
        self.prompt_length: int | None = None

    def draw(self, input_ids: Any, scores: Any) -> tuple[Any, Any]:
        """The tokens, and the scores before the fused filters."""
        if self.prompt_length is None:
            self.prompt_length = input_ids.shape[-1]
            self.seed, self.first_offset = (
                key.to(scores.device) if isinstance(key, Tensor) else key
                for key in self.keys(len(scores))
            )
        scores = self.stock(input_ids, scores)
        offset = self.first_offset + (input_ids.shape[-1] - self.prompt_length)
        return sampler.sample(scores, seed=self.seed, offset=offset, **self.filter.filters), scores


class PlainDraw(_Draw):
    """For greedy search and sampling."""

    last: _DrawnScores | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        self.check_last_was_used()
        tokens, scores = self.draw(input_ids, scores)
        if self.keeps_scores:
            scores = self.filter(input_ids, scores)
        self.last = scores.as_subclass(_DrawnScores)
        self.last.tokens = tokens
        return self.last

    def check_last_was_used(self) -> None:
        if self.last is not None and self.last.tokens is not None:
            raise NotImplementedError(
                f"the decode loop of this model or of transformers {transformers.__version__} "
                "picks tokens in a way that sampler does not know; generate without sampler"
            )

    def finish(self, result: Any) -> Any:
        self.check_last_was_used()
        if steps := getattr(result, "scores", None):
            result["scores"] = tuple(step.as_subclass(Tensor) for step in steps)
        return result


class AssistedDraw(_Draw):
    """Makes the drawn token the argmax, for assisted generation run as a greedy search.

    That accepts a draft for as long as it equals the target's own draws, as `verify_draft` does.
    transformers gives the drafter this processor too, so it draws with the same random numbers.
    """

    def __init__(self, *draw: Any, target_width: int | None) -> None:
        super().__init__(*draw)
        self.target_width = target_width  # given where the drafter has another vocabulary
        self.scores_by_length: dict[int, Tensor] = {}

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if self.target_width not in (None, scores.shape[-1]):
            return scores
        tokens, scores = self.draw(input_ids, scores)
        # The rest stay, as the drafter stops early by their softmax.
        kept = self.filter(input_ids, scores)
        if self.keeps_scores:  # at each length the target is asked last
            self.scores_by_length[input_ids.shape[-1]] = kept
        largest = kept.amax(-1, keepdim=True)
        above_all = largest.nextafter(torch.full_like(largest, math.inf))
        return kept.scatter(-1, tokens[:, None], above_all)

    def finish(self, result: Any) -> Any:
        if steps := getattr(result, "scores", None):
            lengths = sorted(self.scores_by_length)[: len(steps)]
            result["scores"] = tuple(self.scores_by_length[length] for length in lengths)
        return result

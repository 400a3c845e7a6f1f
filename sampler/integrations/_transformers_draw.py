"""The logits processors that filter and draw inside transformers' own decode loops."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

import sampler

from ._transformers_seeds import Keys

# The stock processors that one call replaces, in the order that transformers applies them. Each
# has our name for its setting, and its own.
_FUSED = [
    (transformers.NoRepeatNGramLogitsProcessor, "no_repeat_ngram", "ngram_size"),
    (transformers.TemperatureLogitsWarper, "temperature", "temperature"),
    (transformers.TopKLogitsWarper, "top_k", "top_k"),
    (transformers.TopPLogitsWarper, "top_p", "top_p"),
    (transformers.MinPLogitsWarper, "min_p", "min_p"),
    (transformers.TypicalLogitsWarper, "typical_p", "mass"),
    (transformers.EpsilonLogitsWarper, "epsilon_cutoff", "epsilon"),
]
_READ_HISTORY = {
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "dry_multiplier",
    "no_repeat_ngram",
}


class FilterProcessor(transformers.LogitsProcessor):
    """Does the work of transformers' temperature and filter warpers in one pass.

    Takes the filters and edits of `sampler.mask_logits`, with transformers' order and tie rule by
    default, and the tokens so far as `history`. transformers runs its own filters afterwards, so
    switch off its default one with `top_k=0`.
    """

    def __init__(self, temperature: Any = 1.0, **filters: Any) -> None:
        self.temperature = 1.0 if temperature is None else temperature
        like_stock = {"order": "transformers", "keep_ties": filters.get("top_k") is not None}
        self.filters: dict[str, Any] = like_stock | filters | {"temperature": temperature}

    def arguments(self, input_ids: Tensor) -> dict[str, Any]:
        if _READ_HISTORY.isdisjoint(self.filters):  # a call with no edits is quicker on a GPU
            return self.filters
        return {"history": input_ids} | self.filters

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        kept = sampler.mask_logits(scores, **self.arguments(input_ids))
        if isinstance(self.temperature, int | float):
            return kept if self.temperature in (0, 1) else kept.div_(self.temperature)
        by_row = torch.as_tensor(self.temperature, device=kept.device).float().reshape(-1, 1)
        return kept.div_(by_row.where(by_row != 0, 1))


def _take_fused(processors: list[Any], greedy: bool) -> dict[str, Any]:
    """Removes those that we fuse from the end of `processors`, and returns their settings."""
    settings = {}
    for kind, name, attribute in reversed(_FUSED[:1] if greedy else _FUSED):
        last = processors[-1] if processors else None
        if (
            type(last) is kind
            and getattr(last, "min_tokens_to_keep", 1) == 1
            and getattr(last, "filter_value", -math.inf) == -math.inf
        ):
            settings[name] = getattr(processors.pop(), attribute)
    return settings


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
    """The last processor: runs `processors`, the last few of which it fuses with the draw.

    With no `keys` it is greedy. A token's offset counts from the first that it is asked for.
    """

    def __init__(self, processors: Sequence[Any], keys: Keys | None, keeps_scores: bool) -> None:
        rest = list(processors)
        settings = _take_fused(rest, greedy=keys is None)
        self.filter = FilterProcessor(**settings)
        self.stock = transformers.LogitsProcessorList(rest)
        self.keys = keys or (lambda count: (0, 0))
        self.if_greedy: dict[str, Any] = {} if keys else {"temperature": 0.0}
        self.keeps_scores = keeps_scores and bool(keys or settings)
        self.prompt_length: int | None = None

    def start(self, input_ids: Tensor, scores: Tensor) -> None:
        self.prompt_length = input_ids.shape[-1]
        self.seed, self.first_offset = (
            key.to(scores.device) if isinstance(key, Tensor) else key
            for key in self.keys(len(scores))
        )
        # A prompt may hold placeholders that the model cannot write, and `history` refuses those.
        if "no_repeat_ngram" in self.filter.filters and (input_ids >= scores.shape[-1]).any():
            size = self.filter.filters.pop("no_repeat_ngram")
            self.stock.append(transformers.NoRepeatNGramLogitsProcessor(size))

    def draw(self, input_ids: Any, scores: Any) -> tuple[Any, Any]:
        """The tokens, and the scores before the fused processors."""
        if self.prompt_length is None:
            self.start(input_ids, scores)
        scores = self.stock(input_ids, scores)
        offset = self.first_offset + (input_ids.shape[-1] - self.prompt_length)
        settings = self.filter.arguments(input_ids) | self.if_greedy
        return sampler.sample(scores, seed=self.seed, offset=offset, **settings), scores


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

"""Sampling for Hugging Face transformers: `model.generate(..., custom_generate=generate)`."""

import copy
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.generation.configuration_utils import GenerationMode

import sampler

__all__ = ["FilterProcessor", "generate"]

# The stock filters that one call replaces, in the order that transformers applies them.
_WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}
_OTHER_SEARCHES = {
    GenerationMode.ASSISTED_GENERATION: "assistant_model, prompt_lookup_num_tokens and the like",
    GenerationMode.CONTRASTIVE_SEARCH: "penalty_alpha",
    GenerationMode.DOLA_GENERATION: "dola_layers",
    GenerationMode.CONSTRAINED_BEAM_SEARCH: "constraints and force_words_ids",
}


class FilterProcessor(transformers.LogitsProcessor):
    """Does the work of the temperature, top-k, top-p and min-p warpers in one pass.

    Takes the filters of `sampler.mask_logits`, with transformers' order and tie rule by default.
    transformers runs its own filters afterwards, so switch off its default one with `top_k=0`.
    """

    def __init__(self, temperature: float = 1.0, **filters: Any) -> None:
        self.temperature = temperature
        like_stock = {"order": "transformers", "keep_ties": filters.get("top_k") is not None}
        self.filters: dict[str, Any] = like_stock | filters | {"temperature": temperature}

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        kept = sampler.mask_logits(scores, **self.filters)
        return kept if self.temperature in (0, 1) else kept.div_(self.temperature)


class _DrawnScores(Tensor):
    """Scores whose `torch.argmax` is the token that we drew from them.

    transformers has no hook for the draw itself. Its greedy loop takes the argmax of whatever the
    last processor returns, so this lets that loop do everything else just as it always does.
    """

    tokens: Tensor | None = None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.argmax and (tokens := args[0].tokens) is not None:
            args[0].tokens = None
            return tokens
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


class _Draw:
    """The last processor: filters each row and draws its token."""

    def __init__(self, filters: dict[str, Any], seed: Any, keeps_scores: bool) -> None:
        self.filter = FilterProcessor(**filters)
        self.seed = seed
        self.keeps_scores = keeps_scores
        self.step = 0
        self.last: _DrawnScores | None = None

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        self.check_last_was_used()
        tokens = sampler.sample(scores, seed=self.seed, offset=self.step, **self.filter.filters)
        if self.keeps_scores:
            scores = self.filter(input_ids, scores)
        self.step += 1
        self.last = scores.as_subclass(_DrawnScores)
        self.last.tokens = tokens
        return self.last

    def check_last_was_used(self) -> None:
        if self.last is not None and self.last.tokens is not None:
            raise NotImplementedError(
                f"the decode loop of this model or of transformers {transformers.__version__} "
                "picks tokens in a way that sampler does not know; leave out custom_generate"
            )


def _take_filters(processors: list[Any]) -> dict[str, Any]:
    """Removes the stock filters from the end of `processors`, and returns their settings."""
    filters = {}
    for name, warper in reversed(_WARPERS.items()):
        last = processors[-1] if processors else None
        if (
            type(last) is warper
            and getattr(last, "min_tokens_to_keep", 1) == 1
            and getattr(last, "filter_value", -math.inf) == -math.inf
        ):
            filters[name] = getattr(processors.pop(), name)
    return filters


def _choose_seed(seeds: Sequence[int] | Tensor | None, input_ids: Tensor) -> Any:
    if seeds is None:
        return int(torch.randint(2**63 - 1, ()))
    if len(seeds) != len(input_ids):
        raise ValueError(
            f"seeds must have one seed for each of the {len(input_ids)} sequences to generate "
            f"(prompts x num_return_sequences), but has {len(seeds)}"
        )
    return seeds


def generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: Sequence[Any],
    stopping_criteria: Any,
    generation_config: Any,
    seeds: Sequence[int] | Tensor | None = None,
    **model_kwargs: Any,
) -> Any:
    """The decode loop to pass as `model.generate(..., custom_generate=generate)`.

    `seeds`, given to `model.generate`, has one integer for each sequence, whose draws then do not
    depend on the rest of the batch. Without it `torch.manual_seed` governs them.
    """
    # `model.generate` keeps these three from a custom loop, and a streamer would wait for ever.
    caller = sys._getframe(1).f_locals
    if "streamer" not in caller:
        raise TypeError("pass this function itself, unwrapped, as model.generate's custom_generate")
    mode = generation_config.get_generation_mode(caller["assistant_model"])
    if mode not in (GenerationMode.SAMPLE, GenerationMode.GREEDY_SEARCH):
        options = _OTHER_SEARCHES.get(mode, "num_beams")
        raise ValueError(f"sampler does greedy search and sampling, not {mode.value} ({options})")
    loop_options = model._extract_generation_mode_kwargs(
        None, {}, caller["synced_gpus"], None, caller["streamer"]
    )

    processors = list(logits_processor)
    config = copy.copy(generation_config)
    if config.do_sample:
        keeps_scores = config.return_dict_in_generate and config.output_scores
        draw = _Draw(_take_filters(processors), _choose_seed(seeds, input_ids), keeps_scores)
    else:
        draw = _Draw({"temperature": 0.0}, seed=0, keeps_scores=False)
    config.do_sample = False

    stock = transformers.LogitsProcessorList(processors)

    def process(input_ids: Any, scores: Any) -> Tensor:
        return draw(input_ids, stock(input_ids, scores))

    result = model._sample(
        input_ids, process, stopping_criteria, config, **loop_options, **model_kwargs
    )
    draw.check_last_was_used()
    if steps := getattr(result, "scores", None):
        result["scores"] = tuple(step.as_subclass(Tensor) for step in steps)
    return result

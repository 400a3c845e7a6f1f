"""Sampling for Hugging Face transformers: after `enable(model)`, `model.generate` draws with us.

Importing this module wraps a few public methods of transformers' classes, because Whisper reaches
`generate` through `super()` and a pipeline through its own batches. They do nothing new for a call
that does not ask for us.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.generation.configuration_utils import GenerationMode
from transformers.generation.utils import GenerationMixin
from transformers.models.whisper.generation_whisper import WhisperGenerationMixin
from transformers.pipelines.base import ChunkPipeline, Pipeline

from ._transformers_draw import AssistedDraw, FilterProcessor, PlainDraw
from ._transformers_options import Options
from ._transformers_seeds import dealt_out, follow_whisper, keys

__all__ = ["FilterProcessor", "disable", "enable", "generate"]

_ENABLED = "_draws_with_sampler"
_PLAIN = (GenerationMode.SAMPLE, GenerationMode.GREEDY_SEARCH)
_ASKED_FOR_BY = {
    GenerationMode.ASSISTED_GENERATION: "assistant_model, prompt_lookup_num_tokens and the like",
    GenerationMode.CONTRASTIVE_SEARCH: "penalty_alpha",
    GenerationMode.DOLA_GENERATION: "dola_layers",
    GenerationMode.CONSTRAINED_BEAM_SEARCH: "constraints and force_words_ids",
}
# The arguments of the running `model.generate`, some of which it keeps from a custom loop.
_arguments: ContextVar[dict[str, Any]] = ContextVar("arguments")


def _generating_parts(model: Any) -> list[Any]:
    """The model itself, or what a pipeline or a wrapper such as PEFT's holds."""
    model = model.model if isinstance(model, Pipeline) else model
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    parts = [module for module in modules if isinstance(module, GenerationMixin)]
    if not parts:
        raise TypeError(
            "expected a transformers model that can generate, or a pipeline, "
            f"not {type(model).__name__}"
        )
    return parts


def enable(model: Any) -> None:
    """Makes `model.generate`, and pipelines over the model, filter and draw with `sampler`.

    They then take `seeds`: one integer, or one for each prompt or sequence. A sequence's draws
    then do not depend on the rest of the batch. Without it `torch.manual_seed` governs them.
    """
    for part in _generating_parts(model):
        setattr(part, _ENABLED, True)
        known = (GenerationMixin.generate, WhisperGenerationMixin.generate)
        if getattr(part.generate, "__func__", None) not in known:
            warnings.warn(
                f"{type(part).__name__} has a generate of its own, so sampler draws only where "
                "that calls GenerationMixin.generate",
                stacklevel=2,
            )


def disable(model: Any) -> None:
    """Undoes `enable`."""
    for part in _generating_parts(model):
        setattr(part, _ENABLED, False)


def _keeps_scores(config: Any) -> bool:
    return bool(config.return_dict_in_generate and config.output_scores)


def _left_to_stock(config: Any, mode: GenerationMode) -> str | None:
    """The name of a search that is not ours to run, with the options that ask for it."""
    if mode in _PLAIN:
        return None
    if mode != GenerationMode.ASSISTED_GENERATION:
        return f"{mode.value} ({_ASKED_FOR_BY.get(mode, 'num_beams')})"
    if getattr(config, "assistant_ensemble_weight", None) is not None:
        return "a mixture of two models (assistant_ensemble_weight)"
    return None


def _generate(stock: Any, model: Any, /, **given: Any) -> Any:
    """Wraps `GenerationMixin.generate`, and hands it our draw as the last logits processor."""
    custom = given.get("custom_generate")
    if custom is generate:
        del given["custom_generate"]
    elif custom is not None:
        outer = _arguments.set(given)
        try:
            return stock(model, **given)
        finally:
            _arguments.reset(outer)
    elif not getattr(model, _ENABLED, False) or given.get("cache_implementation") == "paged":
        return stock(model, **given)

    seeds = given.pop("seeds", None)
    options = Options(model, given)
    config = options.config
    mode = config.get_generation_mode(given.get("assistant_model"))
    other = _left_to_stock(config, mode)
    if other and (custom or (config.do_sample and seeds is not None)):
        raise ValueError(
            f"sampler does greedy search, sampling and assisted generation, not {other}; "
            f"leave out {'custom_generate' if custom else 'seeds'}"
        )
    sequences = keys(seeds, config.num_return_sequences, given.get("inputs"))
    # A drafter already has its target's processors, and greedy verification draws nothing.
    if other or config.is_assistant or not (mode in _PLAIN or config.do_sample):
        return stock(model, **given)

    parts = (options.take_last_processors(), sequences if config.do_sample else None)
    draw: PlainDraw | AssistedDraw
    if mode in _PLAIN:
        draw = PlainDraw(*parts, _keeps_scores(config))
    else:
        translated = given.get("assistant_tokenizer") is not None
        width = model.config.get_text_config().vocab_size if translated else None
        draw = AssistedDraw(*parts, _keeps_scores(config), target_width=width)
        options.search_greedily()
    own = given.get("logits_processor") or ()
    given["logits_processor"] = transformers.LogitsProcessorList([*own, draw])
    return draw.finish(stock(model, **given))


def _generate_batch(stock: Any, model: Any, /, **given: Any) -> Any:
    if getattr(model, _ENABLED, False) or given.get("custom_generate") is generate:
        news = "generate_batch has a loop of its own, which does not use sampler"
        if given.get("seeds") is not None:
            raise ValueError(f"{news}; leave out seeds, or call generate")
        warnings.warn(news, stacklevel=3)
    return stock(model, **given)


def _get_iterator(stock: Any, pipeline: Any, /, **given: Any) -> Any:
    options = given["forward_params"]
    ours = getattr(pipeline.model, _ENABLED, False) or options.get("custom_generate") is generate
    if ours and "seeds" in options:
        given["forward_params"] = options | {"seeds": dealt_out(options["seeds"], given["inputs"])}
    return stock(pipeline, **given)


def generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: Sequence[Any],
    stopping_criteria: Any,
    generation_config: Any,
    seeds: Any = None,
    **model_kwargs: Any,
) -> Any:
    """`model.generate(..., custom_generate=generate)` is `enable` for that one call.

    This body runs only inside a caller's own wrapper, as the decode loop. It then samples or
    searches greedily, and transformers refuses `stop_strings`.
    """
    config, given = generation_config, _arguments.get({})
    mode = config.get_generation_mode(given.get("assistant_model"))
    if mode not in _PLAIN:
        raise ValueError(
            f"a wrapper of sampler's generate does not do {mode.value} "
            f"({_ASKED_FOR_BY.get(mode, 'num_beams')}); call enable(model) instead"
        )
    loop_options = model._extract_generation_mode_kwargs(
        None, {}, given.get("synced_gpus"), None, given.get("streamer")
    )
    sequences = keys(seeds, config.num_return_sequences, given.get("inputs"))
    draw = PlainDraw(
        logits_processor, sequences if config.do_sample else None, _keeps_scores(config)
    )
    return draw.finish(
        model._sample(input_ids, draw, stopping_criteria, config, **loop_options, **model_kwargs)
    )


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Routes a method through `wrapper`, which gets it, `self`, and every argument by name."""
    stock = getattr(owner, name)
    signature = inspect.signature(stock)

    @wraps(stock)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        _, *positional = signature.bind_partial(self, *args).arguments.items()
        return wrapper(stock, self, **dict(positional), **kwargs)

    setattr(owner, name, method)


_wrap(GenerationMixin, "generate", _generate)
_wrap(GenerationMixin, "generate_batch", _generate_batch)
_wrap(WhisperGenerationMixin, "generate_with_fallback", follow_whisper)
_wrap(Pipeline, "get_iterator", _get_iterator)
_wrap(ChunkPipeline, "get_iterator", _get_iterator)

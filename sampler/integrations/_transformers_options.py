"""Reads the sampling options of a call to `generate`, and takes them away from transformers."""

import copy
from typing import Any

import transformers

_DEFAULT_TOP_K = 50

# The options that transformers applies after a caller's processors, in its order, each with its
# warper and the value that switches it off.
_WARPERS: dict[str, tuple[Any, Any]] = {
    "temperature": (transformers.TemperatureLogitsWarper, 1.0),
    "top_h": (transformers.TopHLogitsWarper, None),
    "top_k": (transformers.TopKLogitsWarper, 0),
    "top_p": (transformers.TopPLogitsWarper, 1.0),
    "min_p": (transformers.MinPLogitsWarper, None),
    "typical_p": (transformers.TypicalLogitsWarper, 1.0),
    "epsilon_cutoff": (transformers.EpsilonLogitsWarper, 0.0),
    "eta_cutoff": (transformers.EtaLogitsWarper, 0.0),
}

_SEE_BANS = (
    "forced_bos_token_id",
    "forced_eos_token_id",
    "remove_invalid_values",
    "exponential_decay_length_penalty",
)


def _is_on(name: str, value: Any) -> bool:
    if value is None or value == _WARPERS[name][1]:
        return False
    if name.endswith("_cutoff"):
        return bool(0 < value < 1)
    return name not in ("top_p", "typical_p") or value < 1


class Options:
    """`config` is what transformers would resolve from `given`, the arguments by name."""

    def __init__(self, model: Any, given: dict[str, Any]) -> None:
        self.model, self.given = model, given
        self.config = copy.copy(model.generation_config)
        if self.config.top_k is None:
            self.config.top_k = _DEFAULT_TOP_K
        if given.get("generation_config") is not None:
            given["generation_config"] = copy.copy(given["generation_config"])
            passed = vars(given["generation_config"]).items()
            vars(self.config).update({name: value for name, value in passed if value is not None})
        vars(self.config).update({name: given[name] for name in vars(self.config).keys() & given})

    def override(self, name: str, value: Any) -> None:
        passed = self.given.get("generation_config")
        if passed is not None:
            setattr(passed, name, value)
        # A keyword beside a config is deprecated, but a config's None gives way to the model's own.
        refilled = value is None and getattr(self.model.generation_config, name) is not None
        if passed is None or refilled or name in self.given:
            self.given[name] = value

    def take_ngram_ban(self) -> list[Any]:
        """The ban comes early, but may come last where nothing after it sees or lifts a ban."""
        size = self.config.no_repeat_ngram_size
        later = [getattr(self.config, name) for name in _SEE_BANS]
        later += [self.given.get("logits_processor") or None]
        later += [self.given.get("prefix_allowed_tokens_fn")]
        if not size or size < 0 or any(each is not None and each is not False for each in later):
            return []
        self.override("no_repeat_ngram_size", 0)
        return [transformers.NoRepeatNGramLogitsProcessor(size)]

    def take_last_processors(self) -> list[Any]:
        """Those that would follow the caller's own, and so would follow our draw."""
        config, device, processors = self.config, self.model.device, self.take_ngram_ban()
        for name, (warper, off) in _WARPERS.items():
            if config.do_sample and _is_on(name, value := getattr(config, name)):
                processors.append(
                    warper(value, **{"device": device} if name == "eta_cutoff" else {})
                )
                self.override(name, off)
        if (watermark := config.watermarking_config) is not None:
            if isinstance(watermark, dict):  # a config knows which kind of watermark it describes
                parse: Any = transformers.GenerationConfig
                watermark = parse(watermarking_config=watermark).watermarking_config
            vocabulary = self.model.config.get_text_config().vocab_size
            processors.append(watermark.construct_processor(vocabulary, device))
            self.override("watermarking_config", None)
        if config.renormalize_logits:
            processors.append(transformers.LogitNormalization())
            self.override("renormalize_logits", False)
        return processors

    def search_greedily(self) -> None:
        self.override("do_sample", False)
        self.override("top_k", _DEFAULT_TOP_K)  # any other draws a warning
        self.override("penalty_alpha", None)  # which would now ask for contrastive search

"""Makes a model of llama-cpp-python sample with `sampler`. See docs/llama_cpp.md."""

import ctypes
import weakref
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _request
from .._breakers import breaker_ids
from .._requests import Requests

__all__ = ["disable", "enable"]

_llama: Any = import_module("llama_cpp")

_RECORD = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
_FILTERS = ("top_k", "top_p", "min_p", "typical_p")
#: A completion has its own values of these, with defaults that would hide any given to `enable`.
_OF_A_COMPLETION = {name: name for name in _FILTERS} | {
    **{name: name for name in ("temperature", "seed", "mirostat_tau", "mirostat_eta")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    "repetition_penalty": "repeat_penalty",
}


def enable(llm: Any, **settings: Any) -> None:
    """Sample every later completion of a `llama_cpp.Llama` with `sampler`.

    `settings` are those of `Requests.add` that a completion has no argument for, such as
    `dry_multiplier`, `xtc_probability`, `top_n_sigma` or `dynatemp_range`. `dry_breakers` may be
    strings, and are llama.cpp's by default.
    """
    if not hasattr(llm, "_init_sampler"):
        raise TypeError(f"llm must be a Llama of llama-cpp-python 0.3, got {type(llm).__name__}")
    for name in settings:
        if name in _OF_A_COMPLETION:
            raise TypeError(f"pass {name} to each completion, as {_OF_A_COMPLETION[name]}")
        if name in ("n", "prompt_length", "penalty_window"):
            raise TypeError(f"enable takes no {name}; the penalties' window is last_n_tokens_size")
    breakers = settings.get("dry_breakers")
    if breakers is None and settings.get("dry_multiplier"):
        settings["dry_breakers"] = breaker_ids(_pieces(llm))
    elif breakers is not None and any(isinstance(each, str) for each in breakers):
        settings["dry_breakers"] = breaker_ids(_pieces(llm), breakers)
    _requests_for(llm).add([], **settings)
    # A cycle would keep a model's gigabytes until the next collection.
    llm._init_sampler = partial(_Sampler, weakref.proxy(llm), settings)
    llm._sampler = None


def disable(llm: Any) -> None:
    """Go back to llama.cpp's own chain."""
    vars(llm).pop("_init_sampler", None)
    llm._sampler = None


def _pieces(llm: Any) -> list[bytes]:
    return [llm.detokenize([token], special=True) for token in range(llm.n_vocab())]


def _requests_for(llm: Any) -> Requests:
    return Requests(llm.n_vocab(), 1, order="llama.cpp", max_length=llm.n_ctx() + 1)


class _Sampler:
    """Stands in for the chain that `Llama._init_sampler` makes for one completion."""

    def __init__(self, llm: Any, extra: dict[str, Any], /, **stock: Any) -> None:
        self._llm, self._requests = llm, _requests_for(llm)
        self._settings = _settings(llm, extra, stock)
        self._processors = stock["logits_processor"] or ()
        self._grammar = None
        if stock["grammar"] is not None:
            self._grammar = _llama._internals.LlamaSampler()
            self._grammar.add_grammar(llm._model, stock["grammar"])
        self._requests.add([], **self._settings)  # refuses a bad setting before the model runs
        self._prompt_length = 0
        self._expected: tuple[int, int] | None = None  # the text's length and last token

    def sample(self, context: Any, index: int = -1) -> int:
        llm = self._llm
        pointer = _llama.llama_get_logits_ith(context.ctx, index)
        logits = np.ctypeslib.as_array(pointer, (self._requests.vocab_size,))
        for processor in self._processors:
            logits = processor(llm._input_ids, np.array(logits))
        if self._grammar:
            logits = _masked(self._grammar, logits)

        text = llm.input_ids[: llm.n_tokens + index + 1]
        self._follow(text)
        token = int(self._requests.step(logits[None], [0]).tokens[0])
        if token < 0:
            raise ValueError("no token can be drawn: the logits hold NaN, or every one is banned")
        self._expected = len(text) + 1, token
        if self._grammar:
            _llama.llama_sampler_accept(self._grammar.sampler, token)
        return token

    def _follow(self, text: NDArray[np.intc]) -> None:
        """Starts the request, and again where the caller has evaluated tokens of its own."""
        if self._expected is None:
            self._prompt_length = len(text)
        if self._expected != (len(text), text[-1]):
            self._requests.remove(0)
            self._prompt_length = min(self._prompt_length, len(text))
            self._requests.add(text, prompt_length=self._prompt_length, **self._settings)
        # DRY sees the prompt, as in llama-server. Stock's penalties never do.
        window = min(self._settings["penalty_window"], len(text) - self._prompt_length)
        self._requests._tables["penalty_window"][0] = window


def _settings(llm: Any, extra: dict[str, Any], stock: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Requests.add` that do what stock's chain would."""
    settings = extra | {
        "seed": None if llm._seed % 2**32 == _llama.LLAMA_DEFAULT_SEED else llm._seed,
        "penalty_window": max(llm.last_n_tokens_size, 0),
        "repetition_penalty": stock["repeat_penalty"],
        "frequency_penalty": stock["frequency_penalty"],
        "presence_penalty": stock["presence_penalty"],
    }
    temperature, mode = stock["temp"], stock["mirostat_mode"]
    if temperature > 0 and mode == 1:
        raise ValueError("sampler has no Mirostat 1; pass mirostat_mode=2, or call disable(llm)")
    if temperature > 0 and mode != 2:
        shares = {name: min(max(stock[name], 0), 1) for name in _FILTERS[1:]}
        return settings | shares | {"temperature": temperature, "top_k": stock["top_k"]}
    # Stock's other three chains have no filter.
    dropped = {*_request.FILTERS, "dynatemp_range"}
    settings = {name: value for name, value in settings.items() if name not in dropped}
    if temperature > 0:
        return settings | {name: stock[name] for name in ("mirostat_tau", "mirostat_eta")}
    return settings | {"temperature": 0 if temperature == 0 else 1}


def _masked(grammar: Any, logits: NDArray[np.float32]) -> NDArray[np.float32]:
    records = np.zeros(len(logits), _RECORD)
    records["id"], records["logit"] = np.arange(len(logits)), logits
    data = records.ctypes.data_as(_llama.llama_token_data_p)
    candidates = _llama.llama_token_data_array(data, len(records), -1, False)
    _llama.llama_sampler_apply(grammar.sampler, ctypes.byref(candidates))
    return records["logit"]

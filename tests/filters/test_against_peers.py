"""The rarer filters and edits on GPT-2's logits, against llama.cpp's samplers and transformers'."""

import ctypes
import os
from ctypes import c_float, c_int32, c_size_t, c_void_p
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from backends import assert_same_bits

import sampler
from benchmarks.inputs import TEXT, model_rows

pytestmark = pytest.mark.slow

PREFIX = os.environ.get("LLAMA_CPP_PREFIX")
needs_llama_cpp = pytest.mark.skipif(not PREFIX, reason="LLAMA_CPP_PREFIX names no llama.cpp")

# The one way to give it breakers as ids: llama_sampler_init_dry_testing, in C++.
INIT_DRY = "_Z30llama_sampler_init_dry_testingiffiiRKSt6vectorIS_IiSaIiEESaIS1_EE"
CANDIDATE = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])


@cache
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")


def looping_text(rng):
    """Real text that falls back into its own phrases."""
    ids = tokenizer().encode(TEXT.replace(". ", ".\n"))[:60]
    starts = rng.integers(40, size=12)
    return np.concatenate([ids, *(ids[at : at + rng.integers(3, 20)] for at in starts)])


def call(name, *arguments):
    function = getattr(ctypes.CDLL(f"{PREFIX}/lib/libllama.so"), name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def as_vectors(array):
    """A std::vector, which is three pointers, for each row."""
    starts = array.ctypes.data + np.arange(len(array)) * array.strides[0]
    ends = starts + array[0].nbytes
    return np.stack([starts, ends, ends], axis=1)


def llama_cpp_samplers(given):
    """Those that the settings switch on, in the order of its default chain."""
    real = {name: c_float(value) for name, value in given.items() if np.isscalar(value)}
    min_keep = c_size_t(given.get("min_keep", 0))
    if "penalty_window" in given:
        penalties = (real[f"{name}_penalty"] for name in ("repetition", "frequency", "presence"))
        yield call("llama_sampler_init_penalties", given["penalty_window"], *penalties)
    if "dry_multiplier" in given:
        breakers = np.array(given["dry_breakers"], np.int32)[:, None].copy()
        inner = as_vectors(breakers)
        outer = as_vectors(inner.reshape(1, -1))
        lengths = given["dry_allowed_length"], given["dry_window"]
        yield call(INIT_DRY, 4096, real["dry_multiplier"], real["dry_base"], *lengths, outer.ctypes)
    if "top_n_sigma" in given:
        yield call("llama_sampler_init_top_n_sigma", real["top_n_sigma"])
    if "top_k" in given:
        yield call("llama_sampler_init_top_k", given["top_k"])
    for name, theirs in [("typical_p", "typical"), ("top_p", "top_p"), ("min_p", "min_p")]:
        if name in given:
            yield call(f"llama_sampler_init_{theirs}", real[name], min_keep)
    if "xtc_threshold" in given:
        yield call("llama_sampler_init_xtc", c_float(1), real["xtc_threshold"], min_keep, 0)
    if given.get("temperature") == 0:
        yield call("llama_sampler_init_temp", real["temperature"])


def masked_by_llama_cpp(logits, given):
    candidates = np.zeros(logits.size, CANDIDATE)
    candidates["id"], candidates["logit"] = np.arange(logits.size), logits
    array = np.array([candidates.ctypes.data, logits.size, -1, 0])  # data, size, selected, sorted
    for each in llama_cpp_samplers(given):
        for token in given.get("history", []):
            call("llama_sampler_accept", each, c_int32(token))
        call("llama_sampler_apply", each, array.ctypes)
        call("llama_sampler_free", each)
    kept = candidates[(array[0] - candidates.ctypes.data) // CANDIDATE.itemsize :][: array[1]]
    masked = np.full_like(logits, -np.inf)
    masked[kept["id"]] = kept["logit"]
    return masked


def assert_same_kept(ours, theirs, spare=0):
    """Peers break ties in any order, so values are compared. `spare` is the share of tokens that
    the rounding of a peer's sums may move across a cut."""
    ours, theirs = (np.sort(each[each > -np.inf]) for each in (ours, theirs))
    if spare:
        assert np.setxor1d(ours, theirs).size <= spare * theirs.size
    else:
        assert_same_bits(ours, theirs)


def some_rows(backend, rng):
    return backend.thin(model_rows("gpt2")[:16], rng, emulated=1)


@needs_llama_cpp
@pytest.mark.parametrize(
    ("settings", "spare"),
    [
        # It adds a whole row up in float32.
        ({"top_n_sigma": 1.5}, 0.01),
        ({"typical_p": 0.3}, 0.01),
        ({"typical_p": 0.9}, 0.01),
        ({"typical_p": 0.1, "top_k": 200, "min_keep": 30}, 0),
        ({"xtc_threshold": 0.05}, 0),
        ({"xtc_threshold": 0.02, "top_k": 9, "min_keep": 4}, 0),
        ({"xtc_threshold": 0.05, "temperature": 0}, 0),
        ({"top_p": 0.2, "min_keep": 7}, 0),
        ({"min_p": 0.3, "min_keep": 7}, 0),
    ],
    ids=str,
)
def test_llama_cpp_s_filters(backend, rng, settings, spare):
    for logits in some_rows(backend, rng):
        fires = float("xtc_threshold" in settings)
        ours = backend.mask_logits(logits, order="llama.cpp", xtc_probability=fires, **settings)
        assert_same_kept(ours, masked_by_llama_cpp(logits, settings), spare)


def random_repeats(rng):
    return {
        "history": looping_text(rng),
        "dry_multiplier": 0.8,
        "dry_base": float(rng.choice([1, 1.1, 1.75])),
        "dry_allowed_length": int(rng.integers(4)),
        "dry_window": int(rng.choice([-1, 64, 150])),
        "dry_breakers": breakers(),
    }


@cache
def breakers():
    return sampler.breaker_ids(tokenizer())


def test_breaker_ids_of_a_real_tokenizer():
    assert {*tokenizer().encode('\n a: "b" **'), tokenizer().encode("\n\n")[0]} - {*breakers()} == {
        *tokenizer().encode(" a"),
        *tokenizer().encode("b"),
    }


@needs_llama_cpp
def test_llama_cpp_s_dry(backend, rng):
    changed = 0
    for logits in some_rows(backend, rng) * backend.size(4, 3):
        settings = random_repeats(rng)
        ours = backend.mask_logits(logits, **settings)
        assert_same_bits(ours, masked_by_llama_cpp(logits, settings))
        changed += np.any(ours != logits)
    assert changed


@needs_llama_cpp
def test_llama_cpp_s_whole_chain(backend, rng):
    for logits in some_rows(backend, rng) * backend.size(3, 2):
        settings = random_repeats(rng) | {
            "penalty_window": 64,
            "repetition_penalty": 1.02,
            "frequency_penalty": 0.25,
            "presence_penalty": 0.5,
            "top_n_sigma": 3,
            "top_k": 40,
            "typical_p": rng.uniform(0.3, 1),
            "top_p": 0.95,
            "min_p": 0.05,
            "xtc_threshold": 0.1,
            "min_keep": int(rng.integers(4)),
        }
        ours = backend.mask_logits(logits, order="llama.cpp", xtc_probability=1, **settings)
        # It subtracts the sum of two penalties, which may round differently.
        np.testing.assert_allclose(ours, masked_by_llama_cpp(logits, settings), rtol=3e-7)


@pytest.mark.parametrize("temperature", [0.7, 1.5])
@pytest.mark.parametrize(
    "settings",
    [
        {"typical_p": 0.2},
        {"typical_p": 0.95},
        {"epsilon_cutoff": 3e-4},
        {"epsilon_cutoff": 0.9},
        {"top_p": 0.9, "min_p": 0.01, "typical_p": 0.5, "epsilon_cutoff": 0.01},
        {"top_p": 0.3, "min_p": 0.5, "typical_p": 0.3, "min_keep": 5},
    ],
    ids=str,
)
def test_transformers_warpers(backend, rng, temperature, settings):
    warpers = [transformers.TemperatureLogitsWarper(temperature)]
    names = {"top_p": "TopP", "min_p": "MinP", "typical_p": "Typical", "epsilon_cutoff": "Epsilon"}
    for name in filter(settings.get, names):
        warper = getattr(transformers, f"{names[name]}LogitsWarper")
        warpers.append(warper(settings[name], min_tokens_to_keep=settings.get("min_keep", 1)))
    for logits in some_rows(backend, rng)[:6]:
        warped = transformers.LogitsProcessorList(warpers)(
            None, torch.tensor(logits[None]).double()
        )
        ours = backend.mask_logits(
            logits, temperature=temperature, order="transformers", **settings
        )
        # It has no slack, which in a long tail is worth a few tokens.
        assert_same_kept(ours, np.where(warped[0].isinf(), -np.inf, logits), spare=1e-3)


@pytest.mark.parametrize("n", [1, 2, 3, 8])
def test_transformers_ngram_ban(backend, rng, n):
    logits = model_rows("gpt2")[: backend.size(8, 1)]
    history = np.array([looping_text(rng)[-90:] for _ in logits])
    processor = transformers.NoRepeatNGramLogitsProcessor(n)
    for window in (90, 40):
        theirs = processor(torch.tensor(history[:, -window:]), torch.tensor(logits)).numpy()
        ours = backend.mask_logits(logits, history=history, no_repeat_ngram=n, ngram_window=window)
        assert_same_bits(ours, theirs)

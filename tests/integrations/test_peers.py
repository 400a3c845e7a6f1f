"""The same results as code that others wrote: transformers, llama.cpp, xgrammar and llguidance."""

import json
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from backends import assert_same_bits
from inputs import rows

import sampler
from benchmarks.cells import Filters
from benchmarks.inputs import model_rows
from benchmarks.peers import llama_cpp

SETTINGS = list(product([0.6, 1, 1.7], [0, 5, 40, 300], [0.5, 0.9, 1], [0, 0.05]))


def peer_rows(rng):
    """Each with its own length. GPT-2's logits lie near -100, and some of them are equal."""
    return [
        rows("wide", rng, 1, 1000),
        rows("stand-in", rng, 1, 9000),
        model_rows("gpt2")[[rng.integers(16)]],
    ]


def assert_peer_s_dist(backend, logits, theirs, rounding, **settings):
    """A peer's sums have the relative error `rounding`, and it has no slack in top_p or min_p."""

    def ours(move):
        top_p, min_p = settings["top_p"], settings["min_p"]
        moved = {"top_p": 1 if top_p == 1 else top_p * (1 + move), "min_p": min_p * (1 - move)}
        return sampler.logprobs(logits, 0, **settings | moved).kept.item()

    count = np.count_nonzero(theirs)
    assert ours(1e-5 - rounding) <= count <= ours(3e-5 + rounding), settings
    if count != ours(0):
        settings |= {"top_k": count, "top_p": 1, "min_p": 0, "keep_ties": False}
    dist = backend.masked_probs(logits, **settings)
    # Sorted, because peers break ties in any order.
    np.testing.assert_allclose(np.sort(dist), np.sort(theirs), rtol=2e-5 + rounding, atol=1e-30)
    assert_same_bits(np.sort(logits[dist > 0]), np.sort(logits[theirs > 0]))


def test_transformers_warpers(backend, rng):
    for logits, setting in backend.thin(product(peer_rows(rng), SETTINGS), rng, emulated=10):
        temperature, top_k, top_p, min_p = setting
        warpers = transformers.LogitsProcessorList(
            [transformers.TemperatureLogitsWarper(float(temperature))]
        )
        warpers += [transformers.TopKLogitsWarper(top_k)] if top_k else []
        warpers += [transformers.TopPLogitsWarper(top_p)] if top_p < 1 else []
        warpers += [transformers.MinPLogitsWarper(min_p)] if min_p else []
        theirs = warpers(None, torch.from_numpy(logits).double()).softmax(-1).numpy()
        settings = Filters(*setting, order="transformers")._asdict()
        assert_peer_s_dist(backend, logits, theirs, rounding=4e-6, **settings)


def test_transformers_top_k_keeps_ties(backend, rng):
    logits = rows("long-runs", rng, 3, 1000)
    theirs = transformers.TopKLogitsWarper(50)(None, torch.from_numpy(logits)).numpy()
    assert_same_bits(backend.mask_logits(logits, top_k=50, keep_ties=True), theirs)


@pytest.mark.parametrize("penalty", [0.8, 1.3])
def test_transformers_repetition_penalty(backend, rng, penalty):
    logits, history = rows("wide", rng, 2, 5000), rng.integers(5000, size=(2, 3000))
    processor = transformers.RepetitionPenaltyLogitsProcessor(penalty)
    theirs = processor(torch.from_numpy(history), torch.from_numpy(logits)).numpy()
    ours = backend.masked_probs(logits, history=history, repetition_penalty=penalty)
    assert_same_bits(ours, sampler.masked_probs(theirs))


@pytest.mark.skipif(not llama_cpp.PREFIX, reason="LLAMA_CPP_PREFIX does not name a llama.cpp")
def test_llama_cpp_s_chain(backend, rng):
    for logits, setting in backend.thin(product(peer_rows(rng), SETTINGS), rng, emulated=10):
        filters = Filters(*setting, order="llama.cpp")
        theirs = llama_cpp.bind("masked_probs", logits, [filters])()
        # It adds in float32, and each addition may lose 2^-24 of the sum.
        rounding = 3e-5 + (filters.top_k or logits.size) * 2**-24
        assert_peer_s_dist(backend, logits, theirs, rounding, **filters._asdict())


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["keeper", "captain"]},
    },
    "required": ["name", "age", "role"],
    "additionalProperties": False,
}


class Xgrammar:
    def __init__(self, tokenizer):
        import xgrammar

        self.library = xgrammar
        compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
        self.matcher = xgrammar.GrammarMatcher(
            compiler.compile_json_schema(SCHEMA, any_whitespace=False)
        )
        self.accept, self.mask = (
            self.matcher.accept_token,
            xgrammar.allocate_token_bitmask(1, len(tokenizer)),
        )

    def masked(self, logits):
        self.matcher.fill_next_token_bitmask(self.mask)
        masked = torch.tensor(logits)
        self.library.apply_token_bitmask_inplace(masked, self.mask)
        return self.mask.numpy(), masked.numpy()


class Llguidance:
    def __init__(self, tokenizer):
        import llguidance.hf
        import llguidance.numpy

        self.library = llguidance.numpy
        grammar = llguidance.LLMatcher.grammar_from_json_schema(
            SCHEMA, {"whitespace_flexible": False}
        )
        self.matcher = llguidance.LLMatcher(llguidance.hf.from_tokenizer(tokenizer), grammar)
        self.accept, self.mask = (
            self.matcher.consume_token,
            self.library.allocate_token_bitmask(1, len(tokenizer)),
        )

    def masked(self, logits):
        self.library.fill_next_token_bitmask(self.matcher, self.mask)
        masked = logits.copy()
        self.library.apply_token_bitmask_inplace(masked, self.mask)
        return self.mask, masked


@pytest.mark.parametrize("engine", [Xgrammar, Llguidance])
def test_grammar_masks_turn_noise_into_json(backend, rng, engine):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    grammar, text = engine(tokenizer), []
    while tokenizer.eos_token_id not in text:
        logits = rows("wide", rng, 1, 50_304)  # padded, as servers hold GPT-2's 50,257
        allowed, masked = grammar.masked(logits[:, : len(tokenizer)])
        settings = {"top_p": 0.9, "seed": 1, "offset": len(text), "emit_dist": True}
        token, dist = backend.sample(logits, allowed=allowed, **settings)
        assert_same_bits((token, dist[:, : len(tokenizer)]), sampler.sample(masked, **settings))
        assert grammar.accept(token.item())
        text.append(token.item())
    assert list(json.loads(tokenizer.decode(text[:-1]), strict=False)) == SCHEMA["required"]

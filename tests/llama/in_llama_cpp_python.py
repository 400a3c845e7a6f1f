"""The adapter's tests, which test_llama.py runs in the Python that has llama-cpp-python."""

import json
import os
import weakref

import llama_cpp
import pytest
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from sampler.integrations.llama_cpp import disable, enable

PROMPT = "The dog sat. The dog sat. The"


def load(**options):
    threads = {"n_threads": 1, "n_threads_batch": 1}
    return llama_cpp.Llama(os.environ["GGUF"], n_ctx=128, verbose=False, **threads, **options)


@pytest.fixture(scope="module")
def loaded():
    return load(last_n_tokens_size=8)


@pytest.fixture
def llm(loaded):
    yield loaded
    disable(loaded)


def text(llm, **settings):
    llm.reset()  # so that every run rounds alike
    return llm(**{"prompt": PROMPT, "max_tokens": 10} | settings)["choices"][0]["text"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repeat_penalty": 1.5, "frequency_penalty": 0.3, "presence_penalty": 0.2},
        {"logit_bias": {"3290": -100, "3797": 3}},
        {"grammar": llama_cpp.LlamaGrammar.from_string('root ::= (" cat" | " ran")+ "!"')},
        {"temperature": 1.5, "top_k": 1, "top_p": 2.0},
    ],
    ids=["plain", "penalties", "bias", "grammar", "top-k"],
)
def test_greedy_text_is_stocks(llm, settings):
    want = text(llm, **{"temperature": 0} | settings)
    enable(llm)
    assert text(llm, **{"temperature": 0} | settings) == want
    assert type(llm._sampler).__module__ == enable.__module__


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 6, "min_p": 0}, {"top_p": 0.4, "min_p": 0.02}, {"typical_p": 0.3}, {"min_p": 0.3}],
    ids=str,
)
def test_the_tokens_that_can_be_drawn_are_stocks(llm, settings):
    def drawn():
        return {llm.set_seed(seed) or llm.sample(**{"temp": 9} | settings) for seed in range(200)}

    llm.reset()
    llm._sampler = None
    llm.eval(llm.tokenize(b"She opened a"))
    want = drawn()
    enable(llm)
    assert drawn() == want
    assert len(want) > 1


def test_seeds_repeat_and_disable_restores_stock(llm):
    settings = {"prompt": "Once", "temperature": 2, "max_tokens": 6}
    stock = text(llm, seed=1, **settings)
    enable(llm)
    texts = [text(llm, seed=seed, **settings) for seed in (1, 1, 2, None)]
    assert texts[0] == texts[1]
    assert len({stock, *texts}) == 4
    disable(llm)
    assert text(llm, seed=1, **settings) == stock


def test_dry_sees_the_prompt_and_stops_at_breakers(llm):
    looping = text(llm, temperature=0)
    assert looping.startswith(" dog sat. The dog sat.")
    enable(llm, dry_multiplier=5)
    assert not text(llm, temperature=0).startswith(" dog")
    enable(llm, dry_multiplier=5, dry_breakers=[".", "dog"])
    assert text(llm, temperature=0) == looping


@pytest.mark.parametrize(
    "extra", [{"xtc_probability": 1}, {"top_n_sigma": 0.5}, {"dynatemp_range": 50}], ids=str
)
def test_the_samplers_that_it_lacked_act(llm, extra):
    enable(llm)
    settings = {"seed": 1, "temperature": 2, "prompt": "Once", "max_tokens": 6}
    plain = text(llm, **settings)
    enable(llm, **extra)
    assert text(llm, **settings) != plain


def test_mirostat_and_a_json_grammar(llm):
    enable(llm, xtc_probability=0.5)
    assert text(llm, mirostat_mode=2, mirostat_tau=0.01, seed=1) == text(llm, temperature=0)
    schema = {"type": "object", "properties": {"old": {"type": "boolean"}}, "required": ["old"]}
    grammar = llama_cpp.LlamaGrammar.from_json_schema(json.dumps(schema))
    assert json.loads(text(llm, grammar=grammar, seed=1, max_tokens=40)).keys() == {"old"}


def test_tokens_that_the_caller_evaluates_join_the_history(llm):
    enable(llm, no_repeat_ngram=2)
    llm.reset()
    next(llm.generate(llm.tokenize(b"Hello"), temp=0))
    llm.eval(llm.tokenize(b" New York. New York. New"))
    assert llm.detokenize([llm.sample()]) != b" York"


def test_speculation_gives_the_same_text_and_the_model_is_freed(llm):
    drafting = load(last_n_tokens_size=8, draft_model=LlamaPromptLookupDecoding(num_pred_tokens=3))
    for each in (llm, drafting):
        enable(each)
    assert text(drafting, temperature=0) == text(llm, temperature=0)
    reference = weakref.ref(drafting)
    del drafting, each
    assert reference() is None


def test_mistakes_are_named(llm):
    with pytest.raises(TypeError, match="pass repetition_penalty to each completion"):
        enable(llm, repetition_penalty=1.1)
    with pytest.raises(TypeError, match="did you mean 'dry_multiplier'"):
        enable(llm, dry_multipler=1)
    with pytest.raises(ValueError, match="xtc_probability must be"):
        enable(llm, xtc_probability=2)
    enable(llm)
    with pytest.raises(ValueError, match="no Mirostat 1"):
        text(llm, mirostat_mode=1)

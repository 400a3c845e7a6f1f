"""A real language model, from its logits to its text."""

from itertools import chain, islice

import numpy as np
import pytest
import torch
import transformers
from inputs import BFLOAT16, FILTERS, ORDERS, by_row
from oracle import assert_fits, check_filtering

import sampler
from benchmarks.inputs import model_rows
from examples import speculative_decoding
from examples.speculative_decoding import Model, speculate

PROMPT = [464, 46371, 28356]  # "The lighthouse keeper"


@pytest.fixture(scope="module")
def gpt2():
    return Model("openai-community/gpt2")


@pytest.fixture(scope="module")
def distilgpt2():
    return Model("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def greedy_text(gpt2):
    return gpt2.network.generate(torch.tensor([PROMPT]), max_new_tokens=12, do_sample=False)[
        0
    ].tolist()


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
@pytest.mark.parametrize("order", ORDERS)
def test_real_logits(backend, rng, order, dtype):
    filters = backend.thin(FILTERS, rng, emulated=2)
    logits = rng.permutation(model_rows("gpt2"))[: len(filters)].astype(dtype)
    check_filtering(backend, logits, order=order, **by_row(filters))


def test_greedy_decoding_is_transformers_own(gpt2, greedy_text):
    text = list(PROMPT)
    while len(text) < len(greedy_text):
        text.append(sampler.sample(gpt2.logits(text, 1), temperature=0).item())
    assert text == greedy_text


def test_a_notebook_s_tensor_is_sampled_as_it_is(gpt2):
    logits = gpt2.network(torch.tensor([PROMPT] * 2)).logits[:, -1, :]
    tokens = sampler.sample(
        logits, top_k=50, top_p=0.9, order="transformers", seed=1, num_samples=20_000
    )
    warped = transformers.TopPLogitsWarper(0.9)(
        None, transformers.TopKLogitsWarper(50)(None, logits)
    )
    assert_fits(tokens.numpy(), warped.detach().softmax(-1)[0].numpy())


def test_speculation_at_temperature_zero_is_greedy_decoding(gpt2, distilgpt2, greedy_text):
    rounds = speculate(gpt2, distilgpt2, PROMPT, temperature=0)
    assert PROMPT + list(islice(chain.from_iterable(rounds), 12)) == greedy_text


def test_speculation_keeps_to_the_target_s_filter(gpt2, distilgpt2):
    rounds = list(islice(speculate(gpt2, distilgpt2, PROMPT, top_k=5, seed=1), 8))
    text = PROMPT + list(chain.from_iterable(rounds))
    assert len(text) > len(PROMPT) + len(rounds), "no draft token was accepted"
    logits = gpt2.network(torch.tensor(text[:-1])[None]).logits[0, len(PROMPT) - 1 :]
    assert sampler.logprobs(logits, text[len(PROMPT) :]).rank.max() <= 5


def test_the_example_prints_its_text(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["speculative_decoding.py", "Once upon", "--rounds", "3"])
    speculative_decoding.main()
    printed = capsys.readouterr().out
    assert printed.startswith("Once upon")
    assert printed.endswith("tokens from 3 passes of GPT-2\n")

"""A real language model, from its logits to its text."""

from itertools import chain, islice

import numpy as np
import pytest
import torch
import transformers
from inputs import BFLOAT16, FILTERS, ORDERS, by_row
from oracle import assert_fits, check_filtering

import sampler
from benchmarks.inputs import TEXT, model_rows
from examples import speculative_decoding
from examples.speculative_decoding import Model, Tree, speculate

pytestmark = pytest.mark.slow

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


def decode(model, length, by_place=True, **settings):
    text = list(PROMPT)
    model.start_text()
    while len(text) < length:
        logits = model.logits(text, Tree(text[-1:], [-1]))[0]
        offset = len(text) if by_place else None
        text.append(sampler.sample(logits, offset=offset, **settings).item())
    return text


def test_greedy_decoding_is_transformers_own(gpt2, greedy_text):
    assert decode(gpt2, len(greedy_text), temperature=0) == greedy_text


def test_one_seed_with_no_offset_gives_varied_text(gpt2):
    for seed in range(42, 45):
        text = decode(gpt2, 50, by_place=False, seed=seed)
        assert len({tuple(text[i : i + 3]) for i in range(48)}) >= 45


@torch.no_grad()
def logits_over_text(model):
    ids = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").encode(TEXT)
    return model.network(torch.tensor([ids])).logits[0]


def agreement(first, second, **settings):
    key = {"offset": 0, **settings}
    pairs = [[sampler.sample(x, seed=seed, **key) for x in (first, second)] for seed in range(100)]
    return np.mean([(a == b).float().mean() for a, b in pairs])


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.8}, {"top_p": 0.95}], ids=str)
def test_seeds_survive_bfloat16(gpt2, settings):
    # GPT-2's logits lie near -100, where rounding alone moves 6% of the probability. So they are
    # centred, as most models' are.
    logits = logits_over_text(gpt2)
    logits -= logits.mean(-1, keepdim=True)
    assert agreement(logits, logits.bfloat16(), **settings) >= 0.97


def test_a_drafter_with_the_same_seed_mostly_agrees(gpt2, distilgpt2):
    assert agreement(logits_over_text(gpt2), logits_over_text(distilgpt2)) >= 0.58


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
    rounds = (each.tokens for each in speculate(gpt2, distilgpt2, PROMPT, temperature=0))
    assert PROMPT + list(islice(chain.from_iterable(rounds), 12)) == greedy_text


def test_speculation_gives_plain_decoding_s_text(gpt2, distilgpt2):
    rounds = list(islice(speculate(gpt2, distilgpt2, PROMPT, top_k=50, seed=1), 8))
    text = PROMPT + [token for each in rounds for token in each.tokens]
    assert len(text) > len(PROMPT) + 2 * len(rounds), "few draft tokens were accepted"
    assert gpt2.cache.get_seq_length() == len(text) - len(rounds[-1].tokens) - 1
    assert text == decode(gpt2, len(text), top_k=50, seed=1)


def test_the_example_prints_its_text(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["speculative_decoding.py", "Once upon", "--rounds", "3"])
    speculative_decoding.main()
    printed = capsys.readouterr().out
    assert printed.startswith("Once upon")
    assert "* " in printed
    assert "drafted steps" in printed
    assert printed.endswith("tokens from 3 passes of GPT-2\n")

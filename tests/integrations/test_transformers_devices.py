"""The adapter on each device, with a small random model that needs no download."""

import functools

import pytest
import torch
import transformers

from sampler import reference
from sampler.integrations.transformers import FilterProcessor, disable, enable

SCORED = {"return_dict_in_generate": True, "output_scores": True}


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def model(device):
    torch.manual_seed(0)
    size = {"vocab_size": 500, "n_embd": 16, "n_layer": 1, "n_head": 1, "initializer_range": 0.3}
    config = transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0, pad_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval().to(device)
    enable(model)
    return model


@pytest.fixture
def run(model, device):
    prompt = torch.tensor([[5, 6, 7, 5, 6, 7, 5]], device=device)
    return functools.partial(model.generate, prompt, max_new_tokens=8, min_new_tokens=8)


def test_tokens_are_draws_from_the_scores(run):
    settings = {"do_sample": True, "temperature": 0.8, "top_k": 40, "top_p": 0.9, "seeds": [3, 4]}
    result = run(num_return_sequences=2, **settings, **SCORED)
    for step, scores in enumerate(result.scores):
        assert (scores.isfinite().sum(-1) <= 40).all()
        want = reference.sample(scores.cpu().numpy(), seed=[3, 4], offset=step)
        assert result.sequences[:, 7 + step].tolist() == want.tolist()


def test_greedy_output_is_stock_output(run, model):
    ours = run(no_repeat_ngram_size=2, **SCORED)
    disable(model)
    stock = run(no_repeat_ngram_size=2, **SCORED)
    assert torch.equal(ours.sequences, stock.sequences)
    assert torch.equal(torch.stack(ours.scores), torch.stack(stock.scores))


def test_manual_seed_governs_unseeded_draws(run):
    texts = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        texts.append(run(do_sample=True).tolist())
    assert texts[0] == texts[1] != texts[2]


def test_a_draft_changes_no_token(run):
    sampled = functools.partial(run, do_sample=True, top_k=3, seeds=1, min_new_tokens=None)
    assert torch.equal(sampled(prompt_lookup_num_tokens=2), sampled())


def test_the_processor_takes_a_list_of_temperatures(device):
    scores = torch.tensor([[4.0, 2, 1]] * 2, device=device)
    got = FilterProcessor(temperature=[0.5, 1], top_k=2)(None, scores)
    assert got.tolist() == [[8, 4, -torch.inf], [4, 2, -torch.inf]]

"""The adapter on each device, with a small random model that needs no download."""

import functools

import pytest
import torch
import transformers

import sampler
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


def test_every_processor_that_we_have_is_fused_and_keeps_stock_s_tokens(run, monkeypatch):
    calls, sample = [], sampler.sample
    monkeypatch.setattr(
        sampler, "sample", lambda x, **rest: calls.append(rest) or sample(x, **rest)
    )
    filters = {"temperature": 0.9, "top_k": 90, "top_p": 0.95, "min_p": 0.02}
    filters |= {"typical_p": 0.7, "epsilon_cutoff": 0.02}
    options = {"min_new_tokens": None, "output_logits": True, **SCORED}
    result = run(do_sample=True, seeds=1, no_repeat_ngram_size=2, **filters, **options)
    assert calls[0].items() >= (filters | {"no_repeat_ngram": 2}).items()
    kinds = ["Temperature", "TopK", "TopP", "MinP", "Typical", "Epsilon"]
    stock = transformers.LogitsProcessorList([transformers.NoRepeatNGramLogitsProcessor(2)])
    for kind, value in zip(kinds, filters.values(), strict=True):
        stock.append(getattr(transformers, f"{kind}LogitsWarper")(value))
    for step, (logits, scores) in enumerate(zip(result.logits, result.scores, strict=True)):
        torch.testing.assert_close(scores, stock(result.sequences[:, : 7 + step], logits))


def test_the_ban_stays_before_a_forced_token(run):
    assert run(no_repeat_ngram_size=1, forced_eos_token_id=5)[0, -1] == 5


def test_the_ban_allows_a_prompt_with_ids_beyond_the_scores(run, model):
    model.lm_head.register_forward_hook(lambda _, __, logits: logits[..., :7])
    ours = run(no_repeat_ngram_size=3)
    disable(model)
    assert torch.equal(ours, run(no_repeat_ngram_size=3))


def test_the_processor_gives_dry_the_tokens_so_far(device):
    so_far = torch.tensor([[0, 1, 2, 0, 1]], device=device)
    got = FilterProcessor(dry_multiplier=2.0)(so_far, torch.zeros(1, 3, device=device))
    assert got.tolist() == [[0, 0, -2]]


def test_manual_seed_governs_unseeded_draws(run):
    texts = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        texts.append(run(do_sample=True).tolist())
    assert texts[0] == texts[1] != texts[2]


def test_a_draft_changes_no_token(run):
    sampled = functools.partial(run, do_sample=True, top_k=3, seeds=1, min_new_tokens=None)
    sampled = functools.partial(sampled, no_repeat_ngram_size=4)
    assert torch.equal(sampled(prompt_lookup_num_tokens=2), sampled())


def test_the_processor_takes_a_list_of_temperatures(device):
    scores = torch.tensor([[4.0, 2, 1]] * 2, device=device)
    got = FilterProcessor(temperature=[0.5, 1], top_k=2)(None, scores)
    assert got.tolist() == [[8, 4, -torch.inf], [4, 2, -torch.inf]]

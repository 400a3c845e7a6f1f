"""`enable`, `custom_generate` and the logits processor, beside stock transformers."""

import copy
import functools
import itertools
import pickle

import numpy as np
import pytest
import torch
import transformers

from sampler import reference
from sampler.integrations.transformers import FilterProcessor, disable, enable, generate

pytestmark = pytest.mark.slow

PROMPTS = ["The harbour was quiet when", "Dogs"]
SHORT = {"max_new_tokens": 4, "pad_token_id": 50256}
SCORED = {"return_dict_in_generate": True, "output_scores": True, "output_logits": True}


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(
        "openai-community/gpt2", padding_side="left", pad_token="<|endoftext|>"
    )


@pytest.fixture
def run(model, tokenizer):
    def run(prompts=PROMPTS, stock=False, **options):
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        (disable if stock else enable)(model)
        usual = {} if "generation_config" in options else SHORT
        return model.generate(**inputs, **usual | options)

    return run


def tiny_gpt2(vocabulary):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=vocabulary, n_embd=8, n_layer=1, n_head=1)
    return transformers.GPT2LMHeadModel(config).eval()


class Forced(transformers.StoppingCriteria):
    """Makes stock transformers follow given sequences, so that its scores can be compared."""

    def __init__(self, sequences):
        self.sequences = sequences

    def __call__(self, input_ids, scores, **_):
        input_ids[:, -1] = self.sequences[:, input_ids.shape[1] - 1]
        return torch.zeros(len(input_ids), dtype=torch.bool)


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}])
def test_greedy_output_is_stock_output(run, options):
    ours, stock = (run(stock=stock, **SCORED, **options) for stock in (False, True))
    assert torch.equal(ours.sequences, stock.sequences)
    assert torch.equal(torch.stack(ours.scores), torch.stack(stock.scores))


@pytest.mark.parametrize(
    "options",
    [
        {},  # transformers' default top_k of 50
        {"top_k": 0, "temperature": 0.7},
        {"top_k": 40, "top_p": 0.8, "min_p": 0.03, "temperature": 1.3},
        {"top_k": 0, "top_p": 0.6, "repetition_penalty": 1.3, "suppress_tokens": [262, 11]},
        {"top_k": None, "top_h": 0.5, "eta_cutoff": 0.01},
        {"watermarking_config": transformers.WatermarkingConfig(bias=3.0)},
        {"typical_p": 0.7, "temperature": 0.9, "renormalize_logits": True},
        {
            "logits_processor": [transformers.TopPLogitsWarper(0.01, min_tokens_to_keep=7)],
            "top_k": 0,
        },
    ],
    ids=",".join,
)
def test_each_step_draws_from_the_stock_distribution(run, options):
    seeds = [5, -6]
    ours = run(do_sample=True, seeds=seeds, **SCORED, **options)
    forced = {"stock": True, "stopping_criteria": [Forced(ours.sequences)]}
    stock = run(do_sample=True, **forced, **SCORED, **options)
    for step, (got, want) in enumerate(zip(ours.scores, stock.scores, strict=True)):
        assert type(got) is torch.Tensor
        assert torch.equal(ours.logits[step], stock.logits[step])
        assert torch.equal(got, want)
        drawn = reference.sample(want.numpy(), seed=seeds, offset=step)
        assert ours.sequences[:, step - 4].tolist() == drawn.tolist()
    assert torch.equal(run(do_sample=True, seeds=seeds, **options), ours.sequences)


def test_options_are_read_from_the_call_then_its_config_then_the_model(run, model, monkeypatch):
    own = transformers.GenerationConfig(do_sample=True, temperature=0.3, top_k=5, min_p=0.2)
    passed = transformers.GenerationConfig(do_sample=True, temperature=2.0, top_k=9, **SHORT)
    want = run(do_sample=True, temperature=2.0, top_k=30, min_p=0.2, seeds=1, **SCORED)
    monkeypatch.setattr(model, "generation_config", own)
    before = own.to_dict(), passed.to_dict()
    got = run(generation_config=passed, top_k=30, seeds=1, **SCORED)
    assert torch.equal(torch.stack(got.scores), torch.stack(want.scores))
    assert (own.to_dict(), passed.to_dict()) == before


def test_manual_seed_governs_the_draws(run):
    def seeded(seed):
        torch.manual_seed(seed)
        return run(["Dogs"], do_sample=True, num_return_sequences=2).tolist()

    first = seeded(1)
    assert first == seeded(1) != seeded(2)
    assert first[0] != first[1]


def test_a_seeded_request_ignores_its_batch_and_padding(run):
    together = run(do_sample=True, seeds=torch.tensor([1, 2]))
    alone = run(PROMPTS[1:], do_sample=True, seeds=[2])
    assert torch.equal(together[1, -4:], alone[0, -4:])


def test_one_seed_serves_every_prompt_and_siblings_differ(run):
    sampled = functools.partial(run, do_sample=True)
    want = sampled(seeds=[7, 7])
    for seeds in (7, np.int64(7), torch.tensor(7), np.uint64([7, 7]), itertools.repeat(7)):
        assert torch.equal(sampled(seeds=seeds), want)
    siblings = sampled(seeds=7, num_return_sequences=2)
    assert torch.equal(siblings[::2], want)
    assert len(siblings.unique(dim=0)) == 4
    assert torch.equal(sampled(seeds=[7] * 4, num_return_sequences=2)[1::2], want)


def test_a_pipeline_deals_the_seeds_out_over_its_batches(run, model, tokenizer):
    prompts, seeds = [*PROMPTS, "Dogs"], [1, 2, 3]
    want = tokenizer.batch_decode(run(prompts, do_sample=True, seeds=seeds), True)
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    texts = functools.partial(pipeline, do_sample=True, temperature=1.0, max_new_tokens=4)
    for size in (1, 2):
        assert [
            x[0]["generated_text"] for x in texts(prompts, seeds=seeds, batch_size=size)
        ] == want
    assert texts("Dogs", seeds=3)[0]["generated_text"] == want[2]
    with pytest.raises(ValueError, match="pipeline's 3 inputs, but has 2"):
        texts(prompts, seeds=[1, 2], batch_size=2)


@pytest.mark.parametrize("way", [{}, {"stock": True, "custom_generate": generate}], ids=len)
def test_finished_rows_are_padded_and_stop_strings_stop(run, tokenizer, way):
    sampled = functools.partial(run, do_sample=True, seeds=[1, 2], **way)
    free = sampled()
    assert sampled(eos_token_id=int(free[0, -3]))[0, -2:].tolist() == [50256] * 2
    stopped = sampled(stop_strings=tokenizer.decode(free[1, -3]), tokenizer=tokenizer)
    assert stopped.tolist() == [free[0].tolist(), [*free[1, :-2].tolist(), 50256, 50256]]


@pytest.mark.parametrize("way", ["enable", "custom_generate", "decorated", "wrapped"])
def test_every_way_in_draws_alike_and_feeds_a_streamer(run, tokenizer, way):
    calls = []

    def counted(*given, seeds=None, **rest):
        calls.append(way)
        return generate(*given, seeds=seeds, **rest)

    custom = {"enable": None, "custom_generate": generate}.get(way, counted)
    if way == "decorated":
        functools.update_wrapper(counted, generate)
    streamer = transformers.TextIteratorStreamer(tokenizer, timeout=1)
    sampled = functools.partial(run, ["Dogs"], do_sample=True, top_p=0.9, seeds=[3])
    sequences = sampled(stock=way != "enable", custom_generate=custom, streamer=streamer)
    assert torch.equal(sequences, sampled())
    assert "".join(streamer) == tokenizer.decode(sequences[0])
    assert len(calls) == (custom is counted)


@pytest.mark.parametrize("drafter", ["model", "lookup", "other vocabulary"])
def test_assisted_generation_gives_plain_sampling_s_text_and_scores(run, model, tokenizer, drafter):
    if drafter == "model":
        small = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        enable(small)
        options = {"assistant_model": small}
    elif drafter == "lookup":
        options = {"prompt_lookup_num_tokens": 3}
    else:
        options = {"tokenizer": tokenizer, "assistant_tokenizer": tokenizer}
        options["assistant_model"] = tiny_gpt2(50300)
    settings = {"do_sample": True, "temperature": 0.8, "top_k": 20, "max_new_tokens": 10}
    sampled = functools.partial(run, ["a b c d, a b c d, a"], seeds=4, **settings, **SCORED)
    passes, plain = [], sampled()
    with model.register_forward_hook(lambda *_: passes.append(1)):
        assisted = sampled(**options)
    assert torch.equal(assisted.sequences, plain.sequences)
    torch.testing.assert_close(assisted.scores, plain.scores, rtol=1e-5, atol=1e-3)
    assert len(passes) < 8 or drafter == "other vocabulary"


def test_copies_stay_enabled_and_other_models_stay_stock():
    enabled, other, prompt = tiny_gpt2(64), tiny_gpt2(64), torch.tensor([[1, 2]])
    enable(torch.nn.ModuleList([enabled]))
    options = {"do_sample": True, "max_new_tokens": 5, "seeds": 1}
    for twin in (copy.deepcopy(enabled), pickle.loads(pickle.dumps(enabled))):
        assert torch.equal(twin.generate(prompt, **options), enabled.generate(prompt, **options))
    with pytest.raises(ValueError, match="seeds"):
        other.generate(prompt, **options)
    with pytest.raises(TypeError, match="can generate"):
        enable(other.transformer)


def test_an_encoder_decoder_model_gives_stock_output():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=64, d_model=16, num_layers=1, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    run = functools.partial(model.generate, torch.tensor([[5, 9, 1]]), max_new_tokens=5)
    assert torch.equal(run(custom_generate=generate, do_sample=True, temperature=1e-6), run())


def test_beam_search_stays_stock(run):
    assert torch.equal(run(num_beams=2), run(num_beams=2, stock=True))


def test_what_cannot_be_honoured_is_refused_by_name(run):
    for options in ({"custom_generate": generate}, {"do_sample": True, "seeds": 1}):
        with pytest.raises(ValueError, match=r"num_beams\); leave out"):
            run(num_beams=2, **options)
    with pytest.raises(ValueError, match=r"prompt_lookup_num_tokens.*enable"):
        run(["Dogs"], custom_generate=functools.partial(generate), prompt_lookup_num_tokens=2)
    with pytest.raises(ValueError, match="one seed for each of the 2 sequences"):
        run(do_sample=True, seeds=[1])
    with pytest.raises(TypeError, match="seeds must be an integer"):
        run(do_sample=True, seeds=[1.5, 2])


def test_loops_that_do_not_use_us_say_so(monkeypatch):
    model = tiny_gpt2(64)
    enable(model)
    with pytest.raises(ValueError, match="does not use sampler; leave out seeds"):
        model.generate_batch([[1, 2]], seeds=[1])
    with pytest.warns(UserWarning, match="does not use sampler"):
        model.generate_batch([])

    def own_loop(model, input_ids, logits_processor, **_):
        return logits_processor(input_ids, model(input_ids).logits[:, -1]).max(-1).indices

    monkeypatch.setattr(type(model), "_sample", own_loop)
    with pytest.raises(NotImplementedError, match="decode loop"):
        model.generate(torch.tensor([[1]]), do_sample=True, max_new_tokens=1)
    model.generate = own_loop
    with pytest.warns(UserWarning, match="a generate of its own"):
        enable(model)


def test_the_processor_stands_in_for_the_stock_warpers(run):
    filters = {"temperature": 0.8, "top_k": 30, "top_p": 0.9, "min_p": 0.02}
    results = []
    for options in (filters, {"logits_processor": [FilterProcessor(**filters)], "top_k": 0}):
        torch.manual_seed(0)
        results.append(run(stock=True, do_sample=True, **SCORED, **options))
    assert torch.equal(torch.stack(results[0].scores), torch.stack(results[1].scores))


def test_the_processor_keeps_ties_at_k_as_transformers_does():
    scores = torch.tensor([[5.0, 3, 3, 3, 1]])
    stock = transformers.TopKLogitsWarper(2)(None, scores)
    assert torch.equal(FilterProcessor(top_k=2)(None, scores), stock)


@pytest.mark.parametrize("form", [list, np.array, lambda t: torch.tensor(t)[:, None]])
def test_the_processor_takes_a_temperature_for_each_row(form):
    scores = torch.tensor([[4.0, 2, 1]] * 3)
    got = FilterProcessor(temperature=form([0.5, 1, 0]), top_k=2)(None, scores)
    assert got.tolist() == [[8, 4, -np.inf], [4, 2, -np.inf], [4, -np.inf, -np.inf]]


def test_no_framework_is_imported_before_its_adapter_is_used(python):
    code = (
        "import sys, sampler.integrations.sglang, sampler.integrations.vllm as plugin\n"
        "plugin.register()\n"
        "print(*{'matplotlib', 'sglang', 'torch', 'transformers', 'vllm'} & set(sys.modules))"
    )
    assert python("-c", code).split() == []

"""`custom_generate` and the logits processor, beside stock transformers on real models."""

import functools

import pytest
import torch
import transformers

from sampler import reference
from sampler.integrations.transformers import FilterProcessor, generate

pytestmark = pytest.mark.slow

PROMPTS = ["The harbour was quiet when", "Dogs"]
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
    def run(prompts=PROMPTS, **options):
        inputs = tokenizer(prompts, return_tensors="pt", padding=True)
        usual = {"custom_generate": generate, "max_new_tokens": 4, "pad_token_id": 50256}
        return model.generate(**inputs, **usual | options)

    return run


class Forced(transformers.StoppingCriteria):
    """Makes stock transformers follow given sequences, so that its scores can be compared."""

    def __init__(self, sequences):
        self.sequences = sequences

    def __call__(self, input_ids, scores, **_):
        input_ids[:, -1] = self.sequences[:, input_ids.shape[1] - 1]
        return torch.zeros(len(input_ids), dtype=torch.bool)


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}])
def test_greedy_output_is_stock_output(run, options):
    ours, stock = (run(custom_generate=c, **SCORED, **options) for c in (generate, None))
    assert torch.equal(ours.sequences, stock.sequences)
    assert torch.equal(torch.stack(ours.scores), torch.stack(stock.scores))


@pytest.mark.parametrize(
    "options",
    [
        {},  # transformers' default top_k of 50
        {"top_k": 0, "temperature": 0.7},
        {"top_k": 40, "top_p": 0.8, "min_p": 0.03, "temperature": 1.3},
        {"top_k": 0, "top_p": 0.6, "repetition_penalty": 1.3, "suppress_tokens": [262, 11]},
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
    forced = {"custom_generate": None, "stopping_criteria": [Forced(ours.sequences)]}
    stock = run(do_sample=True, **forced, **SCORED, **options)
    for step, (got, want) in enumerate(zip(ours.scores, stock.scores, strict=True)):
        assert type(got) is torch.Tensor
        assert torch.equal(ours.logits[step], stock.logits[step])
        assert torch.equal(got, want)
        drawn = reference.sample(want.numpy(), seed=seeds, offset=step)
        assert ours.sequences[:, step - 4].tolist() == drawn.tolist()
    assert torch.equal(run(do_sample=True, seeds=seeds, **options), ours.sequences)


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


def test_finished_rows_are_padded_and_stop_strings_stop(run, tokenizer):
    free = run()
    ended = {"eos_token_id": int(free[0, -3])}
    assert run(**ended)[0, -2:].tolist() == [50256] * 2
    stop = transformers.StopStringCriteria(tokenizer, tokenizer.decode(free[1, -2]))
    for options in (ended, {"stopping_criteria": [stop]}):
        assert torch.equal(run(**options), run(custom_generate=None, **options))


def test_a_streamer_gets_every_token_and_the_end(run, tokenizer):
    streamer = transformers.TextIteratorStreamer(tokenizer, timeout=1)
    sequences = run(["Dogs"], do_sample=True, seeds=[3], streamer=streamer)
    assert "".join(streamer) == tokenizer.decode(sequences[0])


def test_an_encoder_decoder_model_gives_stock_output():
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=64, d_model=16, num_layers=1, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    run = functools.partial(model.generate, torch.tensor([[5, 9, 1]]), max_new_tokens=5)
    assert torch.equal(run(custom_generate=generate, do_sample=True, temperature=1e-6), run())


def test_what_cannot_be_honoured_is_refused_by_name(run, model):
    for options in ({"num_beams": 2}, {"prompt_lookup_num_tokens": 3}, {"assistant_model": model}):
        with pytest.raises(ValueError, match=next(iter(options))):
            run(["Dogs"], **options)
    with pytest.raises(ValueError, match="one seed for each of the 2 sequences"):
        run(do_sample=True, seeds=[1])
    with pytest.raises(TypeError, match="unwrapped"):
        run(custom_generate=lambda model, ids, **rest: generate(model, ids, **rest))


def test_a_model_whose_loop_would_ignore_our_draw_is_refused(run, model, monkeypatch):
    def own_loop(input_ids, processor, *_, **__):
        return processor(input_ids, model(input_ids).logits[:, -1]).max(-1).indices

    monkeypatch.setattr(model, "_sample", own_loop)
    with pytest.raises(NotImplementedError, match="decode loop"):
        run(do_sample=True)


def test_the_processor_stands_in_for_the_stock_warpers(run):
    filters = {"temperature": 0.8, "top_k": 30, "top_p": 0.9, "min_p": 0.02}
    results = []
    for options in (filters, {"logits_processor": [FilterProcessor(**filters)], "top_k": 0}):
        torch.manual_seed(0)
        results.append(run(custom_generate=None, do_sample=True, **SCORED, **options))
    assert torch.equal(torch.stack(results[0].scores), torch.stack(results[1].scores))


def test_the_processor_keeps_ties_at_k_as_transformers_does():
    scores = torch.tensor([[5.0, 3, 3, 3, 1]])
    stock = transformers.TopKLogitsWarper(2)(None, scores)
    assert torch.equal(FilterProcessor(top_k=2)(None, scores), stock)


def test_no_framework_is_imported_before_its_adapter_is_used(python):
    code = (
        "import sys, sampler.integrations.sglang, sampler.integrations.vllm as plugin\n"
        "plugin.register()\n"
        "print(*{'matplotlib', 'sglang', 'torch', 'transformers', 'vllm'} & set(sys.modules))"
    )
    assert python("-c", code).split() == []

"""`Requests` gives each request the tokens that plain calls give it alone, in every library."""

import random
from contextlib import nullcontext

import gpus
import numpy as np
import pytest
import torch
from backends import assert_same_bits

import sampler
from sampler import _core, _request, _requests, _tables, reference

V = 50
MODEL = 2 * np.random.default_rng(0).normal(size=(V, V)).astype(np.float32)  # by the last token
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class TorchOnTheCpu(_tables.TorchMemory):
    """Takes the code for tables on a GPU through its paces where there is none."""

    def is_capturing(self):
        return False


@pytest.fixture(
    params=[
        "numpy",
        "torch",
        "torch-tables",
        pytest.param("cuda", marks=needs_gpu),
        pytest.param("cuda-cupy", marks=needs_gpu),
    ]
)
def array(request, monkeypatch):
    if request.param == "torch-tables":
        monkeypatch.setattr(_requests, "memory_like", lambda like: TorchOnTheCpu(like.device))
    if request.param == "cuda-cupy":
        return pytest.importorskip("cupy").asarray
    if request.param == "cuda":
        return lambda values: torch.tensor(values, device="cuda")
    return np.asarray if request.param == "numpy" else torch.tensor


REQUESTS = [
    {},
    {"temperature": 0},
    {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "min_p": None},
    {"repetition_penalty": 1.4, "frequency_penalty": 0.5, "presence_penalty": 0.2},
    {"bias": {"3": 4.0, 4: -np.inf}, "top_k": 2**70},
    {"dry_multiplier": 2, "dry_allowed_length": 1, "dry_breakers": [5, 6], "no_repeat_ngram": 3},
    {"xtc_probability": 0.5, "typical_p": 0.9, "softcap": 3},
    {"bias": {7: 100}, "min_tokens": 5, "stop_token_ids": {7, 8}},
    {"bias": {1: 5, 2: 5}, "bad_words": [[1, 1], [2, 1, 2], [9], [2, 2, 2, 2, 2, 2, 2, 2, 2, 1]]},
]


def alone(prompt, steps, min_tokens=0, stop_token_ids=(), bad_words=(), bias=None, **settings):
    text, results = list(prompt), []
    for _ in range(steps):
        new = text[len(prompt) :]
        banned = [*stop_token_ids] if len(new) < min_tokens else []
        banned += [w[-1] for w in bad_words if len(w) == 1 or new[1 - len(w) :] == w[:-1]]
        step = sampler.step(
            MODEL[text[-1]],
            bias=(bias or {}) | dict.fromkeys(banned, -np.inf),
            history=text,
            prompt_length=len(prompt),
            offset=len(text),
            top_n=2,
            **settings,
        )
        text.append(int(step.tokens))
        results.append([field.tolist() for field in step])
    return results


def decode(requests, slot, last, steps):
    text = [last]
    for _ in range(steps):
        text += requests.step(MODEL[text[-1:]], [slot]).tokens.tolist()
    return text[1:]


def test_requests_that_come_and_go_get_what_they_would_alone(array):
    chance = random.Random(0)
    requests = sampler.Requests(V, 4, like=array(MODEL), order="vllm", max_length=40)
    waiting = [
        ([-200, *chance.choices([1, 2], k=chance.randint(1, 9))], {"seed": 2**64 - 1 - i, **each})
        for i, each in enumerate(2 * REQUESTS)
    ]
    running = {}
    while waiting or running:
        if waiting and len(requests) < 4:
            prompt, settings = waiting.pop()
            want = alone(prompt, 12, order="vllm", **settings)
            running[requests.add(array(prompt), **settings)] = [prompt[-1], want]
        slots = chance.sample(list(running), chance.randint(1, len(running)))
        logits = array(MODEL[[running[slot][0] for slot in slots]])
        step = requests.step(logits, chance.choice([list, array])(slots), top_n=2)
        assert type(step.tokens) is type(logits)
        for slot, *got in zip(slots, *(field.tolist() for field in step), strict=True):
            assert got == running[slot][1].pop(0)
            running[slot][0] = got[0]
            if not running[slot][1]:
                requests.remove(slot)
                del running[slot]


def test_a_captured_step_takes_every_table_and_gives_the_same_results(monkeypatch):
    monkeypatch.setattr(_requests, "memory_like", lambda _: TorchOnTheCpu("cpu"))
    monkeypatch.setattr(TorchOnTheCpu, "is_capturing", lambda _: True)
    requests = sampler.Requests(V, len(REQUESTS), max_length=9)
    slots = torch.tensor([requests.add([1], seed=3, **each) for each in REQUESTS])
    tokens = torch.ones_like(slots)
    for want in zip(*(alone([1], 8, seed=3, **each) for each in REQUESTS), strict=True):
        step = requests.step(torch.tensor(MODEL)[tokens], slots, top_n=2)
        assert list(zip(*(field.tolist() for field in step), strict=True)) == [*map(tuple, want)]
        tokens = step.tokens
    requests.remove(0)
    with pytest.raises(ValueError, match="before capturing"):
        requests.add([1], bad_words=[[1] * 20])
    assert requests.add([1]) == 0


def test_min_tokens_outweighs_a_bias_and_bad_words_ignore_the_prompt():
    requests = sampler.Requests(V, 2)
    slot = requests.add([0], bias={7: 100}, min_tokens=3, stop_token_ids=[7])
    assert [token == 7 for token in decode(requests, slot, 0, 5)] == [0, 0, 0, 1, 1]
    slot = requests.add([1], bias={1: 100, 2: 50}, bad_words=[[1, 1]])
    assert decode(requests, slot, 1, 4) == [1, 2, 1, 2]


def test_siblings_differ_and_repeat_and_a_request_resumes():
    requests = sampler.Requests(V, 16)
    settings = {"frequency_penalty": 0.3, "temperature": 2}
    families = [requests.add([0], n=3, seed=seed, **settings) for seed in (5, 6, 5)]
    texts = [[tuple(decode(requests, slot, 0, 12)) for slot in slots] for slots in families]
    assert texts[0] == texts[2]
    assert len({*texts[0], *texts[1]}) == 6
    assert requests.seed_of(families[0][0]) == 5
    text, seed = texts[0][2], requests.seed_of(families[0][2])
    resumed = requests.add([0, *text[:5]], prompt_length=1, seed=seed, **settings)
    assert tuple(decode(requests, resumed, text[4], 7)) == text[5:]
    sources = [None, None, np.random.default_rng(0), torch.Generator()]
    assert len({requests.seed_of(requests.add([], seed=seed)) for seed in sources}) == 4


def test_masks_indices_and_raw_scores_reach_the_step(array):
    requests = sampler.Requests(V, 2, like=array(MODEL))
    slots = requests.add([0], n=2, temperature=0.5)
    masks = {"allowed": array(np.arange(V) > 3), "allowed_ids": [[3, 4], [2, 5]]}
    step = requests.step(array(MODEL[:1]), slots, indices=[0, 0], raw=True, **masks)
    assert step.tokens.tolist() == [4, 5]
    assert step.logprob.tolist() == sampler.log_softmax(MODEL[0])[4:6].tolist()


def test_every_setting_of_the_table_is_an_argument_and_only_those_in_use_are_passed(monkeypatch):
    calls = []
    monkeypatch.setattr(_core, "_step_and_append", lambda logits, **given: calls.append(given))
    requests = sampler.Requests(V, 2)
    plain = requests.add([0])
    requests.step(MODEL[:1], [plain])
    for name, off in _request.SETTINGS.items():
        value = [3] if name in _request.ID_LISTS else 3 if off.dtype.kind == "i" else 0.25
        value = 2.0 if name == "dry_base" else value
        slot = requests.add([0], **{name: value})
        requests.step(MODEL[:1], [slot])
        requests.step(MODEL[:1], [plain])
        assert calls[-2].keys() - calls[0].keys() - {"prompt_length"} == {name}
        assert calls[-2][name][slot].ravel()[0] == np.ravel(value)[0]
        assert calls[-1].keys() == calls[0].keys()
        requests.remove(slot)
    assert not {*_request.SETTINGS, "bias", "prompt_length"} & calls[0].keys()


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"prompt_ids": [V]}, r"prompt_ids must hold token ids in \[0, 50\)"),
        ({"prompt_ids": [[1]]}, "prompt_ids must be one list"),
        ({"prompt_ids": "text"}, "prompt_ids must be one list"),
        ({"prompt_ids": [1] * 9}, "too long"),
        ({"top_p": 1.5}, "top_p must be in"),
        ({"temperature": [1, 2]}, "temperature must have shape"),
        ({"top_k": 0.5}, "top_k must hold integers"),
        ({"repetition_penalty": 0}, "repetition_penalty must be finite and above 0"),
        ({"seed": 1.5}, "seed must"),
        ({"bias": {V: 1}}, "bias's keys"),
        ({"bias": {1: np.nan}}, "bias must hold finite"),
        ({"bias": {1: 1e39}}, "bias must hold finite"),
        ({"bias": np.zeros(V)}, "bias must be a dict"),
        ({"bad_words": [[i] for i in range(V)]}, "ban every token"),
        ({"bad_words": ["word"]}, "bad_words must be one list of token ids"),
        ({"bad_words": [[]]}, "bad_words must have a token"),
        ({"stop_token_ids": [-1]}, "stop_token_ids must hold token ids"),
        ({"min_tokens": 9}, r"min_tokens must be in \[0, 8\]"),
        ({"mirostat_tau": -1}, "mirostat_tau must be in"),
        ({"dynatemp_range": "1"}, "dynatemp_range must be a real number"),
        ({"mirostat_tau": 5, "top_p": 0.9}, "top_p must be off with mirostat_tau"),
        ({"n": 0}, "n must be in"),
        ({"logit_bias": {}}, "did you mean 'bias'"),
        ({"history": [1]}, "unexpected keyword argument 'history'"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_bad_request_is_refused_and_takes_no_slot(request_, message):
    requests = sampler.Requests(V, 1, max_length=9)
    with pytest.raises((TypeError, ValueError), match=message):
        requests.add(**{"prompt_ids": [1]} | request_)
    assert requests.add([1]) == 0


def test_no_error_and_no_bad_row_harms_another_request(array):
    requests = sampler.Requests(V, 4, like=array(MODEL), max_length=6)
    good, long, freed = requests.add([1], seed=1), requests.add([1] * 5), requests.add([1], seed=1)
    with pytest.raises(RuntimeError, match="full: 3 of 4 slots"):
        requests.add([1], n=2)
    spoiled = MODEL[[1, 1]] + np.float32([[0], [np.nan]])
    want = [step[0] for step in alone([1], 2, seed=1)]
    assert requests.step(array(spoiled), [good, freed]).tokens.tolist() == [want[0], -1]
    assert requests.step(array(MODEL[[1, 1]]), [freed, long]).tokens.tolist()[0] == want[0]
    requests.remove(freed)
    for slot, message in {
        long: "slot 1 is too long",
        freed: "slot 2 is free",
        good: "distinct, got 0 twice",
        -1: r"in \[0, 3\]",
        4: r"in \[0, 3\]",
    }.items():
        with pytest.raises(ValueError, match=message):
            requests.step(array(MODEL[:2]), [good, slot])
    with pytest.raises(ValueError, match="slot 2 is free"):
        requests.remove(freed)
    with pytest.raises(ValueError, match=r"shape \(rows, 50\)"):
        requests.step(array(MODEL[:1, 1:]), [good])
    assert requests.step(array(MODEL[:0]), []).tokens.tolist() == []
    assert requests.step(array(MODEL[want[:1]]), [good]).tokens.tolist() == want[1:]


def test_only_refuses_what_it_does_not_name():
    requests = sampler.Requests(V, 2, only=["top_p", "min_tokens", "bad_words"])
    requests.add([1], top_p=0.5, top_k=0, min_tokens=1, stop_token_ids=[2], bad_words=[[3]])
    with pytest.raises(ValueError, match="top_k must be off"):
        requests.add([1], top_k=3)
    with pytest.raises(TypeError, match="did you mean 'top_p'"):
        sampler.Requests(V, 2, only=["topp"])


@pytest.mark.parametrize("order", ["joint", "llama.cpp"])
@pytest.mark.parametrize("raw", [False, True])
def test_mirostat_and_dynamic_temperature_follow_their_definitions(array, order, raw):
    requests = sampler.Requests(V, 4, like=array(MODEL), order=order)
    common = {"seed": 7, "temperature": 1.3}
    slots = [
        requests.add([1], mirostat_tau=2, mirostat_eta=0.3, **common),
        requests.add([1], dynatemp_range=1.5, dynatemp_exponent=2, top_k=9, **common),
        requests.add([1], min_p=0.1, **common),
        requests.add([1], mirostat_tau=2, **common),
    ]
    mu, sizes = 4, set()
    for position, row in enumerate(MODEL[:30], 1):
        probs = reference.softmax(row, temperature=1.3)
        kept = probs >= min(2**-mu, probs.max())
        sizes.add(kept.sum())
        entropy = reference.logprobs(row, 0, top_k=9, emit_entropy=True)[1]
        own = [
            {"allowed": kept},
            {"top_k": 9, "temperature": 2.8 * (entropy / np.log(9)) ** 2},
            {"min_p": 0.1},
        ]
        want = [
            sampler.step(row, offset=position, order=order, raw=raw, **common | each)
            for each in own
        ]
        logits = array(np.stack([row, row, row, row + np.nan]))
        step = requests.step(logits, array(slots) if position % 2 else slots, raw=raw)
        assert step.tokens.tolist() == [*(each.tokens for each in want), -1]
        assert np.allclose(step.logprob.tolist()[:3], [each.logprob for each in want], atol=1e-5)
        mu -= 0.3 * (-np.log2(probs[want[0].tokens] / probs[kept].sum()) - 2)
    assert len(sizes) > 4


def test_a_loss_on_a_steps_scores_raises():
    requests = sampler.Requests(V, 1)
    step = requests.step(torch.zeros(1, V, requires_grad=True), [requests.add([])])
    with pytest.raises(RuntimeError, match="has no gradient"):
        step.logprob.sum().backward()


@pytest.mark.parametrize("blocks", [1, 4])
def test_the_kernel_appends_for_good_rows_alone(gpu, rng, blocks):
    """The slots are a good one, a free one, a full one, one beyond the tables and a good one."""
    logits = rng.normal(size=(5, 9000)).astype(np.float32)
    history, lengths = np.full((4, 3), 7, np.int32), np.int32([1, -1, 3, 2])
    tables = {"history": gpu.upload(history), "history_length": gpu.upload(lengths)}
    with gpu.configured(cluster_blocks=blocks):
        step = getattr(gpu.sampler, "_core", gpu.sampler)._step_and_append(
            gpu.upload(logits),
            slots=gpu.upload(np.arange(5).take([0, 1, 2, 4, 3])),
            seed=gpu.upload(np.arange(4)),
            offset=tables["history_length"],
            **tables,
        )
    first, last = sampler.sample(logits[[0, 4]], seed=[0, 3], offset=[1, 2])
    assert gpu.download(step.tokens).tolist() == [first, -1, -1, -1, last]
    history[0, 1], history[3, 2] = first, last
    assert_same_bits(gpu.download(tables["history"]), history)
    assert gpu.download(tables["history_length"]).tolist() == [2, -1, 3, 3]


@needs_gpu
def test_on_cuda_steps_never_wait_and_a_graph_serves_later_requests():
    gpu = gpus.Cuda()
    logits, slots = torch.tensor(MODEL[1:2], device="cuda"), torch.tensor([0], device="cuda")
    requests = sampler.Requests(V, 1, like=logits)
    for waits in (nullcontext, gpu.never_waiting):  # the first round loads the kernels
        for settings in [*REQUESTS, {"mirostat_tau": 3}, {"dynatemp_range": 1}]:
            requests.add([1], **settings)
            with waits():
                requests.step(logits, [0])
                requests.step(logits, slots)
            requests.remove(0)
    with pytest.raises(ValueError, match="like=logits"):
        requests.step(MODEL[:1], [requests.add([1])])
    requests.remove(0)
    with gpu.Graph() as graph:
        step = requests.step(logits, slots)
    for settings in REQUESTS:
        requests.add([1], seed=3, **settings)
        logits.copy_(torch.from_numpy(MODEL[1]))
        for token, *_ in alone([1], 8, seed=3, **settings):
            graph.replay()
            assert step.tokens.item() == token
            logits.copy_(torch.from_numpy(MODEL[token]))
        requests.remove(0)
    graph.replay()
    assert step.tokens.item() == -1
    with pytest.raises(ValueError, match="before capturing"):
        requests.add([1], bad_words=[[1] * 20])

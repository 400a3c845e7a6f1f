"""The back end inside SGLang's own sampler and batch metadata, and in real generation."""

import json

import pytest
import torch
from huggingface_hub import snapshot_download

import sampler
from benchmarks import engines
from sampler import reference

engines.prepare_environment()

LENGTH = 3000
MIXED = [
    {"temperature": 0},
    {},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8},
    {"temperature": 1.5, "top_p": 0.5, "min_p": 0.2},
    {"top_k": 5},
]


@pytest.fixture
def logits():
    return 2 * torch.randn(len(MIXED), LENGTH, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def fused():
    return engines.sglang_sampler("fused")


def stock_weights(batch, logits):
    from sglang.srt.layers.sampler import top_k_top_p_min_p_sampling_from_probs_torch as stock

    info = batch.info
    probs = (logits / info.temperatures).softmax(-1)
    filters = (info.top_ks, info.top_ps, info.min_ps, True, None, batch.positions)
    _, kept, ids, _ = stock(probs, *filters, return_filtered_probs=True)
    return torch.zeros_like(probs).scatter_(-1, ids.long(), kept)


def test_a_mixed_seeded_batch_is_one_draw_from_sglangs_own_distribution(fused, logits, monkeypatch):
    calls, sample = [], sampler.sample
    monkeypatch.setattr(sampler, "sample", lambda x, **rest: calls.append(x) or sample(x, **rest))
    batch = engines.SglangBatch(MIXED, LENGTH)
    seeds = batch.info.sampling_seed = torch.tensor([5, 6, -7, 42, 42])
    weights = stock_weights(batch, logits).numpy()
    for position in range(20):
        batch.positions[:] = position
        want = reference.sample(weights, from_logits=False, seed=seeds.numpy(), offset=position)
        assert batch.run(fused, logits)[0].tolist() == want.tolist()
    assert [call is logits for call in calls] == [True] * 20


def test_ranks_that_sglang_seeded_alike_draw_alike(fused, logits):
    from sglang.srt.utils import set_random_seed

    def steps(seed):
        set_random_seed(seed)
        return [tuple(batch.run(fused, logits)[0].tolist()) for _ in range(10)]

    batch = engines.SglangBatch(MIXED, LENGTH)
    assert steps(1) == steps(1) != steps(2)
    assert len(set(steps(1))) == 10


@pytest.mark.parametrize("requests", [MIXED, MIXED[:1] * 5], ids=["mixed", "greedy"])
def test_logprobs_are_sglangs_own(fused, logits, requests):
    stock = engines.sglang_sampler("pytorch")
    batch = engines.SglangBatch(requests, LENGTH)
    tokens, got = batch.run(fused, logits, top_n=3)
    _, want = engines.SglangBatch(requests, LENGTH).run(stock, logits.clone(), top_n=3)
    assert tokens[0] == logits[0].argmax()
    for name in ("next_token_top_logprobs_val", "next_token_top_logprobs_idx"):
        torch.testing.assert_close(getattr(got, name), getattr(want, name))
    logprobs = (logits / batch.info.temperatures).log_softmax(-1)
    torch.testing.assert_close(got.next_token_logprobs, logprobs[range(5), tokens])


def test_sampling_masks_hold_sglangs_own_kept_sets(fused, logits):
    batch = engines.SglangBatch(MIXED, LENGTH)
    rows = batch.info.sampling_mask_batch_indices = torch.tensor([2, 4])
    tokens, output = batch.run(fused, logits.clone())
    weights, masks = stock_weights(batch, logits)[rows], output.sampling_mask_output
    for ids, length, row in zip(masks.token_ids, masks.lengths, weights, strict=True):
        assert sorted(ids[:length].tolist()) == row.nonzero()[:, 0].tolist()
    chosen = weights[range(2), tokens[rows]] / weights.sum(-1)
    torch.testing.assert_close(masks.selected_logprobs, chosen.log())


def test_no_rows_and_bad_rows(fused, logits):
    assert engines.SglangBatch([], LENGTH).run(fused, logits[:0])[0].shape == (0,)
    logits[1] = -torch.inf
    tokens, _ = engines.SglangBatch(MIXED, LENGTH).run(fused, logits)
    assert tokens[:2].tolist() == [logits[0].argmax(), 0]


def test_the_entry_point_adds_a_choice_and_changes_nothing_else(python):
    code = """
import argparse
from sglang.srt.layers import sampler
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs
load_plugins()
parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
chosen = parser.parse_args(["--model-path", "dummy", "--sampling-backend", "fused"])
print(chosen.sampling_backend, *sampler._CUSTOM_SAMPLER_FACTORIES)
"""
    assert python("-c", code).splitlines()[-1] == "fused fused"


GENERATE = """
import json, os, sys
import sampler, sglang

# Counts our calls in SGLang's scheduler process, which imports this script again.
def counted(*given, sample=sampler.sample, **rest):
    with open("calls", "a") as calls:
        calls.write(".")
    return sample(*given, **rest)

sampler.sample = counted
os.environ["SAMPLER_SGLANG"] = "1"

if __name__ == "__main__":
    engine = sglang.Engine(
        model_path=sys.argv[1], device="cpu", dtype="float32", attention_backend="torch_native",
        max_total_tokens=512, context_length=64, disable_overlap_schedule=True, random_seed=11,
    )
    requests = [{"temperature": 0}, {"temperature": 1.2, "top_k": 40, "top_p": 0.9}]
    requests = [request | {"max_new_tokens": 6, "ignore_eos": True} for request in requests]
    prompts = ["The capital of France is"] * 2
    results = engine.generate(prompts, requests, return_logprob=True, top_logprobs_num=40)
    print("results", json.dumps(results), flush=True)
    engine.shutdown()
"""


def test_real_generation_with_gpt2(python, tmp_path):
    model = snapshot_download(
        "openai-community/gpt2", allow_patterns=["*.json", "*.txt", "model.*"]
    )
    (tmp_path / "generate.py").write_text(GENERATE)
    printed = python("generate.py", model).rpartition("results ")[2]
    greedy, drawn = json.loads(printed.splitlines()[0])
    assert len((tmp_path / "calls").read_text()) >= 6
    assert greedy["text"] == " the capital of the French Republic"  # as stock SGLang gives
    assert drawn["text"] != greedy["text"]
    for token, top in zip(
        drawn["output_ids"], drawn["meta_info"]["output_top_logprobs"], strict=True
    ):
        assert token in [entry[1] for entry in top]

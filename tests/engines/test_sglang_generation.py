"""GPT-2 through SGLang's engine."""

import json

from huggingface_hub import snapshot_download

from benchmarks import engines

engines.prepare_environment()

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

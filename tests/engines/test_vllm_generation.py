"""GPT-2 through vLLM's engine, with the attention kernel that build_vllm_attention builds."""

import json

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from benchmarks import engines
from sampler import reference

engines.prepare_environment()

GENERATE = """
import json, os, sys
os.environ.update(SAMPLER_VLLM="1", VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind")
os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", TORCHDYNAMO_DISABLE="1")
import sampler, vllm

used = set()
for name in ("sample", "step", "verify_draft"):
    def noted(*given, name=name, function=getattr(sampler, name), **rest):
        used.add(name)
        return function(*given, **rest)
    setattr(sampler, name, noted)

model, prompts, requests, speculation = json.loads(sys.argv[1])
engine = vllm.LLM(
    model, dtype="float32", max_model_len=64, max_num_seqs=4, max_num_batched_tokens=64,
    kv_cache_memory_bytes=2**27, distributed_executor_backend="uni", enforce_eager=True,
    compilation_config={"custom_ops": ["none"]}, speculative_config=speculation,
)
results = engine.generate(prompts, [vllm.SamplingParams(**each) for each in requests])
print("results", json.dumps([[each.outputs[0].token_ids for each in results], sorted(used)]))
"""


@pytest.mark.parametrize(
    ("speculation", "call"),
    [(None, "step"), ({"method": "ngram", "num_speculative_tokens": 3}, "verify_draft")],
    ids=["plain", "speculative"],
)
def test_gpt2_writes_the_text_of_a_plain_loop(python, speculation, call):
    model = snapshot_download(
        "openai-community/gpt2", allow_patterns=["*.json", "*.txt", "model.*"]
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    prompts = ["The capital of France is"] * 2 + ["a b c d, a b c d, a"]
    requests = [
        {"temperature": 0},
        {"seed": 1, "top_k": 40, "repetition_penalty": 1.3},
        {"seed": 4, "top_k": 20, "top_p": 0.9, "temperature": 0.8},
    ]
    want = []
    for prompt, request in zip(prompts, requests, strict=True):
        text = tokenizer.encode(prompt)
        for _ in range(8):
            logits = network(torch.tensor([text])).logits[0, -1].detach().numpy()
            place = {"history": text, "offset": len(text) - 1, "order": "vllm"}
            text.append(int(reference.sample(logits, **request, **place)))
        want.append(text[-8:])

    requests = [request | {"max_tokens": 8} for request in requests]
    requests[0]["logprobs"] = 1
    printed = python("-c", GENERATE, json.dumps([model, prompts, requests, speculation]))
    got, used = json.loads(printed.rpartition("results ")[2].splitlines()[0])
    assert got == want
    assert call in used

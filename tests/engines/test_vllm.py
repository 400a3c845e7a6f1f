"""The plug-in inside vLLM's own samplers, loaded through its entry point.

The default runner's Triton kernels run in Triton's interpreter, so rows are short.
"""

import numpy as np
import pytest
import torch

import sampler
from benchmarks import engines
from sampler import reference
from sampler.integrations import vllm as plugin

engines.prepare_environment()

LENGTH = 600
FILTERED = [
    {"temperature": 0},
    {"seed": 1},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "seed": -2},
    {"temperature": 1.5, "top_p": 0.9, "min_p": 0.05, "seed": 3},
    {"top_k": 5},
]
EDITED = [
    {"repetition_penalty": 3.0, "top_k": 4, "seed": 4},
    {"temperature": 0, "repetition_penalty": 50.0},
    {"repetition_penalty": 0.5, "temperature": 2.0, "min_p": 0.1},
]


def logits_for(requests, dtype=torch.float32):
    logits = 2 * torch.randn(len(requests), LENGTH, generator=torch.Generator().manual_seed(0))
    logits[:, engines.PROMPT] += 5
    # A slice of a padded vocabulary, as vLLM hands it over.
    return torch.nn.functional.pad(logits, (0, 40), value=99).to(dtype)[:, :LENGTH]


@pytest.fixture(autouse=True)
def eager():
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture
def load_plugins(monkeypatch):
    """Starts vLLM's plug-ins as a new process would, and undoes them afterwards."""
    import vllm.plugins
    import vllm.v1.worker.cpu.shm
    from vllm.v1.worker.cpu.sampler import CPUSampler
    from vllm.v1.worker.gpu.sample.sampler import Sampler

    def load(choice):
        for kind in (Sampler, CPUSampler):
            monkeypatch.setattr(kind, "__init__", kind.__init__)
        monkeypatch.setenv("SAMPLER_VLLM", choice)
        monkeypatch.setattr(vllm.plugins, "plugins_loaded", False)
        vllm.plugins.load_general_plugins()

    return load


@pytest.fixture
def calls(monkeypatch):
    """The logits of each call of `sampler.sample`."""
    seen, sample = [], sampler.sample
    monkeypatch.setattr(sampler, "sample", lambda x, **rest: seen.append(x) or sample(x, **rest))
    return seen


@pytest.fixture(params=["gpu", "cpu"])
def make_batch(request, load_plugins):
    load_plugins("1")
    return lambda requests, **options: engines.VllmBatch(request.param, requests, LENGTH, **options)


def tokens_of(output):
    return output.sampled_token_ids[:, 0].tolist()


@pytest.mark.parametrize("requests", [FILTERED, FILTERED + EDITED], ids=["filtered", "edited"])
def test_a_mixed_batch_is_one_draw_from_vllms_own_distribution(make_batch, calls, requests):
    batch, logits = make_batch(requests), logits_for(requests)
    stock = batch.sampler.apply_sampling_params(logits, *batch.inputs()).numpy()
    seeds = batch.sampler.sampling_states.seeds
    seeds = np.asarray(getattr(seeds, "np", seeds))[batch.batch.idx_mapping_np]
    temperature = [request.get("temperature") != 0 for request in requests]
    for position in range(2, 8):
        batch.set_position(position)
        want = reference.sample(
            stock, temperature=np.float32(temperature), seed=seeds, offset=position
        )
        assert tokens_of(batch.run(logits)) == want.tolist()
    assert len(calls) == 6
    assert (calls[0] is logits) == (requests is FILTERED)
    assert torch.equal(logits, logits_for(requests))


def test_a_seeded_request_ignores_its_neighbours_and_dtype(make_batch):
    logits = logits_for(FILTERED, torch.bfloat16)
    crowd, alone = make_batch([*EDITED, FILTERED[3], {}]), make_batch(FILTERED[3:4])
    for position in range(2, 8):
        crowd.set_position(position)
        alone.set_position(position)
        assert tokens_of(crowd.run(logits))[3:4] == tokens_of(alone.run(logits[3:4].float()))


def test_a_slot_forgets_its_last_requests_edits(make_batch, calls):
    batch, logits = make_batch(EDITED[1:2]), logits_for([{}])
    favourite = engines.PROMPT[0]
    logits[0, favourite] = 20
    assert tokens_of(batch.run(logits)) != [favourite]
    batch.put(0, {"temperature": 0})
    assert tokens_of(batch.run(logits)) == [favourite]
    assert calls[1] is logits


def test_bias_and_allowed_ids_still_apply(load_plugins):
    load_plugins("1")
    requests = [{"logit_bias": {9: 50.0}}, {"allowed_token_ids": [500], "top_k": 3}]
    assert tokens_of(engines.VllmBatch("gpu", requests, LENGTH).run(logits_for(requests))) == [
        9,
        500,
    ]


def test_on_a_cpu_platform_the_samplers_still_get_vllms_cpu_helpers(python):
    code = """
import os
os.environ.update(SAMPLER_VLLM="1", VLLM_TARGET_DEVICE="cpu")
from vllm.plugins import load_general_plugins
load_general_plugins()
from vllm.v1.worker.cpu import shm
from vllm.v1.worker.gpu.sample import penalties, sampler
print(hasattr(sampler.Sampler.__init__, "__wrapped__"))
print(penalties.async_tensor_h2d is shm.async_tensor_h2d)
"""
    assert python("-c", code).split()[-2:] == ["True", "True"]


@pytest.mark.parametrize("mode", ["raw_logprobs", "processed_logprobs", "processed_logits"])
def test_logprobs_are_vllms_own(make_batch, mode):
    requests = [request | {"logprobs": 3} for request in FILTERED + EDITED]
    batch, logits = make_batch(requests, logprobs_mode=mode), logits_for(requests)
    got = batch.run(logits).logprobs_tensors
    if mode != "raw_logprobs":
        logits = batch.sampler.apply_sampling_params(logits, *batch.inputs())
    want = logits if mode == "processed_logits" else logits.log_softmax(-1)
    torch.testing.assert_close(got.logprobs, want.gather(-1, got.logprob_token_ids.long()))
    torch.testing.assert_close(got.logprobs[:, 1:], want.topk(3).values)


def test_a_bad_row_gets_a_token_in_range_and_spares_the_rest(make_batch):
    batch, logits = make_batch(FILTERED), logits_for(FILTERED)
    clean = tokens_of(batch.run(logits))
    logits[1] = torch.nan
    assert tokens_of(batch.run(logits)) == [clean[0], 0, *clean[2:]]


def test_installing_alone_changes_nothing(load_plugins, calls):
    load_plugins("")
    logits = logits_for([{}])
    output = engines.VllmBatch("gpu", [{"temperature": 0}], LENGTH).run(logits)
    assert tokens_of(output) == [logits.argmax()]
    assert not calls


def test_unknown_internals_are_refused(load_plugins, monkeypatch):
    from vllm.v1.worker.gpu.sample.sampler import Sampler

    with pytest.raises(ValueError, match="SAMPLER_VLLM must be 0 or 1"):
        load_plugins("yes")
    with monkeypatch.context() as another_release:
        another_release.setattr(plugin, "KNOWN_RELEASE", "0.3")
        with pytest.raises(RuntimeError, match=r"vLLM 0\.3, but not those of this vLLM 0\.36"):
            load_plugins("1")
    monkeypatch.setattr(Sampler, "sample", lambda self, logits, batch: None)
    with pytest.raises(RuntimeError, match="unset SAMPLER_VLLM"):
        load_plugins("1")

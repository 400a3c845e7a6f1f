"""The plug-in inside vLLM's own samplers, loaded through its entry point.

The default runner's Triton kernels run in Triton's interpreter, so rows are short.
"""

import dataclasses
import itertools

import numpy as np
import pytest
import torch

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
    {"frequency_penalty": 1.5, "presence_penalty": -0.5, "seed": 5},
]
BIASED = [{"logit_bias": {9: 6.0, 2: -3.0}, "repetition_penalty": 2.0}, {"logit_bias": {4: 7.0}}]
LIMITED = [{"allowed_token_ids": [2, 9, 500], "logit_bias": {9: 3.0}}, {"allowed_token_ids": [7]}]
NO_STOP_YET = [{"min_tokens": 9, "stop_token_ids": [1, 2], "presence_penalty": 1.0}]
SO_FAR = [*engines.PROMPT, 2, 2, 8]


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
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    def load(choice):
        for kind in (Sampler, CPUSampler, RejectionSampler):
            monkeypatch.setattr(kind, "__init__", kind.__init__)
        monkeypatch.setenv("SAMPLER_VLLM", choice)
        monkeypatch.setattr(vllm.plugins, "plugins_loaded", False)
        vllm.plugins.load_general_plugins()

    return load


@pytest.fixture(params=["gpu", "cpu"])
def make_batch(request, load_plugins):
    load_plugins("1")
    return lambda requests, **options: engines.VllmBatch(request.param, requests, LENGTH, **options)


def tokens_of(output):
    return output.sampled_token_ids[:, 0].tolist()


def assert_draws_from_stock(batch, requests, logits):
    stock = batch.sampler.apply_sampling_params(logits, *batch.inputs()).numpy()
    seeds = batch.sampler.sampling_states.seeds
    seeds = np.asarray(getattr(seeds, "np", seeds))[batch.batch.idx_mapping_np]
    temperature = np.float32([request.get("temperature") != 0 for request in requests])
    for position in range(5, 11):
        batch.set_position(position)
        want = reference.sample(stock, temperature=temperature, seed=seeds, offset=position)
        assert tokens_of(batch.run(logits)) == want.tolist()
    assert torch.equal(logits, logits_for(requests))


@pytest.mark.parametrize("requests", [FILTERED, FILTERED + EDITED], ids=["filtered", "edited"])
def test_a_mixed_batch_is_one_draw_from_vllms_own_distribution(make_batch, calls, requests):
    logits = logits_for(requests)
    assert_draws_from_stock(make_batch(requests, tokens=SO_FAR), requests, logits)
    assert [call.logits is logits for call in calls] == [True] * 6
    assert ("history" in calls[0].keywords) == (requests is not FILTERED)


@pytest.mark.parametrize(
    ("requests", "fused"),
    [
        (BIASED + FILTERED, {"bias", "history"}),
        (LIMITED, {"bias", "allowed_ids"}),
        (LIMITED + BIASED, {"history"}),
        (NO_STOP_YET + BIASED, {"history"}),
    ],
    ids=["bias", "all limited", "some limited", "min_tokens"],
)
def test_edits_are_fused_where_the_tables_allow(load_plugins, calls, requests, fused):
    load_plugins("1")
    batch, logits = engines.VllmBatch("gpu", requests, LENGTH, SO_FAR), logits_for(requests)
    assert_draws_from_stock(batch, requests, logits)
    assert calls[0].keywords.keys() & {"bias", "history", "allowed_ids"} == fused
    assert (calls[0].logits is logits) == ("bias" in fused)


def test_a_custom_processor_comes_after_the_penalties(load_plugins):
    class Squared:
        def add_request(self, slot, params):
            return True

        def apply_staged_writes(self):
            pass

        def apply(self, logits, context):
            return logits.square_()

    load_plugins("1")
    batch = engines.VllmBatch("gpu", EDITED, LENGTH, SO_FAR, custom_logits_processors=[Squared()])
    assert_draws_from_stock(batch, EDITED, logits_for(EDITED))


def test_a_seeded_request_ignores_its_neighbours_and_dtype(make_batch):
    logits = logits_for(FILTERED, torch.bfloat16)
    crowd, alone = make_batch([*EDITED[:3], FILTERED[3], {}]), make_batch(FILTERED[3:4])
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
    assert "history" not in calls[1].keywords


def test_a_slot_forgets_its_last_requests_bias(load_plugins):
    load_plugins("1")
    wide = {"temperature": 0, "logit_bias": {8: 1.0, 9: 50.0}}
    batch, logits = engines.VllmBatch("gpu", [wide, wide], LENGTH), logits_for([{}, {}])
    batch.put(0, {"temperature": 0, "logit_bias": {7: 30.0}})
    assert tokens_of(batch.run(logits)) == [7, 9]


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


@pytest.mark.parametrize(
    ("mode", "requests", "made"),
    [
        ("raw_logprobs", FILTERED + EDITED, ["step"]),
        ("processed_logprobs", [*FILTERED[1:], EDITED[0], {"top_k": 2}], ["step"]),
        ("processed_logprobs", FILTERED + EDITED, ["sample", "logprobs"]),
        ("processed_logits", FILTERED + EDITED, ["sample", "mask_logits"]),
    ],
    ids=["raw", "processed", "processed and greedy", "logits"],
)
def test_logprobs_are_vllms_own(make_batch, calls, mode, requests, made):
    requests = [request | {"logprobs": 3} for request in requests]
    batch, logits = make_batch(requests, logprobs_mode=mode), logits_for(requests)
    output = batch.run(logits)
    assert [call.name for call in calls] == made
    if mode != "raw_logprobs":
        logits = batch.sampler.apply_sampling_params(logits, *batch.inputs())
    want = logits if mode == "processed_logits" else logits.log_softmax(-1)
    ids, scores, ranks = output.logprobs_tensors[:3]
    assert ids[:, 0].tolist() == tokens_of(output)
    assert all(len(set(row)) == 3 for row in ids[:, 1:].tolist())
    torch.testing.assert_close(scores, want.gather(-1, ids.long()))
    torch.testing.assert_close(scores[:, 1:], want.topk(3).values)
    assert torch.equal(ranks, (logits >= logits.gather(-1, ids[:, :1].long())).sum(-1))


def test_raw_logprobs_ignore_the_edits_that_vllm_makes(load_plugins):
    load_plugins("1")
    requests = [LIMITED[0] | {"logprobs": 2}, {}]
    logits = logits_for(requests)
    ids, scores = engines.VllmBatch("gpu", requests, LENGTH).run(logits).logprobs_tensors[:2]
    torch.testing.assert_close(scores, logits.log_softmax(-1).gather(-1, ids))
    assert ids[0, 0] in (2, 9, 500)


def test_sampling_masks_come_from_the_same_call(make_batch, calls):
    requests = [FILTERED[2] | {"logprobs": 1}, FILTERED[4], EDITED[0]]
    batch = make_batch(requests, logprobs_mode="processed_logprobs", return_sampling_mask=True)
    logits = logits_for(requests)
    batch.batch.seq_lens[1] = 1  # still reading its prompt
    output = batch.run(logits)
    assert [call.name for call in calls] == ["step"]
    ids, starts = output.sampling_mask_tensors.tolists(output.num_sampled.numpy())[:2]
    stock = batch.sampler.apply_sampling_params(logits, *batch.inputs())
    stock[1] = -torch.inf
    for got, row in zip(np.split(ids, starts[1:-1]), stock, strict=True):
        assert sorted(got) == row.isfinite().nonzero()[:, 0].tolist()
    assert output.logprobs_tensors.logprobs.shape == (3, 2)


STEPS = 3


def speculate(batch, logits, drafts, draft_logits=None, **config):
    """Runs vLLM's rejection sampler on each request's draft, and its rows of `logits`."""
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    batch.states.prefill_len.gpu[:] = len(engines.PROMPT)  # or the drafts are placeholders
    widths = torch.tensor([len(draft) + 1 for draft in drafts])
    places = torch.cat([torch.arange(width) for width in widths])
    starts = torch.nn.functional.pad(widths.cumsum(0), (1, 0)).int()
    inputs = dataclasses.replace(
        batch.batch,
        input_ids=torch.tensor([t for draft in drafts for t in (SO_FAR[-1], *draft)]).int(),
        positions=len(SO_FAR) - 1 + places,
        seq_lens=(len(SO_FAR) - 1 + widths).int(),
        logits_indices=torch.arange(len(places)),
        expanded_idx_mapping=batch.batch.idx_mapping.repeat_interleave(widths),
        expanded_local_pos=places.int(),
        cu_num_logits=starts,
        cu_num_logits_np=starts.numpy(),
    )
    defaults = {"num_speculative_tokens": STEPS, "rejection_sample_method": "standard"}
    verifier = RejectionSampler(batch.sampler, Settings(defaults | config), engines.CPU)
    rows = torch.cat([each[:width] for each, width in zip(logits, widths, strict=True)])
    return verifier(rows, inputs, draft_logits)


class Settings(dict):
    __getattr__ = dict.get


@pytest.mark.parametrize("mode", ["raw_logprobs", "processed_logprobs"])
@pytest.mark.parametrize("lengths", [[3, 3, 3, 3], [3, 0, 2, 3]], ids=["equal", "ragged"])
def test_speculation_gives_plain_decoding_s_tokens(load_plugins, calls, lengths, mode):
    load_plugins("1")
    requests = [EDITED[3], FILTERED[2], BIASED[0] | {"seed": 6}, EDITED[1] | {"logprobs": 0}]
    logits = logits_for([{}] * 16).unflatten(0, (4, STEPS + 1))
    plain, logprobs = [[] for _ in requests], [[] for _ in requests]
    for (row, request), step in itertools.product(enumerate(requests), range(STEPS + 1)):
        asking = [request | {"logprobs": 0}]
        alone = engines.VllmBatch("gpu", asking, LENGTH, SO_FAR + plain[row], logprobs_mode=mode)
        output = alone.run(logits[row, step, None])
        plain[row] += tokens_of(output)
        logprobs[row].append(output.logprobs_tensors.logprobs.item())

    drafts = [text[:length] for text, length in zip(plain, lengths, strict=True)]
    drafts[3][1] += 1
    calls.clear()
    batch = engines.VllmBatch("gpu", requests, LENGTH, SO_FAR, logprobs_mode=mode)
    output = speculate(batch, logits, drafts)
    counts = [length + 1 for length in lengths[:3]] + [2]
    assert output.num_sampled.tolist() == counts
    scores = output.logprobs_tensors
    for row, (count, start) in enumerate(zip(counts, scores.cu_num_generated_tokens, strict=False)):
        assert output.sampled_token_ids[row, :count].tolist() == plain[row][:count]
        got = scores.logprobs[start : start + count, 0].tolist()
        assert got == pytest.approx(logprobs[row][:count], abs=1e-4)
    in_a_block = min(lengths) == STEPS and mode == "raw_logprobs"
    assert calls[0].name == ("verify_draft" if in_a_block else "sample")


def test_limits_hold_at_every_position_of_a_draft(load_plugins):
    load_plugins("1")
    batch = engines.VllmBatch("gpu", LIMITED, LENGTH, SO_FAR)
    output = speculate(batch, logits_for([{}] * 8).unflatten(0, (2, 4)), [[3, 3, 3], [7, 7, 7]])
    assert output.num_sampled.tolist() == [1, 4]
    assert output.sampled_token_ids[1].tolist() == [7] * 4


def test_sampled_drafts_stay_with_vllm_unless_a_request_has_a_seed(load_plugins, monkeypatch):
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler

    def stock(*_, **__):
        raise LookupError

    load_plugins("1")
    monkeypatch.setattr(rejection_sampler, "rejection_sample", stock)

    def run(request, **options):
        batch = engines.VllmBatch("gpu", [request | {"top_k": 1}], LENGTH, SO_FAR)
        return speculate(batch, torch.eye(LENGTH)[None, 5:9], [[5, 6, 7]], **options)

    assert run({"seed": 1}, draft_logits=object()).num_sampled == 4
    with pytest.raises(LookupError):
        run({}, draft_logits=object())
    with pytest.raises(LookupError):
        run({"seed": 1}, rejection_sample_method="fly", fly_window_size=2)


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

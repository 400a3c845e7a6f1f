"""The back end inside SGLang's own sampler and batch metadata."""

from types import SimpleNamespace

import pytest
import torch

from benchmarks import engines
from sampler import reference
from sampler.integrations import sglang as plugin

engines.prepare_environment()

LENGTH = 3000
MIXED = [
    {"temperature": 0},
    {},
    {"temperature": 0.7, "top_k": 20, "top_p": 0.8},
    {"temperature": 1.5, "top_p": 0.5, "min_p": 0.2},
    {"top_k": 5},
]
SEEDS = [5, 6, 7, 42, 42]
SEEDED = [request | {"sampling_seed": seed} for request, seed in zip(MIXED, SEEDS, strict=True)]


@pytest.fixture(autouse=True)
def eager():
    with torch.compiler.set_stance("force_eager"):
        yield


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


def test_a_mixed_seeded_batch_is_one_draw_from_sglangs_own_distribution(fused, logits, calls):
    batch = engines.SglangBatch(SEEDED, LENGTH)
    weights = stock_weights(batch, logits).numpy()
    for position in range(20):
        batch.positions[:] = position
        want = reference.sample(weights, from_logits=False, seed=SEEDS, offset=position)
        assert batch.run(fused, logits)[0].tolist() == want.tolist()
    assert [call.logits is logits for call in calls] == [True] * 20


def test_ranks_that_sglang_seeded_alike_draw_alike(fused, logits):
    from sglang.srt.utils import set_random_seed

    def steps(seed):
        set_random_seed(seed)
        return [tuple(batch.run(fused, logits)[0].tolist()) for _ in range(10)]

    batch = engines.SglangBatch(MIXED, LENGTH)
    assert steps(1) == steps(1) != steps(2)
    assert len(set(steps(1))) == 10


@pytest.mark.parametrize(
    ("requests", "made"),
    [
        (MIXED, ["sample", "logprobs"]),
        (MIXED[:1] * 5, ["step"]),
        ([{"temperature": 0.5}, {}, {}, {}, {"temperature": 2}], ["step"]),
    ],
    ids=["mixed", "greedy", "unfiltered"],
)
def test_logprobs_are_sglangs_own(fused, logits, calls, requests, made):
    stock = engines.sglang_sampler("pytorch")
    batch = engines.SglangBatch(requests, LENGTH)
    tokens, got = batch.run(fused, logits, top_n=3)
    assert [call.name for call in calls] == made
    _, want = engines.SglangBatch(requests, LENGTH).run(stock, logits.clone(), top_n=3)
    for name in ("next_token_top_logprobs_val", "next_token_top_logprobs_idx"):
        torch.testing.assert_close(getattr(got, name), getattr(want, name))
    logprobs = (logits / batch.info.temperatures).log_softmax(-1)
    torch.testing.assert_close(got.next_token_logprobs, logprobs[range(5), tokens])


@pytest.mark.parametrize(
    ("rows", "made"),
    [([2, 4], ["sample", "logprobs"]), (list(range(5)), ["step"])],
    ids=["some", "all"],
)
def test_sampling_masks_hold_sglangs_own_kept_sets(fused, logits, calls, rows, made):
    batch = engines.SglangBatch(MIXED, LENGTH)
    for row in rows:
        batch.requests[row].return_sampling_mask = True
    batch.requests[4].sampling_logprobs_mode = "support"
    batch.launch()
    tokens, output = batch.run(fused, logits)
    assert [call.name for call in calls] == made
    weights, masks = stock_weights(batch, logits)[rows], output.sampling_mask_output
    for ids, length, row in zip(masks.token_ids, masks.lengths, weights, strict=True):
        assert sorted(ids[:length].tolist()) == row.nonzero()[:, 0].tolist()
    logprobs = (weights / weights.sum(-1, keepdim=True)).log()
    torch.testing.assert_close(masks.selected_logprobs, logprobs[range(len(rows)), tokens[rows]])
    torch.testing.assert_close(masks.support_logprobs[0, :5], logprobs[-1].topk(5).values)
    assert not masks.statuses.any()


def test_a_mask_that_is_too_wide_or_bad_says_so(fused, logits):
    batch = engines.SglangBatch(MIXED, LENGTH)
    for request in batch.requests:
        request.return_sampling_mask = True
    batch.launch()
    fused.sampling_mask_max_tokens = 500
    logits[4] = torch.nan
    masks = batch.run(fused, logits)[1].sampling_mask_output
    assert masks.statuses.tolist() == [0, 1, 0, 0, 2]
    assert masks.lengths[1] == 500


def run_pipeline(batch, sampler, logits, chosen_ids=None):
    """A whole step, with SGLang's stages before the sampler."""
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

    forward = SimpleNamespace(
        sampling_info=batch.info,
        return_logprob=True,
        top_logprobs_nums=[4] * len(logits),
        token_ids_logprobs=[chosen_ids] * len(logits),
        positions=batch.positions,
        forward_mode=ForwardMode.DECODE,
    )
    batch.output.next_token_logits = logits.clone()
    pipeline = SamplingPipeline(sampler, None)
    return pipeline.sample(batch.output, forward, observer=None, graph_token_ids=None)


def one_of(words):
    """A grammar that allows these ids, in a vocabulary that spells each id in decimal."""
    import xgrammar
    from sglang.srt.constrained.xgrammar_backend import XGrammarGrammar

    vocabulary = xgrammar.TokenizerInfo([f"<{n}>" for n in range(LENGTH)], stop_token_ids=[0])
    rule = "|".join(f"<{word}>" for word in words)
    compiled = xgrammar.GrammarCompiler(vocabulary, max_threads=1).compile_regex(rule)
    return XGrammarGrammar(xgrammar.GrammarMatcher(compiled), LENGTH, compiled, None)


@pytest.mark.parametrize("chosen_ids", [None, [7, 8]])
def test_a_grammar_is_fused_beside_sglangs_own_bias_and_penalties(fused, logits, calls, chosen_ids):
    requests = [*SEEDED[:3], SEEDED[3] | {"logit_bias": {"9": 4.0, "10": 50.0}}, SEEDED[4]]
    requests[0] = requests[0] | {"frequency_penalty": 2.0}
    ours, stock = (engines.SglangBatch(requests, LENGTH) for _ in range(2))
    for batch in ours, stock:
        for row in (0, 3, 4):
            batch.requests[row].grammar = one_of([7, 9, 11])
        batch.requests[4].return_sampling_mask = True
        batch.launch()
        batch.info.penalties.commit(torch.full((5,), 7))
    logits[0, [7, 9]] = torch.tensor([21.0, 20.0])
    tokens = run_pipeline(ours, fused, logits, chosen_ids)
    assert all("allowed" in call.keywords for call in calls)
    stock.info.sampling_seeds = None  # its seeded draw needs a kernel that the wheel lacks
    run_pipeline(stock, engines.sglang_sampler("pytorch"), logits, chosen_ids)
    assert tokens[0] == 9
    assert {*tokens[3:].tolist()} <= {7, 9, 11}
    for name in ("top_logprobs_val", "token_ids_logprobs_val"):
        got, want = (getattr(batch.output, f"next_token_{name}") for batch in (ours, stock))
        torch.testing.assert_close(got, want)
    assert len(ours.output.next_token_top_logprobs_idx[0].unique()) == 4
    assert sorted(ours.output.sampling_mask_output.token_ids[0, :3].tolist()) == [7, 9, 11]


@pytest.fixture
def speculation(monkeypatch):
    """SGLang's settings for speculation, as our hooks and its own seeding see them."""
    from sglang.srt.sampling import sampling_params_pool

    from sampler.integrations import _sglang_hooks

    settings = SimpleNamespace(
        speculative_algorithm="EAGLE",
        speculative_accept_threshold_single=1.0,
        speculative_accept_threshold_acc=1.0,
        speculative_use_rejection_sampling=False,
    )
    for module in (_sglang_hooks, sampling_params_pool):
        monkeypatch.setattr(module, "get_spec", lambda: settings)
    return settings


def test_seeds_are_kept_where_we_verify(fused, speculation):
    assert engines.SglangBatch(SEEDED, LENGTH).info.sampling_seeds.tolist() == SEEDS
    assert engines.SglangBatch(MIXED, LENGTH).info.sampling_seeds is None
    speculation.speculative_algorithm = "DFLASH"
    assert engines.SglangBatch(SEEDED, LENGTH).info.sampling_seeds is None


@pytest.mark.parametrize("branches", [1, 2])
def test_speculation_gives_plain_decoding_s_tokens(fused, speculation, calls, branches):
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.speculative.eagle_info import EagleVerifyInput
    from sglang.srt.speculative.eagle_worker_common import accept_draft_tree

    if branches == 1:
        path, child, sibling = [0, 1, 2], [1, 2, -1], [-1, -1, -1]
    else:
        path, child, sibling = [0, 2, 4], [1, 3, 4, -1, -1], [-1, 2, -1, -1, -1]
    size, batch = len(child), engines.SglangBatch(SEEDED, LENGTH)
    logits = 2 * torch.randn(5, size, LENGTH, generator=torch.Generator().manual_seed(1))
    plain = []
    for depth, node in enumerate(path):
        batch.positions[:] = 10 + depth
        plain.append(batch.run(fused, logits[:, node])[0])
    plain = torch.stack(plain, -1)

    drafts = torch.full((5, size), LENGTH + 7)
    drafts[:, path[1:]] = plain[:, :-1]
    drafts[1, path[1]] += 1
    drafts[2, path[2]] += 1
    tree = EagleVerifyInput.create_idle_input(branches, 2, size, "cpu")
    tree.draft_token, tree.retrieve_index = drafts.flatten(), torch.arange(5 * size).view(5, size)
    tree.retrieve_next_token = torch.tensor([child] * 5)
    tree.retrieve_next_sibling = torch.tensor([sibling] * 5)
    scheduled = SimpleNamespace(
        device="cpu", forward_mode=ForwardMode.TARGET_VERIFY, seq_lens=torch.full((5,), 10)
    )
    accept = accept_draft_tree(
        scheduled,
        logits.flatten(0, 1),
        batch.info,
        watermark=False,
        verify_input=tree,
        logits_output=batch.output,
        speculative_runtime_hooks=None,
    )
    assert calls[-1].name == "verify_tree"
    assert accept.accept_lens.tolist() == [3, 1, 2, 3, 3]
    stands = accept.accept_mask()
    assert torch.equal(accept.accept_tokens()[stands], plain[stands])
    assert torch.equal(accept.accept_index, tree.retrieve_index[:, path].where(stands, -1))


def test_unknown_internals_are_refused(monkeypatch):
    from sglang.srt.layers.sampler import Sampler
    from sglang.srt.speculative import eagle_utils

    changes = [
        (plugin, "KNOWN_RELEASE", "0.5"),
        (Sampler, "forward", lambda self, batch: None),
        (eagle_utils, "_tree_accept", lambda tree: None),
    ]
    for change in changes:
        with monkeypatch.context() as another_release:
            another_release.setattr(*change)
            with pytest.raises(RuntimeError, match=r"not those of this SGLang 1\.0"):
                engines.sglang_sampler("fused")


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

"""Wraps the parts of SGLang that its registry of samplers does not reach.

They are installed only in a process that has chosen our back end.
"""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from sglang.srt.layers.sampler import Sampler
from sglang.srt.runtime_context import get_spec
from sglang.srt.sampling import sampling_params_pool
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo
from sglang.srt.sampling.sampling_pipeline import SamplingPipeline
from sglang.srt.speculative import eagle_utils, spec_utils
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from torch import Tensor

import sampler

from ._internals import overrides_fit
from ._sglang_sampler import FusedSampler, filters, key


def _defer_grammars(
    stock: Any,
    self: Any,
    logits_output: Any,
    forward_batch: Any,
    *,
    observer: Any,
    graph_token_ids: Any,
    **rest: Any,
) -> Any:
    """Hides the grammars from SGLang's stages, and hands their bitmask to our sampler.

    A ban gives the same result before or after the penalties and the bias, but not so for the
    later stages.
    """
    info = forward_batch.sampling_info
    if (
        info.grammars
        and isinstance(self.sampler, FusedSampler)
        and not (info.facts.custom_logit_processor or info.facts.sanitize)
        and self.watermark is observer is graph_token_ids is None
        and self.sampler.rl_on_policy_target is None
    ):
        mask = build_grammar_mask(info.grammars, vocab_size=info.vocab_size, device=info.device)
        edits = {"allowed": mask.vocab_mask}
        if mask.vocab_mask.dtype != torch.int32:  # Outlines has booleans of the opposite sense
            mask.apply(logits_output.next_token_logits)
            edits = {}
        forward_batch = copy.copy(forward_batch)
        forward_batch.sampling_info = dataclasses.replace(info, grammars=None)
        forward_batch.sampling_info.deferred = info, edits
    options = {"observer": observer, "graph_token_ids": graph_token_ids}
    return stock(self, logits_output, forward_batch, **options, **rest)


def _keep_seeds(stock: Any, has_seed: Any, top_ks: Any) -> Any:
    """SGLang drops seeds under speculation, as its drafts are unseeded. Ours need not be."""
    algorithm = SpeculativeAlgorithm.from_string(get_spec().speculative_algorithm)
    if algorithm.is_eagle() or algorithm.is_standalone() or algorithm.is_ngram():
        return bool((has_seed & (top_ks > 1)).any())
    return stock(has_seed, top_ks)


def _is_ours_to_verify(info: Any) -> bool:
    # SGLang's own graphs, which take no seeded batch, pass a stand-in for the info.
    if not isinstance(info, SamplingBatchInfo) or info.facts.all_greedy:
        return False
    spec = get_spec()
    thresholds = spec.speculative_accept_threshold_single, spec.speculative_accept_threshold_acc
    if min(thresholds) < 1 or spec_utils.SIMULATE_ACC_LEN > 0:  # inexact by request
        return False
    # SGLang accepts more of a sampled draft, by its probabilities, but no seed survives that.
    return info.facts.seeded or not spec.speculative_use_rejection_sampling


def _verify_tree(
    stock: Any,
    *,
    verify_input: Any,
    batch: Any,
    next_token_logits: Tensor,
    vocab_shard: Any,
    sampling_info: Any,
    candidates: Tensor,
    watermark: bool,
    **rest: Any,
) -> Any:
    """Returns a token for each row of logits, and each request's count and path through those."""
    tree, logits, info = verify_input, next_token_logits, sampling_info
    if watermark or vocab_shard is not None or not _is_ours_to_verify(info):
        given = {"verify_input": tree, "batch": batch, "next_token_logits": logits}
        given |= {"vocab_shard": vocab_shard, "sampling_info": info, "candidates": candidates}
        return stock(**given, watermark=watermark, **rest)

    size = candidates.shape[1]
    if tree.tree_topk == 1:
        parents = torch.arange(-1, size - 1, device=logits.device)
    else:
        parents = sampler.parents_from_links(tree.retrieve_next_token, tree.retrieve_next_sibling)
    # A drafter may propose an id that the target lacks, which can never be drawn.
    parents = parents.where(candidates == candidates.clamp(0, logits.shape[-1] - 1), -1)
    tokens, count, nodes = sampler.verify_tree(
        torch.unflatten(logits, 0, candidates.shape),
        candidates,
        parents,
        temperature=info.temperatures,
        **filters(info),
        **key(info, batch.seq_lens),
    )
    path = tree.retrieve_index.gather(-1, nodes.clamp(min=0)).where(nodes >= 0, -1)
    by_row = tokens.new_zeros(len(logits) + 1)  # the last takes the padding
    by_row[path] = tokens
    path = torch.nn.functional.pad(path, (0, tree.max_tree_depth - size), value=-1)
    return by_row[:-1].int(), count.int(), path.int()


_HOOKS: list[tuple[Any, str, Callable[..., Any]]] = [
    (SamplingPipeline, "sample", _defer_grammars),
    (sampling_params_pool, "_any_row_with_seed", _keep_seeds),
    (eagle_utils, "_tree_accept", _verify_tree),
]


def fit() -> bool:
    """Whether SGLang still has every function and parameter that we name."""

    def names(function: Any) -> set[str]:
        return set(inspect.signature(function).parameters) - {"stock", "rest"}

    return overrides_fit(Sampler, FusedSampler, FusedSampler.OVERRIDES) and all(
        hasattr(owner, name) and names(hook) <= names(getattr(owner, name))
        for owner, name, hook in _HOOKS
    )


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    stock = getattr(owner, name)

    @wraps(stock)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(stock, *args, **kwargs)

    setattr(owner, name, hooked)


@cache
def install() -> None:
    """Cached, as a drafter has a sampler of its own in the same process."""
    for hook in _HOOKS:
        _wrap(*hook)

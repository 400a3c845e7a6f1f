"""sampler's functions as PyTorch operators, so that `torch.compile(fullgraph=True)` traces them.

They take the same arguments as in `sampler`, as tensors or Python scalars. Buffers, devices and
streams are the compiler's to choose, so any `out`, `device` and `stream` are refused.
"""

from typing import Any, cast

import torch
from torch import Tensor

from .._autograd import packed
from .._results import Step, Verified, VerifiedTree
from ._operators import call

__all__ = [
    "log_softmax",
    "logprobs",
    "logprobs_backward",
    "mask_logits",
    "masked_probs",
    "sample",
    "softmax",
    "step",
    "verify_draft",
    "verify_tree",
]


def _call(function: str, logits: Tensor, options: dict[str, Any]) -> Any:
    if options.get("xtc_probability") is not None:  # whose coin is a draw too
        options = _seeded(logits, options)
    given = {name: value for name, value in options.items() if value is not None}
    if "tokens" in given and isinstance(given["tokens"], int):
        given["tokens"] = logits.new_full((), given["tokens"], dtype=torch.int64)
    return packed(function, call(function, {"logits": logits, **given}), given)


def _seeded(logits: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """Draws a missing seed inside the graph: the operators are pure, so equal calls are merged."""
    if options.get("seed") is not None or options.get("uniform") is not None:
        return options
    # As the offset, a random tensor on the device also lets a CUDA graph be replayed.
    return options | {"seed": 0, "offset": torch.randint(2**62, (), device=logits.device)}


def sample(logits: Tensor, **options: Any) -> Any:
    """`sampler.sample`. With no `seed` or `uniform`, `torch.manual_seed` governs the draws."""
    return _call("sample", logits, _seeded(logits, options))


def masked_probs(logits: Tensor, **options: Any) -> Tensor:
    """`sampler.masked_probs`."""
    return cast(Tensor, _call("masked_probs", logits, options))


def mask_logits(logits: Tensor, **options: Any) -> Tensor:
    """`sampler.mask_logits`."""
    return cast(Tensor, _call("mask_logits", logits, options))


def softmax(x: Tensor, **options: Any) -> Tensor:
    """`sampler.softmax`."""
    return cast(Tensor, _call("softmax", x, options))


def log_softmax(x: Tensor, **options: Any) -> Tensor:
    """`sampler.log_softmax`."""
    return cast(Tensor, _call("log_softmax", x, options))


def logprobs(logits: Tensor, tokens: Tensor, **options: Any) -> Any:
    """`sampler.logprobs`."""
    return _call("logprobs", logits, options | {"tokens": tokens})


def logprobs_backward(logits: Tensor, tokens: Tensor, saved: Tensor, **options: Any) -> Tensor:
    """`sampler.logprobs_backward`."""
    given = options | {"tokens": tokens, "saved": saved}
    return cast(Tensor, _call("logprobs_backward", logits, given))


def step(logits: Tensor, **options: Any) -> Step[Tensor]:
    """`sampler.step`. With no `seed`, `torch.manual_seed` governs the draws."""
    return cast("Step[Tensor]", _call("step", logits, _seeded(logits, options)))


def verify_draft(
    target_logits: Tensor, draft_tokens: Tensor, draft_probs: Tensor | None = None, **options: Any
) -> Verified[Tensor]:
    """`sampler.verify_draft`. With no `seed`, `torch.manual_seed` governs the draws."""
    draft = {"draft_tokens": draft_tokens, "draft_probs": draft_probs}
    given = _seeded(target_logits, options | draft)
    return cast("Verified[Tensor]", _call("verify_draft", target_logits, given))


def verify_tree(
    target_logits: Tensor, draft_tokens: Tensor, parents: Tensor, **options: Any
) -> VerifiedTree[Tensor]:
    """`sampler.verify_tree`. With no `seed`, `torch.manual_seed` governs the draws."""
    given = _seeded(target_logits, options | {"draft_tokens": draft_tokens, "parents": parents})
    return cast("VerifiedTree[Tensor]", _call("verify_tree", target_logits, given))

"""sampler's functions as PyTorch operators, so that `torch.compile(fullgraph=True)` traces them.

They take the same arguments as in `sampler`, as tensors or Python scalars. Buffers, devices and
streams are the compiler's to choose, so `out`, `out_dist`, `device` and `stream` are refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import sampler
from sampler import Logprobs, Step, Verified, VerifiedTree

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

# A setting may be a tensor or a number, which no schema type allows. So each operator takes the
# tensors and the numbers as two lists, with their names in the same order.
_SCHEMA = "(Tensor logits, Tensor[] tensors, Scalar[] numbers, str names, str? order) -> Tensor[]"
_KEPT_DTYPES = (torch.float16, torch.bfloat16)
_PENALTIES_OFF = {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}

_Given = dict[str, Any]


def _rows(logits: Tensor, given: _Given) -> Sequence[int]:
    return given["indices"].shape if "indices" in given else logits.shape[:-1]


def _fake_dist(logits: Tensor, given: _Given) -> list[Tensor]:
    return [logits.new_empty((*_rows(logits, given), logits.shape[-1]), dtype=torch.float32)]


def _fake_dense(logits: Tensor, given: _Given) -> list[Tensor]:
    dtype = logits.dtype if logits.dtype in _KEPT_DTYPES else torch.float32
    return [logits.new_empty((*_rows(logits, given), logits.shape[-1]), dtype=dtype)]


def _fake_mask_logits(logits: Tensor, given: _Given) -> list[Tensor]:
    changes_values = "bias" in given or any(
        isinstance(penalty := given.get(name, off), Tensor) or penalty != off
        for name, off in _PENALTIES_OFF.items()
    )
    return (_fake_dist if changes_values else _fake_dense)(logits, given)


def _fake_sample(logits: Tensor, given: _Given) -> list[Tensor]:
    draws = [given["num_samples"]] if "num_samples" in given else []
    tokens = logits.new_empty((*_rows(logits, given), *draws), dtype=torch.int64)
    return [tokens, *(_fake_dist(logits, given) if given.get("emit_dist") else ())]


def _fake_logprobs(logits: Tensor, given: _Given) -> list[Tensor]:
    rows = _rows(logits, given)
    top = (*rows, given.get("top_n", 0))
    real, whole = torch.float32, torch.int64
    parts = ((rows, real), (rows, whole), (rows, whole), (top, whole), (top, real))
    return [logits.new_empty(shape, dtype=dtype) for shape, dtype in parts]


def _fake_step(logits: Tensor, given: _Given) -> list[Tensor]:
    logprob, rank, kept, *top = _fake_logprobs(logits, given)
    return [rank.clone(), logprob, rank, kept, logprob.clone(), *top]


def _fake_verify_draft(logits: Tensor, _: _Given) -> list[Tensor]:
    return [logits.new_empty(logits.shape[:axes], dtype=torch.int64) for axes in (2, 1)]


def _fake_verify_tree(logits: Tensor, _: _Given) -> list[Tensor]:
    return [logits.new_empty(logits.shape[:axes], dtype=torch.int64) for axes in (2, 1, 2)]


def _define(name: str, fake: Callable[[Tensor, _Given], list[Tensor]]) -> None:
    function = getattr(sampler, name)

    def keywords(tensors: list[Tensor], numbers: list[Any], names: str, order: Any) -> _Given:
        given = dict(zip(names.split(), [*tensors, *numbers], strict=True))
        return given if order is None else given | {"order": order}

    def run(logits: Tensor, *packed: Any) -> list[Tensor]:
        result = function(logits, **keywords(*packed))
        return list(result) if isinstance(result, tuple) else [result]

    operator = f"sampler::{name}"
    torch.library.define(operator, _SCHEMA, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(operator, "default", run)
    torch.library.register_fake(operator, lambda logits, *packed: fake(logits, keywords(*packed)))


_define("sample", _fake_sample)
_define("masked_probs", _fake_dist)
_define("mask_logits", _fake_mask_logits)
_define("softmax", _fake_dense)
_define("log_softmax", _fake_dense)
_define("logprobs", _fake_logprobs)
_define("logprobs_backward", _fake_dense)
_define("step", _fake_step)
_define("verify_draft", _fake_verify_draft)
_define("verify_tree", _fake_verify_tree)


def _pack(logits: Tensor, given: _Given) -> tuple[Any, ...]:
    """An operator's arguments. Results never carry gradients, so tensors are detached."""
    tensors, numbers, order = {}, {}, None
    for name, value in given.items():
        if value is None:
            continue
        if name in ("out", "out_dist", "device", "stream"):
            raise TypeError(f"an operator takes no {name}; call sampler's own function for that")
        if name == "order":
            order = value
        elif isinstance(value, Tensor):
            tensors[name] = value.detach()
        elif isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
            numbers[name] = value
        else:
            raise TypeError(f"{name} must be a tensor or a number, not {type(value).__name__}")
    names = " ".join([*tensors, *numbers])
    return logits.detach(), list(tensors.values()), list(numbers.values()), names, order


def _seeded(logits: Tensor, given: _Given) -> _Given:
    """Draws a missing seed inside the graph: the operators are pure, so equal calls are merged."""
    if given.get("seed") is not None or given.get("uniform") is not None:
        return given
    # As the offset, a random tensor on the device also lets a CUDA graph be replayed.
    return given | {"seed": 0, "offset": torch.randint(2**62, (), device=logits.device)}


def sample(logits: Tensor, **options: Any) -> Any:
    """`sampler.sample`. With no `seed` or `uniform`, `torch.manual_seed` governs the draws."""
    results = torch.ops.sampler.sample(*_pack(logits, _seeded(logits, options)))
    return tuple(results) if options.get("emit_dist") else results[0]


def masked_probs(logits: Tensor, **options: Any) -> Tensor:
    """`sampler.masked_probs`."""
    results: list[Tensor] = torch.ops.sampler.masked_probs(*_pack(logits, options))
    return results[0]


def mask_logits(logits: Tensor, **options: Any) -> Tensor:
    """`sampler.mask_logits`."""
    results: list[Tensor] = torch.ops.sampler.mask_logits(*_pack(logits, options))
    return results[0]


def softmax(x: Tensor, **options: Any) -> Tensor:
    """`sampler.softmax`."""
    results: list[Tensor] = torch.ops.sampler.softmax(*_pack(x, options))
    return results[0]


def log_softmax(x: Tensor, **options: Any) -> Tensor:
    """`sampler.log_softmax`."""
    results: list[Tensor] = torch.ops.sampler.log_softmax(*_pack(x, options))
    return results[0]


def logprobs(logits: Tensor, tokens: Tensor, **options: Any) -> Logprobs[Tensor]:
    """`sampler.logprobs`."""
    return Logprobs(*torch.ops.sampler.logprobs(*_pack(logits, options | {"tokens": tokens})))


def logprobs_backward(logits: Tensor, tokens: Tensor, saved: Tensor, **options: Any) -> Tensor:
    """`sampler.logprobs_backward`."""
    given = options | {"tokens": tokens, "saved": saved}
    results: list[Tensor] = torch.ops.sampler.logprobs_backward(*_pack(logits, given))
    return results[0]


def step(logits: Tensor, **options: Any) -> Step[Tensor]:
    """`sampler.step`."""
    return Step(*torch.ops.sampler.step(*_pack(logits, _seeded(logits, options))))


def verify_draft(
    target_logits: Tensor, draft_tokens: Tensor, draft_probs: Tensor | None = None, **options: Any
) -> Verified[Tensor]:
    """`sampler.verify_draft`. With no `seed`, `torch.manual_seed` governs the draws."""
    draft = {"draft_tokens": draft_tokens, "draft_probs": draft_probs}
    given = _seeded(target_logits, options | draft)
    return Verified(*torch.ops.sampler.verify_draft(*_pack(target_logits, given)))


def verify_tree(
    target_logits: Tensor, draft_tokens: Tensor, parents: Tensor, **options: Any
) -> VerifiedTree[Tensor]:
    """`sampler.verify_tree`. With no `seed`, `torch.manual_seed` governs the draws."""
    given = _seeded(target_logits, options | {"draft_tokens": draft_tokens, "parents": parents})
    return VerifiedTree(*torch.ops.sampler.verify_tree(*_pack(target_logits, given)))

"""Runs every function on a GPU and on the CPU, and compares the bits."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import sampler

# Rows that many blocks share, rows that start off alignment, and short rows.
SHAPES = ((1, 128_256), (3, 50_257), (40, 300))


class Call(NamedTuple):
    name: str
    function: str
    arrays: tuple[NDArray[Any], ...]
    settings: dict[str, Any]

    def result_bytes(self, library: Any = sampler, device: str | None = None) -> list[bytes]:
        results = getattr(library, self.function)(*self.arrays, **self.settings, device=device)
        return [
            np.asarray(r).tobytes() for r in (results if isinstance(results, tuple) else [results])
        ]


def logit_dtypes() -> list[Any]:
    """NumPy has bfloat16 only through ml_dtypes."""
    extra = [import_module("ml_dtypes").bfloat16] if find_spec("ml_dtypes") else []
    return [np.float32, np.float16, *extra]


def example_calls(rows: int, length: int, dtype: Any) -> Iterator[Call]:
    """Between them, these take every path through the kernels."""
    rng = np.random.default_rng(length)
    flat = rng.standard_normal((rows, length)).astype(dtype)
    peaked = (20 - 2 * np.log(rng.permuted(np.indices(flat.shape)[1] + 1, axis=1))).astype(dtype)
    tied = np.round(flat.astype(np.float32)).astype(dtype)
    edits: dict[str, Any] = {
        "allowed": rng.integers(-(2**31), 2**31, (rows, -(-length // 32)), dtype=np.int32) | 1,
        "bias": {0: 1.5, length - 1: -2.0},
        "history": rng.integers(0, length, (rows, 700)),
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.1,
    }
    repeats: dict[str, Any] = {
        "softcap": 30,
        "history": np.tile(edits["history"][:, :60], 5),
        "presence_penalty": 0.5,
        "penalty_window": 64,
        "dry_multiplier": 0.8,
        "dry_breakers": edits["history"][:, 40:41],
        "no_repeat_ngram": 2,
    }
    interval: dict[str, Any] = {"typical_p": 0.4, "xtc_probability": 1, "xtc_threshold": 0.01}
    spoiled = flat.copy()
    spoiled[0, -1] = np.nan

    draws: dict[str, tuple[NDArray[Any], dict[str, Any]]] = {
        "greedy": (peaked, {"temperature": 0}),
        "temperature": (flat, {"temperature": rng.uniform(0.5, 2, rows), "num_samples": 40}),
        "a race": (flat, {"temperature": 0.8}),
        "min-p": (peaked, {"min_p": 0.05, "emit_dist": True}),
        "top-k then top-p": (peaked, {"top_k": 50, "top_p": 0.9, "order": "transformers"}),
        "top-k and top-p": (peaked, {"top_k": 50, "top_p": 0.9}),
        "a wide nucleus": (flat, {"top_p": 0.95, "emit_dist": True}),
        "a large k among ties": (tied, {"top_k": length // 3 + 1, "top_p": 0.8}),
        "edits": (peaked, {"top_k": 20, **edits}),
        "booleans": (peaked, {"top_p": 0.9, "allowed": rng.random(flat.shape) < 0.5}),
        "allowed ids": (flat, {"allowed_ids": edits["history"][:, ::7], **edits}),
        "repeats": (flat, {"emit_dist": True, **repeats}),
        "an interval": (peaked, {"min_keep": 3, "emit_dist": True, **interval}),
        "sigma and epsilon": (flat, {"top_n_sigma": 2, "epsilon_cutoff": 3e-4, "emit_dist": True}),
        "a bad row": (spoiled, {"invalid_token": 0, "emit_dist": True}),
    }
    for name, (logits, settings) in draws.items():
        yield Call(name, "sample", (logits,), {"seed": 1, **settings})
    yield Call("probabilities", "masked_probs", (abs(flat),), {"top_p": 0.5, "from_logits": False})
    yield Call("strided", "mask_logits", (tied[:, ::-1],), {"top_k": 9, "keep_ties": True})
    yield Call("a sink", "softmax", (flat,), {"sink": 2.0})
    yield Call("a temperature", "log_softmax", (peaked,), {"temperature": 0.7})
    tokens = rng.integers(0, length, rows)
    yield Call("a short list", "logprobs", (peaked, tokens), {"top_n": 5, **edits})
    yield Call("a long list", "logprobs", (flat, tokens), {"top_n": min(length, 1500)})
    yield Call("a kept set", "step", (peaked,), {"seed": 4, "top_p": 0.9, "top_n": 64})
    yield Call("raw scores", "step", (flat,), {"seed": 4, "raw": True, "top_n": 2, **edits})
    some_ids = {"allowed_ids": edits["history"], "top_n_sigma": 3, "top_n": 3}
    yield Call("an interval", "step", (flat,), {"seed": 4, **some_ids, **interval})
    for name, settings, filters in [
        ("a whole row", {"temperature": 0.7}, {}),
        ("edits", edits, {}),
        ("an interval", repeats, interval),
    ]:
        saved = np.empty((rows, 7), np.int64)
        sampler.logprobs(flat, tokens, out_saved=saved, seed=1, **settings, **filters)
        upstream = {"grad_logprob": rng.standard_normal(rows), "grad_entropy": 0.1}
        yield Call(name, "logprobs_backward", (flat, tokens, saved), upstream | settings)
    target = np.stack([peaked, flat], axis=1)
    draft = peaked.argmax(axis=1)[:, None]
    yield Call("draft tokens", "verify_draft", (target, draft), {"seed": 2, "top_k": 2})
    tree = np.stack([peaked, flat, peaked], axis=1), draft * [0, 0, 1], np.array([-1, 0, 0])
    yield Call("a tree", "verify_tree", tree, {"seed": 2, "top_k": 2, **edits, "allowed": None})
    yield Call("repeats", "verify_tree", tree, {"seed": 2, "top_k": 2, **repeats})
    draft_probs = np.asarray(sampler.masked_probs(peaked[:, None], top_k=1))
    yield Call("draft probabilities", "verify_draft", (target, draft, draft_probs), {"seed": 3})


def check_device(device: str) -> bool:
    """Prints each difference and a summary. A CUDA error is raised."""
    dtypes = logit_dtypes()
    calls = differences = 0
    for rows, length in SHAPES:
        for dtype in map(np.dtype, dtypes):
            for call in example_calls(rows, length, dtype):
                calls += 1
                if call.result_bytes(device=device) != call.result_bytes():
                    differences += 1
                    print(f"{call.function} with {call.name} differs on {dtype}[{rows}, {length}]")
    names = ", ".join(np.dtype(dtype).name for dtype in dtypes)
    print(f"{device}: {calls - differences} of {calls} calls gave the CPU's bits ({names})")
    return differences == 0

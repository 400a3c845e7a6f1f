"""Turns a cell into arguments, and arguments into a call of `sampler` or its reference."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import ml_dtypes
import numpy as np
import torch

import sampler

from . import inputs
from .cells import VERIFIERS, Cell, Filters
from .inputs import DISTINCT_ROWS, Array

Arguments = dict[str, Any]
Call = Callable[[], Any]

SEED = 7
TOP_N = 5
BIASES = 100
HISTORY = 2048
DRAFT = 3
STRIDE = 3  # as in llama-cpp-python's record arrays


def filter_keywords(cell: Cell) -> Arguments:
    rows = cell.row_filters()
    if cell.setting != "mixed":
        return rows[0].keywords()
    dtypes = dict(zip(Filters._fields, ("float32", "int32", "float32", "float32"), strict=False))
    return {name: np.array([getattr(row, name) for row in rows], t) for name, t in dtypes.items()}


def edits(cell: Cell) -> Arguments:
    """A mask that allows nine tokens in ten, 100 biases, and a history of mostly likely tokens."""
    rng = np.random.default_rng(SEED)
    length = cell.vocabulary
    bits = rng.random((DISTINCT_ROWS, -(-length // 32) * 32), np.float32) < 0.9
    tables = {
        "allowed": np.packbits(bits, axis=-1, bitorder="little").view(np.int32),
        "bias": rng.standard_normal((DISTINCT_ROWS, BIASES), np.float32),
        "bias_ids": np.array([rng.choice(length, BIASES, False) for _ in range(DISTINCT_ROWS)]),
        "history": (length ** rng.random((DISTINCT_ROWS, HISTORY))).astype(np.int64) - 1,
    }
    rows = np.arange(cell.batch) % DISTINCT_ROWS
    return {name: table[rows] for name, table in tables.items()} | {
        "prompt_length": HISTORY // 2,
        "repetition_penalty": 1.1,
        "frequency_penalty": 0.1,
        "presence_penalty": 0.1,
    }


def draft(cell: Cell, logits: Array, filters: Arguments) -> Arguments:
    """Drafts that make the verifier reach every position, which is its dearest case."""
    target = logits.reshape(-1, DRAFT + 1, cell.vocabulary)
    positions = [
        sampler.sample(target[:, j], seed=SEED, offset=j, emit_dist=True, **filters)
        for j in range(DRAFT)
    ]
    tokens, probs = (np.stack(part, axis=1) for part in zip(*positions, strict=True))
    if cell.function == "verify_tree":
        nodes = np.pad(tokens, [(0, 0), (1, 0)])
        return {"logits": target, "draft_tokens": nodes, "parents": np.arange(DRAFT + 1) - 1}
    with_probs = {"draft_probs": probs} if cell.function == "verify_draft_probs" else {}
    return {"logits": target, "draft_tokens": tokens, **with_probs}


def arguments(cell: Cell, first_row: int = 0) -> Arguments:
    """The cell's arguments as NumPy arrays. A smaller batch has the first rows of a larger one."""
    logits = inputs.logits(cell.input, cell.vocabulary, cell.batch, cell.dtype, first_row)
    filters = filter_keywords(cell)
    given = {"logits": logits, **filters}
    if cell.function in ("edits", "step"):
        given |= edits(cell)
    elif cell.function == "logprobs":
        given["tokens"] = sampler.sample(logits, seed=SEED, **filters)
    elif cell.function in VERIFIERS:
        given |= draft(cell, logits, filters)
    return given


def to_torch(given: Arguments, device: str = "cpu") -> Arguments:
    def convert(array: Array) -> torch.Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(array).to(device)

    return {k: convert(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}


def through_interface(given: Arguments, interface: str) -> Arguments:
    if interface == "torch":
        return to_torch(given)
    if interface == "strided":
        return given | {"logits": np.repeat(given["logits"], STRIDE, axis=-1)[..., 1::STRIDE]}
    return given


def bind(function: str, given: Arguments, library: ModuleType = sampler) -> Call:
    keywords = dict(given)
    logits = keywords.pop("logits")
    key = {"seed": keywords.pop("seed", SEED), "offset": keywords.pop("offset", 0)}
    match function:
        case "sample" | "edits":
            return partial(library.sample, logits, **key, **keywords)
        case "emit_dist":
            return partial(library.sample, logits, emit_dist=True, **key, **keywords)
        case "logprobs":
            return partial(library.logprobs, logits, top_n=TOP_N, **keywords)
        case "verify_draft" | "verify_draft_probs":
            return partial(library.verify_draft, logits, **key, **keywords)
        case "verify_tree":
            return partial(library.verify_tree, logits, **key, **keywords)
        case "step":
            draw = bind("edits", given, library)
            return lambda: (tokens := draw(), library.logprobs(logits, tokens, top_n=TOP_N))
        case _:
            return partial(getattr(library, function), logits, **keywords)

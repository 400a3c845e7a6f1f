"""Holds a result against the float64 reference before its time may count.

The bounds are wide enough for a peer's float32 sums and a 16-bit result, and narrow enough to catch
a call that computes something else. Exactness is the test suite's business.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from sampler import reference

from . import inputs
from .calls import DRAFT, arguments, bind
from .cells import MIXED, VERIFIERS, Cell
from .inputs import Array

TOLERANCE = 5e-3


class WrongResultError(Exception):
    pass


def checked_part(cell: Cell) -> Cell:
    """The first rows of a cell: as few as cover its settings, since the reference is slow."""
    rows = DRAFT + 1 if cell.function in VERIFIERS else len(MIXED) if cell.setting == "mixed" else 2
    return replace(cell, batch=min(cell.batch, rows), interface="numpy")


@lru_cache(maxsize=256)
def reference_result(part: Cell) -> Any:
    given = arguments(part)
    if part.function in ("sample", "edits", "step", "emit_dist"):
        return bind("masked_probs", given, reference)()
    return bind(part.function, given, reference)()


def first_rows(result: Any, count: int) -> Array:
    if isinstance(result, torch.Tensor):
        return result[:count].cpu().double().numpy()
    return np.asarray(result[:count], np.float64)


def same_distribution(got: Any, want: Array) -> bool:
    return bool(np.abs(first_rows(got, len(want)) - want).sum(-1).max() < 2 * TOLERANCE)


def all_kept(tokens: Any, dist: Array, logits: Array) -> bool:
    """Each token is kept, or ties with one that is."""
    ids = first_rows(tokens, len(dist)).astype(np.int64)
    rows = zip(ids, dist, logits, strict=True)
    return all(token >= 0 and row[token] in row[probs > 0] for token, probs, row in rows)


def same_top_logprobs(got: Any, want: Any) -> bool:
    values = first_rows(got.top_logprobs, len(want.top_logprobs))
    return bool(np.allclose(values, want.top_logprobs, rtol=0, atol=TOLERANCE))


def is_right(cell: Cell, got: Any) -> bool:
    part = checked_part(cell)
    want = reference_result(part)
    logits = inputs.logits(part.input, part.vocabulary, part.batch, part.dtype)
    match cell.function:
        case "sample" | "edits":
            return all_kept(got, want, logits)
        case "emit_dist":
            return all_kept(got[0], want, logits) and same_distribution(got[1], want)
        case "masked_probs" | "softmax":
            return same_distribution(got, first_rows(want, part.batch))
        case "log_softmax":
            values = first_rows(got, part.batch)
            return bool(np.allclose(values, first_rows(want, part.batch), 2 * TOLERANCE, TOLERANCE))
        case "mask_logits":
            kept, expected = (first_rows(x, part.batch) > -np.inf for x in (got, want))
            return bool(((kept != expected).sum(-1) <= 10 * TOLERANCE * expected.sum(-1)).all())
        case "logprobs":
            return same_top_logprobs(got, want)
        case "step":
            raw = reference_result(replace(part, function="logprobs", setting="plain"))
            return all_kept(got[0], want, logits) and same_top_logprobs(got[1], raw)
        case _:
            return bool((first_rows(got.tokens, 1) == want.tokens).all())


def check(who: str, cell: Cell, got: Any) -> None:
    if not is_right(cell, got):
        raise WrongResultError(f"{who} gave a wrong result for {cell}")


def peer_checks(cell: Cell) -> list[Cell]:
    """The cells that vouch for a peer's code on `cell`.

    They are float32, since each peer breaks bfloat16's many ties in its own way. A token alone says
    little, so the distribution behind it is checked too.
    """
    part = replace(checked_part(cell), dtype="float32")
    return [part, replace(part, function="masked_probs")] if cell.function == "sample" else [part]

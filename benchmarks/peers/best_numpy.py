"""The fastest NumPy that we could write: it prunes before it sorts, and sorts values, never ids."""

import math
from typing import Any

import numpy as np

from ..calls import SEED, Arguments, Call
from ..cells import DENSE, Cell, Filters
from ..inputs import Array

BLOCK = 256


def weigh(logits: Array, top: Any, temperature: float) -> Array:
    weights = logits - top
    if temperature != 1:
        weights *= 1 / temperature
    return np.asarray(np.exp(weights, out=weights))


def top_k_ids(row: Array, k: int) -> Array:
    columns = max(8 * k, 2048)
    if 4 * columns < row.size:
        # The k-th largest column maximum is a lower bound on the k-th largest logit.
        maxima = row[: row.size // columns * columns].reshape(-1, columns).max(0)
        ids = (row >= np.partition(maxima, -k)[-k]).nonzero()[0]
        return np.asarray(ids[row[ids].argpartition(-k)[-k:]])
    return np.flatnonzero(row >= np.partition(row, -k)[-k])


def nucleus(weights: Array, needed: float) -> Array:
    """The positions of the fewest largest weights that sum to `needed`, or of all of them."""
    if weights.size > 4096:
        for bound in (1e-4, 1e-6):
            heavy = weights >= bound
            if np.count_nonzero(heavy) > weights.size // 4:
                break
            ids = heavy.nonzero()[0]
            if (pruned := weights[ids]).sum() >= needed:
                return np.asarray(ids[smallest_prefix(pruned, needed)])
    return smallest_prefix(weights, needed)


def smallest_prefix(weights: Array, needed: float) -> Array:
    ranked = np.sort(weights)[::-1]
    return np.asarray((weights >= ranked[search(ranked, needed)]).nonzero()[0])


def search(weights: Array, target: float, sums: Array | None = None) -> int:
    """Where the running sum reaches `target`. Block sums spare most of the slow cumsum."""
    start = 0
    if weights.size > 8 * BLOCK:
        sums = block_sums(weights) if sums is None else sums
        block = min(int(sums.searchsorted(target)), sums.size - 1)
        start, target = block * BLOCK, target - (sums[block - 1] if block else 0)
        weights = weights[start : start + BLOCK]
    return start + min(int(weights.cumsum().searchsorted(target)), weights.size - 1)


def block_sums(weights: Array) -> Array:
    return np.add.reduceat(weights, np.arange(0, weights.size, BLOCK)).cumsum(dtype=np.float64)


def draw(weights: Array, uniform: float) -> int:
    sums = block_sums(weights)
    return search(weights, uniform * sums[-1], sums)


def keep(row: Array, filters: Filters) -> tuple[Array | slice, Array]:
    """The kept ids and their weights, for the combinations of filters that the grids have."""
    temperature, top_k, top_p, min_p, order = filters
    if temperature == 0:
        return row.argmax(0, keepdims=True), np.ones(1, np.float32)
    ids: Array | slice = slice(None)
    if 0 < top_k < row.size:
        ids = top_k_ids(row, top_k)
    elif min_p:
        ids = (row >= row.max() + temperature * math.log(min_p)).nonzero()[0]
    logits = row[ids]
    top = logits.max()
    weights = weigh(logits, top, temperature)
    if top_p == 1:
        return ids, weights
    pruned = not isinstance(ids, slice)
    total = (weigh(row, top, temperature) if pruned and order == "joint" else weights).sum()
    inside = nucleus(weights, top_p * total)
    return inside if isinstance(ids, slice) else ids[inside], weights[inside]


def prepare(cell: Cell, given: Arguments) -> Call | None:
    if cell.function not in ("sample", *DENSE):
        return None
    rng = np.random.default_rng(SEED)
    logits, row_filters, function = given["logits"], cell.row_filters(), cell.function
    if cell.setting == "greedy" and function == "sample":
        return lambda: logits.astype(np.float32, copy=False).argmax(-1)

    def call() -> Any:
        tokens = np.empty(cell.batch, np.int64)
        dense = np.empty(logits.shape if function in DENSE else 0, np.float32)
        for i, filters in enumerate(row_filters):
            row = logits[i].astype(np.float32, copy=False)
            if function == "mask_logits" and filters.temperature and filters[1:4] == (0, 1, 0):
                dense[i] = row
                continue
            ids, weights = keep(row, filters)
            if function in ("sample", "emit_dist"):
                drawn = draw(weights, rng.random())
                tokens[i] = drawn if isinstance(ids, slice) else ids[drawn]
            if function == "mask_logits":
                dense[i].fill(-np.inf)
                dense[i][ids] = row[ids]
            elif function in DENSE and isinstance(ids, slice):
                np.multiply(weights, 1 / weights.sum(), out=dense[i])
            elif function in DENSE:
                dense[i].view(np.uint8).fill(0)
                dense[i][ids] = weights / weights.sum()
        return {"sample": tokens, "emit_dist": (tokens, dense)}.get(function, dense)

    return call

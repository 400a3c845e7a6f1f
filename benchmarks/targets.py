"""The speed targets, each turned into the longest time that it allows a cell."""

from collections.abc import Callable
from dataclasses import replace

import sampler

from .calls import DRAFT, arguments
from .cells import DENSE, FILTERS, MAIN, SOFTMAXES, VERIFIERS, Cell
from .inputs import HOSTILE, MODEL_LIKE
from .results import Result

# Microseconds for a cell: `ours` of sampler's call, `read` of one read of its rows as float32.
Timer = Callable[[Cell], float]

LONG_ROW = 32_000
H100_VOCABULARY = 128_256
H100_MICROSECONDS = {
    "bfloat16": {1: 5.0, 8: 5.9, 32: 8.5, 64: 12.0, 128: 17.0},
    "float32": {1: 6.0, 8: 7.0, 32: 10.5, 64: 16.0, 128: 28.0},
}
# Those times hold for these settings too, and pinned ones may take a microsecond more.
TABLED_SETTINGS = ("k50-p0.9", "k50-p0.9-vllm", "greedy", "t0.8")
K1000_MICROSECONDS = {1: 9.75, 128: 23.4}
MICROSECONDS_WITHOUT_CLUSTERS = {"A100": 9.0, "RTX 4090": 7.0, "T4": 14.0}


def gpu_microseconds(cell: Cell, card: str) -> float | None:
    """The target for a cell that has one in microseconds."""
    if (cell.function, cell.vocabulary) != ("sample", H100_VOCABULARY):
        return None
    if card != "H100":
        return (
            MICROSECONDS_WITHOUT_CLUSTERS[card]
            if (cell.setting, cell.batch) == ("k50-p0.9", 1)
            else None
        )
    if cell.setting == "k1000-p0.9":
        return K1000_MICROSECONDS.get(cell.batch)
    time = H100_MICROSECONDS.get(cell.dtype, {}).get(cell.batch)
    return time + (cell.interface == "pinned") if time and cell.setting in TABLED_SETTINGS else None


def needs_whole_sum(cell: Cell) -> bool:
    filters = FILTERS[cell.setting]
    return filters.top_p < 1 and (filters.order == "joint" or not filters.top_k)


def is_one_read(cell: Cell) -> bool:
    """Greedy, min_p and small top_k on model rows, where only a few tokens need a second look."""
    if cell.setting == "mixed" or cell.input not in MODEL_LIKE or needs_whole_sum(cell):
        return False
    filters = FILTERS[cell.setting]
    return filters.temperature == 0 or filters.min_p > 0 or 0 < filters.top_k <= 64


def allowed_reads(cell: Cell) -> float | None:
    if cell.setting == "mixed" or cell.vocabulary < LONG_ROW or cell.interface == "strided":
        return None
    if is_one_read(cell):
        return 1.3
    temperature, top_k, _, min_p, _ = FILTERS[cell.setting]
    if temperature == 0 or min_p or (top_k and not needs_whole_sum(cell)):
        return None
    is_peaked = cell.input in MODEL_LIKE and temperature <= 1
    if needs_whole_sum(cell):
        return 2 if is_peaked else 6
    return 1.3 if is_peaked else 2.5


def judge_against_ourselves(result: Result, ours: Timer, read: Timer) -> None:
    cell = result.cell
    plain = replace(cell, function="sample")
    if cell.input in HOSTILE:
        slowest = max(ours(replace(cell, input="flat", setting=each)) for each in MAIN)
        result.require_ratio("3x the slowest flat row's time", 3 * slowest)
    elif cell.function == "edits":
        result.require_ratio("2x the plain call's time", 2 * ours(plain))
    elif cell.function == "verify_tree":
        result.require_ratio("1.2x sample's time", 1.2 * ours(plain))
    elif cell.function in VERIFIERS:
        limit = 1.5 * ours(plain)
        if cell.function == "verify_draft_probs":
            limit += read(replace(cell, batch=cell.batch // (DRAFT + 1) * DRAFT))
        result.require_ratio("1.5x sample's time and the draft's read", limit)


def judge_cpu(result: Result, ours: Timer, read: Timer) -> None:
    cell = result.cell
    judge_against_ourselves(result, ours, read)
    if cell.input in HOSTILE:
        return
    if cell.function == "sample":
        result.require_speedup(5)
        result.require_speedup(10, "llama.cpp")
        if reads := allowed_reads(cell):
            result.require_ratio(f"{reads:g} reads", reads * read(cell))
    elif cell.function in DENSE:
        result.require_speedup(4)
    elif cell.function in SOFTMAXES:
        result.require_speedup(2 if cell.vocabulary >= LONG_ROW else 1, "PyTorch")
    elif cell.function == "step":
        result.require_speedup(5, "PyTorch")


def judge_against_h100_table(result: Result) -> None:
    cell = result.cell
    time = H100_MICROSECONDS[cell.dtype].get(cell.batch)
    if not time or cell.vocabulary != H100_VOCABULARY or cell.setting == "mixed":
        return
    if limit := gpu_microseconds(cell, "H100"):
        result.limits["the H100 table"] = limit
    elif needs_whole_sum(cell):
        nucleus = sampler.logprobs(**arguments(cell), tokens=[-1] * cell.batch).kept.max()
        factor = 1.5 if nucleus < 1024 else 3
        result.require_ratio(f"{factor:g}x the H100 table", factor * time)


def judge_gpu(result: Result, ours: Timer, read: Timer, on_h100: bool) -> None:
    cell = result.cell
    judge_against_ourselves(result, ours, read)
    if cell.input in HOSTILE:
        return
    if cell.function == "sample":
        result.require_speedup(2)
        if on_h100:
            judge_against_h100_table(result)
        if cell.batch >= 1024 and is_one_read(cell):
            result.limits["88% of read bandwidth"] = result.floor / 0.88
    elif cell.function in DENSE + SOFTMAXES:
        if cell.batch >= 256:
            result.limits["90% of copy bandwidth"] = result.floor / 0.9
        elif cell.batch <= 32:
            result.require_speedup(2)
    elif cell.function == "step":
        result.require_speedup(3, "PyTorch")

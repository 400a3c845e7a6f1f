"""What the CPU path costs besides its rows: one call, a second thread, and scratch memory."""

import ctypes
import multiprocessing
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import sampler

from .calls import arguments, bind
from .cells import Cell
from .cpu import floor_call
from .results import NEAR_FLOOR, Figure
from .timing import median_microseconds

SECONDS = 0.2
SCRATCH_ROWS = 8


def call_cost() -> Iterator[Figure]:
    row = arguments(Cell(vocabulary=32))["logits"][0]
    tensor = torch.from_numpy(row)
    for name, limit, call in (
        ("NumPy", 1.5, lambda: sampler.sample(row, top_k=8, top_p=0.9, seed=1)),
        ("PyTorch", 3, lambda: sampler.sample(tensor, top_k=8, top_p=0.9, seed=1)),
    ):
        time = median_microseconds([call], SECONDS)
        yield Figure(f"one call on a row of 32, from {name}", time, "us", limit)


def second_thread() -> Iterator[Figure]:
    for setting in ("k50-p0.9", "t0.8", "p0.95", "mixed"):
        cell = Cell(batch=64, setting=setting)
        call = bind("sample", arguments(cell))
        times = []
        for threads in (2, 1):
            sampler.set_num_threads(threads)
            times.append(median_microseconds([call], SECONDS))
        two, one = times
        memory_bound = one <= NEAR_FLOOR * median_microseconds([floor_call(cell)], SECONDS)
        name = f"two threads on 64 rows, {setting}" + (" (memory-bound)" * memory_bound)
        yield Figure(name, one / two, "x", 0 if memory_bound else 1.7, higher_is_better=True)


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def scratch_rows(cell: Cell) -> float:
    """How far a process's first call raises its peak memory, in float32 rows."""
    sampler.set_num_threads(1)
    given = arguments(cell)
    if cell.function == "masked_probs":
        given["out"] = np.ones_like(given["logits"])
    ctypes.CDLL(None).malloc_trim(0)  # or scratch could hide in memory that was freed earlier
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present size
    before = peak_bytes()
    bind(cell.function, given)()
    return (peak_bytes() - before) / (4 * cell.vocabulary)


def scratch() -> Iterator[Figure]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for function in ("step", "masked_probs"):
            cell = Cell(function, "flat", batch=256, setting="mixed")
            rows = fresh.submit(scratch_rows, cell).result()
            yield Figure(f"scratch memory of {function} on 256 rows", rows, "rows", SCRATCH_ROWS)


def measure() -> list[Figure]:
    return [*call_cost(), *second_thread(), *(scratch() if sys.platform == "linux" else ())]

"""The CPU benchmark: times each cell, its floor and its peers on one thread, and judges it."""

import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

import sampler

from . import inputs
from .calls import STRIDE, Arguments, Call, arguments, bind, through_interface
from .cells import DENSE, MIXED, SOFTMAXES, VERIFIERS, Cell
from .checks import WrongResultError, check, peer_checks
from .peers import Prepare
from .results import Result
from .targets import LONG_ROW, judge_cpu
from .timing import mean_microseconds, median_microseconds

# A row's cost depends on what it holds, so batch 1 is timed on several rows, each by itself.
SINGLE_ROWS = 5
# A draw's cost depends on its random numbers too.
OFFSETS = 32
DRAWING = ("sample", "edits", "emit_dist", "step")
# These gain nothing from a larger batch of long rows, so they get a few and are scaled up.
SLOW_PEERS = ("llama.cpp", "transformers")
SLOW_PEER_ROWS = len(MIXED)


def variants(cell: Cell) -> list[Arguments]:
    return [arguments(cell, row) for row in range(SINGLE_ROWS if cell.batch == 1 else 1)]


def floor_call(cell: Cell) -> Call:
    """One read of the memory that the rows lie in, and one write where the result is dense."""
    logits = inputs.logits(cell.input, cell.vocabulary, cell.batch, cell.dtype)
    # NumPy has SIMD loops for 16-bit integers but not for 16-bit floats.
    words = logits if cell.dtype == "float32" else logits.view(np.int16)
    if cell.interface == "strided":
        words = np.repeat(words, STRIDE, axis=-1)
    if cell.function == "verify_draft_probs":
        draft_probs = arguments(cell)["draft_probs"]
        return lambda: (np.argmax(words, -1), np.argmax(draft_probs, -1))
    if cell.function in ("emit_dist", "masked_probs") and cell.dtype != "float32":
        return partial(words.astype, np.int32)
    if cell.function in DENSE + SOFTMAXES:
        return words.copy
    return partial(np.argmax, words, -1)


class Benchmark:
    def __init__(self, peers: dict[str, Prepare], seconds: float) -> None:
        sampler.set_num_threads(1)
        torch.set_num_threads(1)
        self.peers, self.seconds = peers, seconds
        self.notes: list[str] = []
        self.median: Callable[[Sequence[Call]], float] = partial(
            median_microseconds, seconds=seconds
        )
        # Many cells share a baseline, a floor or a peer's few rows.
        self.ours = cache(self.time_ours)
        self.floor = cache(lambda cell: self.median([floor_call(cell)]))
        self.peer = cache(self.time_peer)
        self.check_peer = cache(self.check_peer_once)

    def time_ours(self, cell: Cell) -> float:
        rows = [through_interface(given, cell.interface) for given in variants(cell)]
        check("sampler", cell, bind(cell.function, rows[0])())
        if cell.function not in DRAWING:
            return self.median([bind(cell.function, given) for given in rows])
        offsets = range(max(1, OFFSETS // cell.batch))
        return statistics.mean(
            mean_microseconds(
                [bind(cell.function, given | {"offset": offset}) for offset in offsets],
                self.seconds / len(rows),
            )
            for given in rows
        )

    def check_peer_once(self, name: str, cell: Cell) -> None:
        if call := self.peers[name](cell, arguments(cell)):
            check(name, cell, call())

    def time_peer(self, name: str, cell: Cell) -> float | None:
        calls = [call for given in variants(cell) if (call := self.peers[name](cell, given))]
        if not calls:
            return None
        try:
            for part in peer_checks(cell):
                self.check_peer(name, part)
        except WrongResultError as error:  # float32 sums drift on the longest rows
            self.notes.append(f"{error}, and is left out")
            return None
        return self.median(calls)

    def time_peers(self, cell: Cell) -> dict[str, float]:
        if cell.input in inputs.HOSTILE or cell.function in VERIFIERS:
            return {}
        times = {}
        for name in self.peers:
            few = name in SLOW_PEERS and cell.vocabulary >= LONG_ROW
            rows = min(cell.batch, SLOW_PEER_ROWS) if few else cell.batch
            if time := self.peer(name, replace(cell, batch=rows, interface="numpy")):
                times[name] = time * cell.batch / rows
        return times

    def read(self, cell: Cell) -> float:
        """One `np.argmax` over the cell's rows as float32."""
        return self.floor(Cell(input=cell.input, vocabulary=cell.vocabulary, batch=cell.batch))

    def measure(self, cell: Cell) -> Result:
        floor = self.floor(replace(cell, setting="plain"))
        result = Result(cell, self.ours(cell), floor, self.time_peers(cell))
        judge_cpu(result, self.ours, self.read)
        return result

    def run(self, cells: Sequence[Cell]) -> list[Result]:
        results = []
        # In this order each input is built once.
        for cell in sorted(cells, key=lambda c: (c.input, c.vocabulary, c.batch, c.dtype)):
            results.append(self.measure(cell))
            if sys.stderr.isatty():
                print(f"{len(results)} of {len(cells)} cells", end="\r", file=sys.stderr)
        return results

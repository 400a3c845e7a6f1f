"""Runs the GPU benchmark in stages, quickest first, and saves the figures after each."""

import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from functools import cache, partial
from pathlib import Path

import torch

from sampler import _core

from .. import inputs
from ..calls import Arguments, Call, arguments, bind, to_torch
from ..cells import AXES, DENSE, PLACES, SOFTMAXES, VERIFIERS, Cell, sweep_grid
from ..checks import check, checked_part
from ..peers import Prepare
from ..results import Figure, Result, Run, columns, describe_machine, number
from ..targets import judge_gpu
from .clock import EMPTY_KERNEL, GpuClock, RehearsalClock
from .peers import cake_alone, compiling_peers, eager
from .settings import settings_by_row

CLUSTER_BLOCKS = (1, 2, 4, 8, 16)
BURST = 200  # few enough calls that the launch queue never fills
MOST_FAILURES = 3
REHEARSED_COMPILATIONS = 6


class Benchmark:
    def __init__(self, clock: GpuClock, minutes: float) -> None:
        self.clock = clock
        self.deadline = time.monotonic() + 60 * minutes
        self.run = Run({"GPU": clock.name()} | describe_machine("torch"))
        self.run.machine["code"] = "cold" if clock.cold_code else "warm"
        self.failures = 0
        self.ours = cache(self.time_ours)
        self.sweep_rows: list[tuple[object, ...]] = []

        source, target = clock.large.chunk(2)
        times = clock.microseconds({"read": clock.large.sum, "copy": partial(target.copy_, source)})
        self.copy_rate = clock.large_bytes / times["copy"]  # bytes read and written a microsecond
        self.read_rate = max(clock.large_bytes / times["read"], self.copy_rate)
        self.run.machine["read bandwidth"] = f"{self.read_rate / 1e6:.2f} TB/s"
        self.run.machine["copy bandwidth"] = f"{self.copy_rate / 1e6:.2f} TB/s"

    def load(self, cell: Cell) -> tuple[Cell, Arguments]:
        cell = self.clock.fitted(cell)
        settings = to_torch(settings_by_row(cell, 0), self.clock.device)
        if cell.interface == "pinned" and self.clock.device == "cuda":
            settings = {name: tensor.cpu().pin_memory() for name, tensor in settings.items()}
        return cell, to_torch(arguments(cell), self.clock.device) | settings

    def each(self, stage: str, cells: Sequence[Cell], step: Callable[[Cell], None]) -> int:
        """Runs `step` on the cells until time is up, noting failures. Returns how many failed."""
        failed = 0
        for done, cell in enumerate(cells):
            if time.monotonic() > self.deadline or failed == MOST_FAILURES:
                self.run.notes.append(f"{stage}: stopped after {done} of {len(cells)} cells")
                break
            try:
                step(cell)
            except Exception as error:  # one cell's failure must not waste the rest of the run
                failed += 1
                self.run.notes.append(f"{stage} FAILED on {cell}: {error!r:.400}")
        return failed

    def time_ours(self, cell: Cell) -> dict[str, float]:
        cell, given = self.load(cell)
        call = bind(cell.function, given)
        check("sampler", cell, call())
        return self.clock.microseconds({"sampler": call, "copy": given["logits"].clone})

    def read(self, cell: Cell) -> float:
        return 4 * cell.batch * cell.vocabulary / self.read_rate

    def floor(self, cell: Cell) -> float:
        elements, size = cell.batch * cell.vocabulary, 4 if cell.dtype == "float32" else 2
        if cell.function not in DENSE + SOFTMAXES:
            return elements * size / self.read_rate
        written = 4 if cell.function in ("emit_dist", "masked_probs") else size
        return elements * (size + written) / self.copy_rate

    def add_result(self, cell: Cell) -> None:
        times = dict(self.ours(cell))
        floor = max(self.floor(cell), times[EMPTY_KERNEL])
        result = Result(cell, times.pop("sampler"), floor, alongside=times)
        self.judge(result)
        self.run.results.append(result)

    def add_peer(self, name: str, prepare: Prepare, cell: Cell) -> None:
        fitted, given = self.load(cell)
        if not (call := prepare(fitted, given)):
            return
        median = self.clock.microseconds({name: call})[name]
        # Each peer breaks bfloat16's ties in its own way, which shows in a dense result.
        if cell.dtype != "float32" and cell.function in DENSE:
            fitted, given = self.load(replace(checked_part(cell), dtype="float32"))
            call = prepare(fitted, given) or call
        check(name, fitted, call())
        result = next(result for result in self.run.results if result.cell == cell)
        result.peers[name] = median
        self.judge(result)

    def add_host_time(self, cell: Cell) -> None:
        timer = timeit.Timer(bind("sample", self.load(cell)[1]), setup=self.clock.wait)
        median = statistics.median(timer.repeat(self.clock.repeats, BURST)) / BURST * 1e6
        self.run.figures.append(Figure("host time of a call on a PyTorch tensor", median, "us", 6))

    def add_sweep_row(self, cell: Cell) -> None:
        fitted, given = self.load(cell)
        call = bind(cell.function, given)

        def launch(blocks: int) -> torch.Tensor:
            _core._set_launch_override(cluster_blocks=blocks)
            try:
                return torch.as_tensor(call())
            finally:
                _core._set_launch_override()

        calls: dict[str, Call] = {str(n): partial(launch, n) for n in (0, *CLUSTER_BLOCKS)}
        if not all(torch.equal(launch(blocks), launch(0)) for blocks in CLUSTER_BLOCKS):
            raise RuntimeError(f"the launch shape changes the result of {fitted}")
        times = self.clock.microseconds(calls)
        best = min(CLUSTER_BLOCKS, key=lambda blocks: times[str(blocks)])
        gain = f"{times['0'] / times[str(best)]:.2f}x"
        self.sweep_rows.append(
            (*astuple(cell)[:-1], *(number(times[n]) for n in calls), best, gain)
        )

    def sweep(self) -> None:
        self.failures += self.each("launch sweep", list(sweep_grid()), self.add_sweep_row)
        header = (*AXES[:-1], "table", *CLUSTER_BLOCKS, "best", "gain")
        self.run.notes.append("Microseconds by blocks a cluster; the card may cap the larger ones:")
        self.run.notes += columns([header, *self.sweep_rows])

    def judge(self, result: Result) -> None:
        result.limits.clear()
        on_h100 = "H100" in self.clock.name()
        judge_gpu(result, lambda other: self.ours(other)["sampler"], self.read, on_h100)


def main(
    cells: Sequence[Cell], output: Path, minutes: float, rehearse: bool, cold_code: bool
) -> int:
    """Returns 1 if anything of sampler's own failed, or in a rehearsal anything at all."""
    if not rehearse and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU; --rehearse runs the same steps without one")
    benchmark = Benchmark((RehearsalClock if rehearse else GpuClock)(cold_code), minutes)
    run = benchmark.run
    # This machine may be offline, so a model counts only if its logits came along.
    absent = [name for name in inputs.MODELS if not inputs.model_file(name).exists()]
    if skipped := {cell.input for cell in cells} & {*absent}:
        run.notes.append(f"no cached logits of {', '.join(skipped)}: see `benchmarks inputs`")
    cells = [cell for cell in cells if cell.input not in absent]

    def save() -> None:
        if not rehearse:
            run.save(output)

    def add_peer(name: str, prepare: Prepare, rivalled: Sequence[Cell]) -> None:
        failed = benchmark.each(name, rivalled, partial(benchmark.add_peer, name, prepare))
        benchmark.failures += failed if rehearse else 0
        save()

    benchmark.failures += benchmark.each("sampler", cells, benchmark.add_result)
    host_cell = Cell(dtype="bfloat16", setting="k50-p0.9")
    benchmark.failures += benchmark.each("host time", [host_cell], benchmark.add_host_time)
    rivalled = [
        result.cell
        for result in run.results
        if result.cell.input not in inputs.HOSTILE and result.cell.function not in VERIFIERS
    ]
    save()
    if not rehearse:
        add_peer("Cake", cake_alone, rivalled)
    rivalled = [cell for cell in rivalled if cell.interface not in PLACES]
    benchmark.sweep()
    add_peer("PyTorch", eager, rivalled)
    if not rehearse:  # in case a peer's first build outlasts the caller's patience
        print(run.text(), "\nNow with the peers that compile:", sep="\n", flush=True)
    for name, prepare in compiling_peers(rehearse):
        few = rehearse and name == "torch.compile"
        add_peer(
            name, prepare, rivalled[:: len(rivalled) // REHEARSED_COMPILATIONS + 1 if few else 1]
        )

    text = run.text()
    if rehearse:
        failures = [note for note in run.notes if "FAILED" in note]
        text = "\n".join([*failures, f"rehearsed {len(run.results)} cells; no time was measured"])
    print(text)
    return int(benchmark.failures > 0)

"""Times calls by the durations of their kernels, which torch.profiler reads from CUPTI."""

import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from ..calls import Call
from ..cells import Cell
from ..inputs import MODELS

Interval = tuple[float, float]
EMPTY_KERNEL = "empty kernel"


def busy_time(intervals: Iterable[Interval]) -> float:
    """The time covered by intervals that are sorted by start. Overlapping kernels count once."""
    total, covered = 0.0, -float("inf")
    for start, end in intervals:
        total += max(0, end - max(start, covered))
        covered = max(covered, end)
    return total


class GpuClock:
    """Queues `flush, mark, call, mark` for each repeat, and sums what ran between the marks."""

    device = "cuda"
    activity = ProfilerActivity.CUDA
    categories: tuple[str, ...] = ("kernel", "gpu_memcpy", "gpu_memset")
    mark_name = "spin_kernel"
    repeats = 15
    large_bytes = 1 << 30

    def __init__(self, cold_code: bool = False) -> None:
        self.cold_code = cold_code
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
        self.large = torch.zeros(self.large_bytes // 4, device=self.device)

    def name(self) -> str:
        return torch.cuda.get_device_name()

    def fitted(self, cell: Cell) -> Cell:
        return cell

    def flush(self) -> None:
        if self.cold_code:
            self.run_other_code()
        # Several times any L2. Reading leaves no dirty lines for the timed kernel to write back.
        self.large[: len(self.large) // 2].sum()

    def run_other_code(self) -> None:
        """Fills every multiprocessor's instruction caches, as a model's forward pass does."""
        side = max(math.isqrt(len(self.large)) // 16, 16)
        for dtype in (torch.bfloat16, torch.float32):
            x = self.large[: side * side].view(side, side).to(dtype)
            (x @ x).softmax(-1).cumsum(-1).sort().values.erfinv().tan().lgamma().topk(9)

    def mark(self) -> None:
        torch.cuda._sleep(0)  # type: ignore[no-untyped-call]

    def launch(self, call: Call) -> None:
        call()

    def wait(self) -> None:
        torch.cuda.synchronize()

    def trace(self, calls: Iterable[Call]) -> list[tuple[Interval, bool]]:
        """Everything that ran, in order of start, and whether each is a mark."""
        with profile(activities=[self.activity]) as profiler:
            # The profiler drops what seems, by the device's skewed clock, to be outside its window.
            time.sleep(0.01)
            for call in calls:
                self.flush()
                self.mark()
                self.launch(call)
                self.mark()
            self.wait()
            time.sleep(0.01)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(path))
            events = json.loads(path.read_text())["traceEvents"]
        return sorted(
            ((event["ts"], event["ts"] + event["dur"]), self.mark_name in event["name"])
            for event in events
            if event.get("cat") in self.categories
        )

    def microseconds(self, calls: Mapping[str, Call]) -> dict[str, float]:
        """Each call's median, and that of the marks, which are empty kernels."""
        for call in calls.values():
            call()
        self.wait()
        events = self.trace([*calls.values()] * self.repeats)
        intervals = [interval for interval, _ in events]
        marks = [place for place, (_, is_mark) in enumerate(events) if is_mark]
        if len(marks) != 2 * len(calls) * self.repeats:
            raise RuntimeError(f"the profiler lost events: it shows {len(marks)} marks")
        pairs = zip(marks[::2], marks[1::2], strict=True)
        times = [busy_time(intervals[first + 1 : last]) for first, last in pairs]
        if not all(times):
            raise RuntimeError("the profiler shows no kernel for a call")
        medians = {name: statistics.median(times[i :: len(calls)]) for i, name in enumerate(calls)}
        return medians | {EMPTY_KERNEL: statistics.median(busy_time([intervals[i]]) for i in marks)}


class RehearsalClock(GpuClock):
    """The same steps on small CPU tensors, to find mistakes where there is no GPU."""

    device = "cpu"
    activity = ProfilerActivity.CPU
    categories = ("user_annotation",)
    repeats = 2
    large_bytes = 1 << 12

    def name(self) -> str:
        return "H100 (rehearsed)"

    def fitted(self, cell: Cell) -> Cell:
        length = cell.vocabulary if cell.input in MODELS else min(cell.vocabulary, 2000)
        return replace(cell, vocabulary=length, batch=min(cell.batch, 8))

    def mark(self) -> None:
        with record_function(self.mark_name):
            pass

    def launch(self, call: Call) -> None:
        with record_function("call"):
            call()

    def wait(self) -> None:
        pass

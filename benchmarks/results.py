"""Measurements and their targets: judged, printed worst first, and saved as JSON."""

import json
import platform
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import sampler

from .cells import AXES, Cell

NEAR_FLOOR = 1.3


@dataclass
class Result:
    """One cell's times, in microseconds a call. `limits` has the longest each target allows."""

    cell: Cell
    time: float
    floor: float
    peers: dict[str, float] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)
    alongside: dict[str, float] = field(default_factory=dict)

    def require_speedup(self, factor: float, peer: str | None = None) -> None:
        """Adds the target of `factor` times a peer (or the fastest), if it was timed."""
        times = [time for name, time in self.peers.items() if peer in (None, name)]
        if times:
            self.require_ratio(f"{factor:g}x {peer or 'the fastest peer'}", min(times) / factor)

    def require_ratio(self, target: str, limit: float) -> None:
        """A call that is close to its memory floor has met any ratio asked of it."""
        if limit < NEAR_FLOOR * self.floor:
            target, limit = f"{NEAR_FLOOR}x the floor", NEAR_FLOOR * self.floor
        self.limits[target] = limit

    @property
    def gap(self) -> float:
        """The time over the tightest limit: above 1, a target is missed."""
        return max((self.time / limit for limit in self.limits.values()), default=0)

    @property
    def tightest(self) -> str:
        return min(self.limits, key=self.limits.__getitem__)

    @property
    def verdict(self) -> str:
        if not self.limits:
            return "no target"
        return f"{'MISSES' if self.gap > 1 else 'holds'}: {self.tightest}"


@dataclass
class Figure:
    """A measurement that is no cell, such as the cost of one call."""

    name: str
    value: float
    unit: str
    limit: float
    higher_is_better: bool = False

    @property
    def holds(self) -> bool:
        return self.value >= self.limit if self.higher_is_better else self.value <= self.limit

    @property
    def target(self) -> str:
        if self.higher_is_better and not self.limit:
            return "none"
        return f"{'at least' if self.higher_is_better else 'at most'} {self.limit:.3g}"


@dataclass
class Run:
    machine: dict[str, str]
    results: list[Result] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        results = [Result(**each | {"cell": Cell(**each["cell"])}) for each in saved["results"]]
        figures = [Figure(**each) for each in saved["figures"]]
        return cls(saved["machine"], results, figures, saved["notes"])

    def text(self) -> str:
        lines = [", ".join(f"{name} {value}" for name, value in self.machine.items())]
        if self.results:
            lines += columns(
                [(*AXES, "us", "floor", "peer us", "fastest peer", "gap", "tightest target")]
                + [result_columns(r) for r in sorted(self.results, key=lambda r: -r.gap)]
            )
            judged = [result.gap <= 1 for result in self.results if result.limits]
            lines.append(f"{sum(judged)} of {len(judged)} cells with a target meet all of theirs")
        lines += columns(
            (f.name, f"{number(f.value)} {f.unit}", "holds" if f.holds else "MISSES", f.target)
            for f in sorted(self.figures, key=lambda figure: figure.holds)
        )
        return "\n".join(lines + self.notes)


def number(value: float) -> str:
    """About three significant digits, never in scientific notation."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def result_columns(result: Result) -> tuple[Any, ...]:
    peer = min(result.peers, key=result.peers.__getitem__, default=None)
    rival = (number(result.peers[peer]), peer) if peer else ("-", "-")
    times = (number(result.time), number(result.floor))
    return (*astuple(result.cell), *times, *rival, f"{result.gap:.2f}", result.verdict)


def columns(rows: Iterable[tuple[Any, ...]]) -> list[str]:
    table = [[str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [" ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def describe_machine(*packages: str) -> dict[str, str]:
    """The processor, the instruction set in use, and the versions of Python and `packages`."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "CPU": next(names, platform.machine()),
        "instruction set": sampler.info()["cpu_isa"],
        "Python": platform.python_version(),
    } | {package: version(package) for package in packages}

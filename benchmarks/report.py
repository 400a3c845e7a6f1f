"""Renders saved runs as the tables and chart of docs/benchmarks.md.

A run in NAME.json fills the page between `<!-- NAME -->` and `<!-- end -->`. The rest of the page,
and the part of any run that is not there, stay as they are.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import StrMethodFormatter

from .cells import AXES, FILTERS, MAIN, Cell
from .results import Result, Run, number

CHART = "benchmarks.svg"
COLOURS = {
    "sampler": "#0072b2",
    "NumPy": "#e69f00",
    "llama.cpp": "#009e73",
    "transformers": "#cc79a7",
}
LISTED_MISSES = 12


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def axis_text(cell: Cell, axis: str) -> str:
    value = getattr(cell, axis)
    if axis == "setting" and value in FILTERS:
        settings = FILTERS[value]._asdict().items()
        shown = FILTERS[value].keywords().keys() | ({"order"} if "-p0.9" in value else set())
        return ", ".join(f"{k}={v}".removesuffix(".0") for k, v in settings if k in shown) or "none"
    return f"{value:,}" if isinstance(value, int) else str(value)


def results_table(results: Sequence[Result]) -> str:
    """A column for each axis that varies and each peer that ran; the fixed axes lead the table."""
    values = {axis: {axis_text(result.cell, axis) for result in results} for axis in AXES}
    axes = [axis for axis in AXES if len(values[axis]) > 1]
    fixed = ", ".join(f"{axis} {min(values[axis])}" for axis in AXES if axis not in axes)
    peers = list(dict.fromkeys(name for result in results for name in result.peers))

    def row(result: Result) -> list[str]:
        rivals = [number(result.peers[name]) if name in result.peers else "" for name in peers]
        lead = f"{min(result.peers.values()) / result.time:.1f}x" if result.peers else ""
        times = [f"**{number(result.time)}**", number(result.floor), *rivals]
        return [*(axis_text(result.cell, axis) for axis in axes), *times, lead, result.verdict]

    header = [*axes, "sampler", "floor", *peers, "lead", "tightest target"]
    return f"Microseconds a call; {fixed}.\n\n{table(header, map(row, results))}"


def cpu_tables(run: Run) -> dict[str, list[Result]]:
    def where(*free: str, **fixed: object) -> list[Result]:
        """The cells that differ from the usual one only in the `free` axes, and as `fixed` says."""
        usual = vars(Cell()) | fixed
        same = [axis for axis in AXES if axis not in free]
        return [r for r in run.results if all(getattr(r.cell, a) == usual[a] for a in same)]

    main = [result for result in where("setting", "input") if result.cell.setting in MAIN]
    others = where("function", "setting", "batch")
    return {
        "Sampling from GPT-2's logits": where("setting", input="gpt2", vocabulary=50_257),
        "Sampling at a vocabulary of 128,256": [
            result for result in main if result.cell.input in ("stand-in", "flat")
        ],
        "Batches": where("setting", batch=64),
        "The other functions": [
            result
            for result in sorted(others, key=lambda result: result.cell.function)
            if result.cell.function != "sample"
            and result.cell.setting in ("plain", "k50-p0.9", "p0.95")
        ],
    }


def draw_chart(run: Run, path: Path) -> None:
    shown = [r for r in run.results if r.cell.setting in MAIN and r.peers]
    shown = [r for r in shown if replace(r.cell, setting="plain") == Cell()]
    axes = plt.figure(figsize=(8.5, 4.2), layout="constrained").add_subplot()
    places = np.arange(len(shown))
    for name, colour in COLOURS.items():
        times = [(r.peers | {"sampler": r.time}).get(name, np.nan) for r in shown]
        axes.plot(times, places, "o", color=colour, markersize=8, label=name)
    for place, result in enumerate(shown):
        above = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center", "fontsize": 8}
        axes.annotate(number(result.time), (result.time, place), **above)  # type: ignore[arg-type]
    axes.axvline(shown[0].floor, color="grey", linestyle=":", label="np.argmax")
    axes.set_yticks(places, [axis_text(result.cell, "setting") for result in shown])
    axes.set_ylim(len(shown) - 0.5, -0.7)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set_xlabel("microseconds a token: one thread, 128,256 float32 logits")
    axes.grid(axis="y", color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    plt.figlegend(loc="outside upper center", ncols=5, frameon=False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": CHART}):
        plt.savefig(path, metadata={"Date": None})


def summary(run: Run) -> list[str]:
    judged = [result for result in run.results if result.limits]
    misses = sorted((r for r in judged if r.gap > 1), key=lambda result: -result.gap)
    text = f"{len(judged) - len(misses)} of {len(judged)} cells meet all their targets."
    if not misses:
        return [text]
    rows = (
        [*(axis_text(r.cell, axis) for axis in AXES), f"{r.gap:.2f}x", r.tightest]
        for r in misses[:LISTED_MISSES]
    )
    return [f"{text} The widest misses:", table([*AXES, "over the limit", "target"], rows)]


def render(name: str, run: Run, folder: Path) -> str:
    parts = ["; ".join(f"{what} {which}" for what, which in run.machine.items()) + "."]
    if name == "cpu":
        draw_chart(run, folder / CHART)
        parts.append(f"![Time to sample one token, beside the peers]({CHART})")
        for title, results in cpu_tables(run).items():
            parts += [f"### {title}", results_table(results)]
        parts += ["### Targets", *summary(run)]
    elif name == "gpu":
        headline = [r for r in run.results if r.cell.setting == "k50-p0.9" and r.cell.batch <= 128]
        usual = [r for r in headline if r.cell.function == "sample" and r.cell.input == "stand-in"]
        parts += [results_table(usual), *summary(run)]
    elif name == "cpu-avx2":
        parts += summary(run)
    elif run.results:
        parts.append(results_table(run.results))
    if run.figures:
        rows = (
            [f.name, f"{number(f.value)} {f.unit}", f.target, "holds" if f.holds else "MISSES"]
            for f in run.figures
        )
        parts.append(table(["what", "measured", "target", ""], rows))
    return "\n\n".join(parts)


def write(folder: Path, page: Path) -> None:
    def fill(section: re.Match[str]) -> str:
        name = section[1]
        saved = folder / f"{name}.json"
        if not saved.exists():
            return section[0]
        print(f"{page}: {name} from {saved}")
        return f"<!-- {name} -->\n{render(name, Run.load(saved), page.parent)}\n<!-- end -->"

    page.write_text(re.sub(r"<!-- ([\w-]+) -->.*?<!-- end -->", fill, page.read_text(), flags=re.S))

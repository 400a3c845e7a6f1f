"""Times sampler beside its peers and says which speed targets hold, worst first."""

import argparse
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from . import cpu, inputs, overheads
from .cells import AXES, Cell, default_grid, full_grid
from .peers import Prepare, best_numpy, llama_cpp, pytorch
from .results import Run, describe_machine

OUTPUT = Path("build/benchmarks")


def select(cells: Iterable[Cell], options: argparse.Namespace) -> list[Cell]:
    def wanted(cell: Cell, axis: str) -> bool:
        patterns = getattr(options, axis) or ["*"]
        return any(fnmatchcase(str(getattr(cell, axis)), pattern) for pattern in patterns)

    return [cell for cell in dict.fromkeys(cells) if all(wanted(cell, axis) for axis in AXES)]


def cpu_peers() -> dict[str, Prepare]:
    from .peers import warpers  # transformers takes seconds to import

    peers = {
        "NumPy": best_numpy.prepare,
        "transformers": warpers.prepare,
        "PyTorch": pytorch.prepare,
    }
    if not llama_cpp.PREFIX:
        print("LLAMA_CPP_PREFIX is not set, so llama.cpp is left out", file=sys.stderr)
        return peers
    return peers | {"llama.cpp": llama_cpp.prepare}


def run_cpu(options: argparse.Namespace) -> None:
    cells = select(full_grid() if options.full else default_grid(), options)
    if not cells:
        sys.exit("no cell of this grid matches the filters; --full has more cells")
    peers = {} if options.no_peers else cpu_peers()
    run = Run(describe_machine("numpy", *(() if options.no_peers else ("torch", "transformers"))))
    run.results = cpu.Benchmark(peers, options.seconds).run(cells)
    if not options.no_peers and not any(getattr(options, axis) for axis in AXES):
        run.figures = overheads.measure()
    run.show()
    run.save(options.json)


def run_overheads(_: argparse.Namespace) -> None:
    Run(describe_machine("numpy", "torch"), figures=overheads.measure()).show()


def fetch_inputs(options: argparse.Namespace) -> None:
    for name in options.models or inputs.MODELS:
        inputs.model_rows(name)
        print(inputs.model_file(name))


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = top.add_subparsers(required=True)

    command = commands.add_parser("cpu", help="time a grid of cells on one CPU thread")
    command.set_defaults(action=run_cpu)
    for axis in AXES:
        command.add_argument(f"--{axis}", nargs="+", help="only these (* is a wildcard)")
    command.add_argument("--full", action="store_true", help="the wide grid")
    command.add_argument("--no-peers", action="store_true", help="only sampler and the floors")
    command.add_argument("--seconds", type=float, default=0.02, help="spent on each time")
    command.add_argument("--json", type=Path, default=OUTPUT / "cpu.json")

    command = commands.add_parser("overheads", help="call cost, two threads and scratch memory")
    command.set_defaults(action=run_overheads)

    command = commands.add_parser("inputs", help="run the models and cache their logits")
    command.set_defaults(action=fetch_inputs)
    command.add_argument("models", nargs="*", help=f"of {', '.join(inputs.MODELS)}")
    return top


if __name__ == "__main__":
    chosen = parser().parse_args()
    chosen.action(chosen)

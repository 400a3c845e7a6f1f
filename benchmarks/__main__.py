"""Times sampler beside its peers and says which speed targets hold, worst first."""

import argparse
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from . import adapters, cliffs, cpu, engines, inputs, overheads
from .cells import AXES, Cell, cross, default_grid, full_grid, gpu_grid, model_grid
from .gpu import cake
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

    peers: dict[str, Prepare] = {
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
    benchmark = cpu.Benchmark(peers, options.seconds)
    run.results, run.notes = benchmark.run(cells), benchmark.notes
    whole = not options.no_peers and not any(getattr(options, axis) for axis in AXES)
    if whole:
        run.figures = overheads.measure()
    print(run.text())
    run.save(options.json or OUTPUT / ("cpu.json" if whole else "cpu-part.json"))


def run_overheads(_: argparse.Namespace) -> None:
    print(Run(describe_machine("numpy", "torch"), figures=overheads.measure()).text())


def run_cliffs(_: argparse.Namespace) -> None:
    run = Run(describe_machine("numpy"), figures=cliffs.measure())
    print(run.text())
    run.save(OUTPUT / "cliffs.json")


def run_gpu(options: argparse.Namespace) -> None:
    from .gpu import run

    cells = select(gpu_grid(), options)
    sys.exit(run.main(cells, options.json, options.minutes, options.rehearse, options.cold))


def run_latencies(_: argparse.Namespace) -> None:
    from .gpu import latencies

    latencies.main()


def run_model(options: argparse.Namespace) -> None:
    from .gpu import model

    usual = Cell(dtype="bfloat16", setting="k50-p0.9")
    chosen = {axis: getattr(options, axis) for axis in AXES}
    axes = {axis: tuple(values or [getattr(usual, axis)]) for axis, values in chosen.items()}
    model.main(list(cross(**axes) if any(chosen.values()) else model_grid()), options.card)


def run_adapter(options: argparse.Namespace) -> None:
    engines.prepare_environment()
    run = adapters.measure(options.framework)
    print(run.text())
    run.save(OUTPUT / f"{options.framework}.json")


def write_report(options: argparse.Namespace) -> None:
    from . import report

    report.write(options.folder, options.page)


def fetch_inputs(options: argparse.Namespace) -> None:
    for name in options.models or inputs.MODELS:
        inputs.model_rows(name)
        print(inputs.model_file(name))
    for kernel in {kernel.cubin for cell in gpu_grid() for kernel in cake.kernels_for(cell)}:
        print(kernel)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = top.add_subparsers(required=True)

    filters = argparse.ArgumentParser(add_help=False)
    for axis in AXES:
        filters.add_argument(f"--{axis}", nargs="+", help="only these (* is a wildcard)")

    command = commands.add_parser("cpu", parents=[filters], help="time cells on one CPU thread")
    command.set_defaults(action=run_cpu)
    command.add_argument("--full", action="store_true", help="the wide grid")
    command.add_argument("--no-peers", action="store_true", help="only sampler and the floors")
    command.add_argument("--seconds", type=float, default=0.02, help="spent on each time")
    command.add_argument("--json", type=Path, help=f"by default in {OUTPUT}")

    command = commands.add_parser("overheads", help="call cost, two threads and scratch memory")
    command.set_defaults(action=run_overheads)

    command = commands.add_parser("cliffs", help="odd inputs beside their ordinary neighbours")
    command.set_defaults(action=run_cliffs)

    command = commands.add_parser("gpu", parents=[filters], help="time kernels and sweep launches")
    command.set_defaults(action=run_gpu)
    command.add_argument("--minutes", type=float, default=3, help="start nothing new after this")
    command.add_argument("--cold", action="store_true", help="run other kernels between calls")
    command.add_argument("--rehearse", action="store_true", help="with no GPU, and no times")
    command.add_argument("--json", type=Path, default=OUTPUT / "gpu.json")

    command = commands.add_parser("model", help="model kernels' times from their machine code")
    command.set_defaults(action=run_model)
    command.add_argument("--card", choices=("H100", "A100", "RTX 4090", "T4"), default="H100")
    for axis in AXES:
        command.add_argument(f"--{axis}", nargs="+", type=type(getattr(Cell, axis)))

    command = commands.add_parser("latencies", help="measure the model's constants on a GPU")
    command.set_defaults(action=run_latencies)

    command = commands.add_parser("adapter", help="time an adapter beside its framework's sampler")
    command.set_defaults(action=run_adapter)
    command.add_argument("framework", choices=adapters.FRAMEWORKS)

    command = commands.add_parser("report", help="put the saved figures into the docs")
    command.set_defaults(action=write_report)
    command.add_argument("--folder", type=Path, default=OUTPUT, help="where the JSON files are")
    command.add_argument("--page", type=Path, default=Path("docs/benchmarks.md"))

    command = commands.add_parser("inputs", help="cache the models' logits, and Cake's kernels")
    command.set_defaults(action=fetch_inputs)
    command.add_argument("models", nargs="*", help=f"of {', '.join(inputs.MODELS)}")
    return top


if __name__ == "__main__":
    chosen = parser().parse_args()
    chosen.action(chosen)

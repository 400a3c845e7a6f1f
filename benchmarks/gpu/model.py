"""Prints modelled times: the installed machine code, run by the interpreter of tests/emulator."""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import sampler

from ..calls import arguments, bind
from ..cells import AXES, FILTERS, Cell
from ..results import columns, number
from ..targets import gpu_microseconds
from . import cake
from .settings import settings_by_row

sys.path.append(str(Path(__file__).parents[2] / "tests"))
emulator = import_module("emulator")
machine_code = import_module("emulator.machine_code")

# The path depends on the row and the random numbers, so a time is the mean of about so many rows.
ROWS = 8
Launches = list[Any]  # of machine_code.Launch


def run_ours(cell: Cell, card: str, cold: bool, call: int, **choices: Any) -> Launches:
    given = arguments(cell, first_row=call) | {"offset": call} | settings_by_row(cell, call)
    with machine_code.running(card, cold_code=cold, **choices) as launches:
        on_gpu = {
            name: emulator.to_device(
                value, "pinned" if cell.interface == "pinned" and value.ndim == 1 else "device"
            )
            for name, value in given.items()
            if isinstance(value, np.ndarray)
        }
        results = bind(cell.function, given | on_gpu, emulator.load())()
    for result, expected in zip(leaves(results), leaves(bind(cell.function, given)()), strict=True):
        if result.numpy().tobytes() != expected.tobytes():
            raise RuntimeError(f"the machine code does not give the CPU's bits for {cell}")
    return list(launches)


def leaves(results: Any) -> Iterator[Any]:
    for each in results if isinstance(results, tuple) else [results]:
        yield from leaves(each) if isinstance(each, tuple) else [each]


@cache
def cake_number(kernel_file: Path) -> int:
    """Loads the kernel under a number that no emulated kernel has."""
    unused = cake_number.cache_info().currsize
    machine_code.load_cubin(kernel_file, 90, lambda _: unused)
    return unused


def run_cake(cell: Cell, cold: bool, call: int) -> Launches:
    """From float32 probabilities, so without the softmax that Cake needs first."""
    logits = arguments(replace(cell, dtype="float32"), first_row=call)["logits"]
    with machine_code.recording("H100", cold_code=cold) as launches:
        held = [emulator.to_device(sampler.softmax(logits))]

        def allocate(size: int) -> int:
            held.append(emulator.to_device(np.zeros(size // 4, np.int32)))
            return int(held[-1].address)

        for kernel, packed in cake.launches(
            cell, held[0].address, allocate(4 * len(logits)), allocate
        ):
            machine_code.launch(cake_number(kernel.cubin), *kernel[1:5], packed)
    kept = sampler.masked_probs(logits, **FILTERS[cell.setting].keywords())
    if not kept[np.arange(len(logits)), held[1].numpy()].all():
        raise RuntimeError(f"Cake's machine code drew a token that is not kept, for {cell}")
    return list(launches)


def warm_and_cold(cell: Cell, run: Callable[[bool, int], Launches]) -> list[float]:
    calls = range(max(1, ROWS // cell.batch))
    return [
        statistics.mean(sum(launch.microseconds for launch in run(cold, call)) for call in calls)
        for cold in (False, True)
    ]


def describe(launch: Any) -> list[str]:
    waits = machine_code.Phase._fields[2:]
    rows = [
        (
            f"to {phase.end}",
            phase.instructions,
            *(f"{x:.2f}" for x in (phase.microseconds, *phase[2:])),
        )
        for phase in launch.phases
    ]
    around = [("launch", launch.launch), ("stores reach memory", launch.drain)]
    rows += [(name, "", f"{time:.2f}", *[""] * len(waits)) for name, time in around if time]
    return [
        f"{launch.blocks} blocks of {launch.threads} threads, {launch.cluster_blocks} to a cluster",
        *columns([("phase", "instructions", "us", *waits), *rows]),
        f"{launch.before_first_load} instructions before the first load; the busiest warp has "
        f"{launch.instructions}, which stall for {launch.stalls} cycles",
        f"{launch.code_bytes} bytes of code in {launch.code_pieces} pieces; "
        f"{launch.parameter_bytes} of parameter; {launch.exchanges} exchanges; "
        f"{launch.gpu_fences} GPU-wide fences",
    ]


def table_row(cell: Cell, card: str, **choices: Any) -> tuple[object, ...]:
    ours = warm_and_cold(cell, partial(run_ours, cell, card, **choices))
    target = gpu_microseconds(cell, card)
    row = (*astuple(cell), *map(number, ours), number(target) if target else "")
    if card != "H100" or not cake.kernels_for(cell):
        return (*row, "", "", "", "")
    theirs = warm_and_cold(cell, partial(run_cake, cell))
    published = cake.PUBLISHED_MICROSECONDS[cell.setting].get(cell.batch, "")
    comparable = published if cell.vocabulary == Cell.vocabulary else ""
    return (*row, *map(number, theirs), comparable, f"{theirs[0] / ours[0]:.2f}x")


def main(cells: Sequence[Cell], card: str, **choices: Any) -> None:
    """One cell is also shown by phase."""
    header = (*AXES, "warm", "cold", "target", "Cake warm", "cold", "published", "Cake / ours")
    print(f"MODELLED microseconds on the {card}, from an empty L2. No GPU ran these.")
    print(*columns([header, *(table_row(cell, card, **choices) for cell in cells)]), sep="\n")
    for cold in (False, True) if len(cells) == 1 else ():
        for launch in run_ours(cells[0], card, cold, 0, **choices):
            print(f"\nThe first call, {'cold' if cold else 'warm'}:", *describe(launch), sep="\n")

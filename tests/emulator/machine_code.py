"""Runs nvcc's machine code in place of the emulated source, and models the time that it takes.

    with machine_code.running("H100") as launches:
        emulator.load().sample(emulator.to_device(logits), top_k=50, seed=1)
    print(launches[0].microseconds)

Launches still come from the real launch table. sass/timing.h has the model's constants.
"""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nvidia_tools import nvidia_tool

import sampler

from .build import build
from .runtime import check, configured, machine

ARCHITECTURES = {"H100": 90, "A100": 80, "RTX 4090": 80, "T4": 75}
CODE_LINE_BYTES = 128
# In a mangled name: the kernel, and its template's arguments.
KERNEL_NAME = re.compile(r"\d([a-z_]+_kernel(?:I(?:L\w\d+E)+E)?)")


class Phase(NamedTuple):
    """A stretch of the warp that ends last. Its time is split by what the warp waited for."""

    end: str
    instructions: int
    stalls: float  # the compiler's own counts
    results: float  # of loads, shuffles and the like
    issue: float  # a scheduler or unit that was busy
    fetches: float  # of instructions and constants
    barriers: float

    @property
    def microseconds(self):
        return sum(self[2:])


@dataclass
class Launch:
    blocks: int
    threads: int
    cluster_blocks: int
    launch: float
    phases: list
    drain: float  # until the last stores reach memory
    code_lines: list  # of the block that ends last
    parameter_bytes: int
    before_first_load: int
    instructions: int  # of the busiest warp
    stalls: int  # the same
    exchanges: int  # the most of any warp
    gpu_fences: int  # the same
    all_instructions: int
    double_instructions: int

    def __post_init__(self):
        self.phases = [Phase(*phase) for phase in self.phases]

    @property
    def microseconds(self):
        return self.launch + sum(phase.microseconds for phase in self.phases) + self.drain

    @property
    def code_bytes(self):
        return CODE_LINE_BYTES * len(self.code_lines)

    @property
    def code_pieces(self):
        return 1 + sum(after > before + 1 for before, after in pairwise(self.code_lines))


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def load_cubin(cubin, architecture, number_of):
    """Gives the current card each kernel, under the number that `number_of` has for its name."""
    usage = output_of(nvidia_tool("cuobjdump"), "--dump-resource-usage", cubin)
    listing = output_of(nvidia_tool("nvdisasm"), "-hex", cubin)
    _, *parts = re.split(r"\n\s*\.section\s+([^,\s]+)", listing)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for name, registers in re.findall(r"Function (\w+):\s+REG:(\d+)", usage):
        table = sections.get(f".nv.constant2.{name}", "")
        constants = bytes.fromhex("".join(re.findall(r"\s0x([0-9a-f]{2})\b", table)))
        program = sections[f".text.{name}"].encode(), constants, len(constants)
        check(machine().load_program(number_of(name), architecture, int(registers), *program))


@cache
def emulated_kernels():
    symbols = (line.split() for line in output_of("nm", "--defined-only", build()).splitlines())
    return {
        found[1]: int(address, 16)
        for address, kind, name in symbols
        if kind == "t" and "." not in name and (found := KERNEL_NAME.search(name))
    }


@cache
def load_library(card, library):
    architecture = ARCHITECTURES[card]
    with tempfile.TemporaryDirectory() as folder:
        output_of(nvidia_tool("cuobjdump"), "--extract-elf", "all", library, cwd=folder)
        cubins = list(Path(folder).glob(f"*.sm_{architecture}.cubin"))
        if not cubins:
            raise LookupError(f"{library} has no kernels for sm_{architecture}")
        for cubin in cubins:
            load_cubin(
                cubin, architecture, lambda name: emulated_kernels()[KERNEL_NAME.search(name)[1]]
            )


@contextmanager
def recording(card, cold_code=False, **choices):
    """Gives a list that, after the block, holds its launches. L2 starts empty."""
    launches = []
    with configured(card=card, runs_machine_code=True, cold_code=cold_code, **choices):
        machine().take_reports()
        yield launches
    launches += [Launch(**json.loads(line)) for line in machine().take_reports().splitlines()]


@contextmanager
def running(card, library=None, **choices):
    """Records the kernels of the installed library, or of another build of this source."""
    with recording(card, **choices) as launches:
        load_library(card, library or sampler.get_library())
        yield launches


def launch(number, blocks, threads, cluster_blocks, shared_bytes, parameters):
    """Queues a kernel that `load_cubin` was given, on the default stream."""
    shape = blocks, threads, cluster_blocks, shared_bytes
    check(machine().launch_program(number, *shape, parameters, len(parameters)))

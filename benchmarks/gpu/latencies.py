"""Measures, on a GPU with clusters, the constants of tests/emulator/sass/timing.h."""

import statistics
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import torch

from ..calls import Call
from ..inputs import CACHE
from ..results import columns, number
from .clock import GpuClock
from .driver import launcher

CUBIN = CACHE / "latencies.cubin"


class Probe(NamedTuple):
    kernel: str
    threads: int = 1
    cluster_blocks: int = 1
    stride_bytes: int = 0
    is_pinned: bool = False
    shared_bytes: int = 8 << 10


STEPS = {
    "shuffle, and an addition": Probe("shuffle", 32),
    "warp reduction, and an addition": Probe("warp_reduction", 32),
    "block barrier": Probe("block_barrier", 256),
    "barrier of 2 blocks": Probe("cluster_barrier_of_all", 256, 2),
    "barrier of 16 blocks": Probe("cluster_barrier_of_all", 256, 16),
    "GPU-wide fence": Probe("gpu_fence"),
    "shared load": Probe("shared_load"),
    "shared atomic": Probe("shared_atomic"),
    "peer load": Probe("peer_load", 1, 2),
    "L2": Probe("second_load", stride_bytes=4224),
    "device memory": Probe("first_load", stride_bytes=4224),
    "device memory, a new page each time": Probe("first_load", stride_bytes=2 << 20),
    "a kernel's first load": Probe("lone_load"),
    "pinned memory": Probe("first_load", stride_bytes=4224, is_pinned=True),
    "64 KB from L2 into one block": Probe("wide_loads", 256),
    "128 bytes of code": Probe("code_line", 32),
}
LAUNCHES = {
    "an empty kernel": Probe("nothing", 256),
    "with 49 KB of shared memory": Probe("nothing", 256, shared_bytes=49 << 10),
    "in a cluster of 8": Probe("nothing", 256, 8, shared_bytes=49 << 10),
    "in a cluster of 16": Probe("nothing", 256, 16, shared_bytes=49 << 10),
}


def main() -> None:
    CACHE.mkdir(exist_ok=True)
    source = Path(__file__).with_suffix(".cu")
    subprocess.run(["nvcc", "-O3", "-arch=native", "-cubin", source, "-o", CUBIN], check=True)
    cycles = torch.zeros(1, device="cuda")
    memories = [torch.zeros(1 << 26, device="cuda"), torch.zeros(1 << 20).pin_memory()]

    def call_of(probe: Probe) -> Call:
        memory = memories[probe.is_pinned].data_ptr()
        packed = struct.pack("2P2I", cycles.data_ptr(), memory, probe.stride_bytes // 4, 0)
        shape = probe.cluster_blocks, probe.threads, probe.cluster_blocks, probe.shared_bytes
        return launcher(CUBIN, probe.kernel, *shape, packed)

    def cycles_of(clock: GpuClock, call: Call) -> float:
        clock.flush()
        call()
        return cycles.item()

    clocks = [GpuClock(), GpuClock(cold_code=True)]
    rows: list[tuple[str, ...]] = [(clocks[0].name(), "warm code", "cold code", "")]
    for name, probe in STEPS.items():
        call = call_of(probe)
        medians = (statistics.median(cycles_of(clock, call) for _ in range(9)) for clock in clocks)
        rows.append((name, *map(number, medians), "cycles"))
    calls = {name: call_of(probe) for name, probe in LAUNCHES.items()}
    times = [clock.microseconds(calls) for clock in clocks]
    rows += [(name, *(f"{each[name]:.2f}" for each in times), "us") for name in calls]
    print(*columns(rows), sep="\n")

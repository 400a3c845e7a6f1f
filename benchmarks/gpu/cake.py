"""FlashInfer's `cake_sampling`, built from its source with nvcc alone.

FlashInfer is never imported, so `pip install --no-deps flashinfer-python` is enough. Its own table
chooses each launch. Kernels and choices are cached, and then serve a machine that has neither.
"""

import importlib.util
import json
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

from ..calls import SEED
from ..cells import FILTERS, Cell
from ..inputs import CACHE

FOLDER = CACHE / "cake"
SOURCES = "data/csrc/cake_sampling/generated"
SLAB = 1024
# FlashInfer's figures for an H100 with a cold L2, from float32 probabilities of 128,256 tokens.
PUBLISHED_MICROSECONDS = {
    "k50-p0.9": {1: 10.0, 8: 11.8, 32: 17.1, 64: 24.1, 128: 41.6},
    "k1000-p0.9": {1: 19.5, 128: 46.7},
}
H100 = SimpleNamespace(multi_processor_count=132, shared_memory_per_block_optin=227 << 10)
# The bit of a launch's flags that asks for each variant of the first kernel.
VARIANT_BITS = {
    "fused_block_tail": 3,
    "coarse_sample": 4,
    "spec_sample": 6,
    "slab_tail": 7,
    "coarse_push": 8,
    "leader_push": 9,
    "local_select": 10,
    "int_tail": 11,
    "no_tail": 12,
    "compact_list": 13,
    "lean": 14,
    "l2_prefetch": 16,
}
FLAGS_FOR_THE_KERNEL = 0b101111


class Kernel(NamedTuple):
    symbol: str
    blocks: int
    threads: int
    cluster_blocks: int
    shared_bytes: int
    flags: int | None  # None for the second kernel

    @property
    def cubin(self) -> Path:
        return FOLDER / f"{self.symbol}.cubin"


def installed_package() -> Path | None:
    spec = importlib.util.find_spec("flashinfer")
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def launch_table(package: Path) -> tuple[Any, dict[str, Any]]:
    """Cake's Python module, with stand-ins for the rest of FlashInfer, and its list of kernels."""
    manifest = json.loads((package / SOURCES / "manifest.json").read_text())
    forms = {
        capability and tuple(capability): form["variant_flags"]
        for form in manifest["stage23"]
        for capability in form["capabilities"] or [None]
    }
    parent = ModuleType("cake")
    parent.__path__ = [str(package)]
    builder = mock.Mock(load_manifest=lambda: manifest, stage23_flags_by_capability=lambda: forms)
    modules = {f"cake.{name}": mock.Mock() for name in ("api_logging", "sampling", "jit")}
    with mock.patch.dict(sys.modules, modules, cake=parent, **{"cake.jit.cake_sampling": builder}):
        table: Any = importlib.import_module("cake.cake_sampling")
    table.torch = mock.Mock()
    table.torch.cuda.get_device_capability.return_value = (9, 0)
    table.torch.cuda.get_device_properties.return_value = H100
    return table, manifest


def choose_kernels(package: Path, cell: Cell) -> list[Kernel]:
    table, manifest = launch_table(package)
    plan = table._launch_plan(0, cell.batch, cell.vocabulary, FILTERS[cell.setting].top_k)

    def find(stage: str, **wanted: Any) -> Any:
        return next(each for each in manifest[stage] if wanted.items() <= each.items())

    variant = {name: bool(plan.launch_flags >> bit & 1) for name, bit in VARIANT_BITS.items()}
    first = find("stage1", cluster=plan.cluster, ept=plan.ept, stream=plan.stream, **variant)
    shape = cell.batch * plan.cluster, first["block_threads"], plan.cluster
    flags = plan.launch_flags & FLAGS_FOR_THE_KERNEL
    kernels = [Kernel(first["symbol"], *shape, first["dynamic_smem_bytes"], flags)]
    if plan.one_launch:
        return kernels
    last = find("stage23", threads=plan.threads, items=plan.items, variant_flags=plan.stage23_flags)
    shape = cell.batch, plan.threads, 1
    return [*kernels, Kernel(last["symbol"], *shape, last["dynamic_smem_bytes"], None)]


def compile_kernel(package: Path, kernel: Kernel) -> None:
    """With FlashInfer's options, but without the hundred other kernels of its source."""
    parts = launch_table(package)[1]["source_files"][1:]
    source = re.sub(
        r'(?ms)^extern "C" \{.*?^\} // extern "C"',
        lambda block: block[0] if f"\n{kernel.symbol}(" in block[0] else "",
        "".join((package / SOURCES / part).read_text() for part in parts),
    )
    path = kernel.cubin.with_suffix(".cu")
    path.write_text(source)
    options = ["-w", "-O3", "-std=c++17", "-arch=sm_90a", "-cubin"]
    subprocess.run(["nvcc", *options, path, "-o", kernel.cubin], check=True)
    path.unlink()


def kernels_for(cell: Cell) -> list[Kernel]:
    """An H100's launches. None where Cake cannot serve the cell, or is neither cached nor found."""
    if cell.function != "sample" or cell.setting not in PUBLISHED_MICROSECONDS:
        return []
    choice = FOLDER / f"{cell.setting}-{cell.batch}-{cell.vocabulary}.json"
    if not choice.exists() and (package := installed_package()):
        FOLDER.mkdir(parents=True, exist_ok=True)
        kernels = choose_kernels(package, cell)
        for kernel in kernels:
            if not kernel.cubin.exists():
                compile_kernel(package, kernel)
        choice.write_text(json.dumps(kernels))
    return [Kernel(*each) for each in json.loads(choice.read_text())] if choice.exists() else []


def parameters(cell: Cell, probs: int, tokens: int, allocate: Callable[[int], int]) -> list[bytes]:
    """Of the first kernel, short of its flags, and of the second. Tokens are int32."""
    filters = FILTERS[cell.setting]
    values, ids, counts = (allocate(4 * cell.batch * each) for each in (SLAB, SLAB, 1))
    for_all_rows = 1
    last = (probs, tokens, values, filters.top_p, for_all_rows, SEED, 0, 0, 0, False)
    first = (probs, counts, values, ids, counts, cell.vocabulary, filters.top_k, for_all_rows)
    return [struct.pack("5P3i3Pf6i", *first, *last), struct.pack("6Pf6i", *first[2:5], *last)]


def launches(
    cell: Cell, probs: int, tokens: int, allocate: Callable[[int], int]
) -> list[tuple[Kernel, bytes]]:
    """Each kernel with its parameters, given the addresses of arrays on the GPU."""
    return [
        (kernel, packed if kernel.flags is None else packed + struct.pack("i", kernel.flags))
        for kernel, packed in zip(
            kernels_for(cell), parameters(cell, probs, tokens, allocate), strict=False
        )
    ]

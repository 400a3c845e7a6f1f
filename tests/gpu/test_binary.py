"""What the compiler made of the kernels, read from the built library with cuobjdump."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from nvidia_tools import nvidia_tool

import sampler

ARCHITECTURES = [name for name in sampler.info()["gpu_architectures"] if name.startswith("sm_")]
pytestmark = pytest.mark.parametrize("architecture", ARCHITECTURES)

LAUNCH_SHAPE = (Path(__file__).parents[2] / "kernels/cuda/launch_shape.h").read_text()
SHAPE = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+),", LAUNCH_SHAPE)}
REGISTERS_PER_MULTIPROCESSOR = 65536
KERNELS = 7  # two for each dtype, and verify_draft's second


@cache
def dump(option, architecture):
    """Each kernel's part of cuobjdump's output, by its mangled name."""
    command = [nvidia_tool("cuobjdump"), option, "-arch", architecture, sampler.get_library()]
    environment = os.environ | {"NVDISASM_PATH": str(Path(nvidia_tool("nvdisasm")).parent)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if architecture == "sm_90" and "Invalid ELF" in result.stderr:
        pytest.skip("cuobjdump 13 cannot read nvcc 12.0's sm_90 code; put a 12.x one on PATH")
    assert result.returncode == 0, result.stderr
    _, *parts = re.split(r"Function[ :]+(\w+)", result.stdout)
    kernels = dict(zip(parts[::2], parts[1::2], strict=True))
    assert len(kernels) == KERNELS
    return kernels


def resources(architecture):
    for kernel, text in dump("--dump-resource-usage", architecture).items():
        yield kernel, {name: int(count) for name, count in re.findall(r"\b([A-Z]+):(\d+)", text)}


def instructions(architecture):
    for kernel, text in dump("--dump-sass", architecture).items():
        yield kernel, re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]*)", text)


def test_no_kernel_spills_or_has_a_local_array(architecture):
    for kernel, used in resources(architecture):
        assert (used["STACK"], used["LOCAL"]) == (0, 0), kernel
    for kernel, names in instructions(architecture):
        assert names
        assert not [name for name in names if name.startswith(("LDL", "STL"))], kernel


def test_the_blocks_that_the_launch_table_counts_on_fit_the_registers(architecture):
    for kernel, used in resources(architecture):
        blocks = SHAPE["SHORT_BLOCKS_PER_SM" if "short" in kernel else "BLOCKS_PER_SM"]
        assert 0 < used["REG"] * SHAPE["THREADS"] * blocks <= REGISTERS_PER_MULTIPROCESSOR, kernel


def test_all_shared_memory_is_dynamic(architecture):
    """A kernel that had any other could not opt into all of a card's."""
    reserved_by_driver = 1024
    for kernel, used in resources(architecture):
        assert used["SHARED"] in (0, reserved_by_driver), kernel


def test_rows_move_16_bytes_at_a_time_with_several_loads_in_flight(architecture):
    for kernel, names in instructions(architecture):
        if "settle" in kernel:
            continue
        assert any(re.match(r"STG\.E.*\.128", name) for name in names), kernel
        # Loads (L) with no branch (B) between them.
        marks = "".join(
            "L" if re.match(r"LDG\.E.*\.128", name) else "B" * name.startswith(("BRA", "CALL"))
            for name in names
        )
        assert ("L" * 4 if "row_kernel" in kernel else "L") in marks, kernel

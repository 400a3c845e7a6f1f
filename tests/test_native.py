"""The CPU back end without Python: on Arm under qemu, and under ThreadSanitizer."""

import contextlib
import platform
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def build(folder, compiler, *flags):
    """tests/native/digest.c over the library's own sources and flags."""
    program = folder / "digest"
    with contextlib.chdir(ROOT):
        setup = runpy.run_path("setup.py")
        patterns = [pattern for pattern in setup["C_SOURCES"] if pattern.startswith("kernels")]
        command = [compiler, *setup["C_FLAGS"], *flags]
        jobs = [(command, path) for path in setup["sources"]([*patterns, "tests/native/digest.c"])]
        objects = setup["compile_all"](jobs, Path("build/native"))
        subprocess.run([*command, *objects, "-lm", "-o", program], check=True)
    return program


def digests(*command):
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    lines = digests(build(tmp_path_factory.mktemp("native"), "cc"), "scalar", "1", "1")
    assert len({line.split()[-1] for line in lines}) > 0.7 * len(lines) > 100
    return lines


@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR)),
    reason="needs Debian's gcc-aarch64-linux-gnu and qemu-user",
)
def test_arm_gives_the_same_bits(expected, tmp_path):
    program = build(tmp_path, ARM_COMPILER, "-static")
    assert digests(ARM_EMULATOR, program, "neon", "2", "1") == expected
    assert digests(ARM_EMULATOR, program, "scalar", "2", "1") == expected


@pytest.mark.skipif(platform.system() != "Linux", reason="uses setarch")
def test_the_pool_has_no_race(expected, tmp_path):
    program = build(tmp_path, "cc", "-O1", "-fsanitize=thread")
    # Older ThreadSanitizers cannot start under the address randomisation of newer kernels.
    assert digests("setarch", "-R", program, "scalar", "4", "3") == expected * 3

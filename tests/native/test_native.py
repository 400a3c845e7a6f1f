"""The CPU back end without Python: on Arm under qemu, and under ThreadSanitizer."""

import platform
import shutil
import subprocess

import pytest
from builds import ROOT, build_project, compile_against

import sampler

pytestmark = pytest.mark.slow

ARM_COMPILER, ARM_EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
ON_ARM = [ARM_EMULATOR, "-L", "/usr/aarch64-linux-gnu"]


def cpu_library(name, **options):
    return build_project(name, SAMPLER_CUDA=False, **options) / "kernels/libsampler.so"


def build_digest(library, folder, *flags, **options):
    source = ROOT / "tests/native/digest.c"
    return compile_against(
        library, sampler.get_include(), source, folder, "-O1", "-pthread", *flags, **options
    )


def digests(*command):
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    program = build_digest(sampler.get_library(), tmp_path_factory.mktemp("native"))
    lines = digests(program, "scalar", "1", "1")
    assert len({line.split()[-1] for line in lines}) > 0.7 * len(lines) > 100
    return lines


@pytest.mark.skipif(
    not (shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR)),
    reason="needs Debian's gcc-aarch64-linux-gnu and qemu-user",
)
def test_arm_gives_the_same_bits(expected, tmp_path):
    library = cpu_library("arm", CMAKE_SYSTEM_NAME="Linux", CMAKE_C_COMPILER=ARM_COMPILER)
    program = build_digest(library, tmp_path, compiler=ARM_COMPILER)
    assert digests(*ON_ARM, program, "neon", "2", "1") == expected
    assert digests(*ON_ARM, program, "scalar", "2", "1") == expected


@pytest.mark.skipif(platform.system() != "Linux", reason="uses setarch")
def test_the_pool_has_no_race(expected, tmp_path):
    library = cpu_library("thread-sanitized", SAMPLER_SANITIZE="thread")
    program = build_digest(library, tmp_path, "-fsanitize=thread")
    # Older ThreadSanitizers cannot start under the address randomisation of newer kernels.
    assert digests("setarch", "-R", program, "scalar", "4", "3") == expected * 3

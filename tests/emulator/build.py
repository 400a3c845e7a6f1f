"""Builds the extension again, with the emulator in place of CUDA. Only what changed is compiled."""

import contextlib
import fcntl
import hashlib
import os
import runpy
import subprocess
import sysconfig
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MODULE = "_emulated"
# A real sanitizer takes the place of the emulator's own checks of plain loads and stores.
SANITIZED = bool(os.environ.get("SAMPLER_SANITIZE"))

COMMON_FLAGS = ["-fPIC", "-DSAMPLER_ASSERTS", "-DSAMPLER_OBSERVED", f"-I{HERE / 'include'}"]
CXX_FLAGS = ["-std=gnu++17", "-O2", "-g1", "-fvisibility=hidden", "-Wall", "-Wextra"]
KERNEL_FLAGS = ["-x", "c++", "-include", str(HERE / "intrinsics.h"), "-fno-exceptions"]
KERNEL_FLAGS += ["-march=native", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"]
KERNEL_FLAGS += ["-Wno-unused-function", "-Wno-missing-field-initializers"]
HOOK_FLAGS = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]
HOOK_FLAGS += ["-fsanitize=shift-exponent,float-cast-overflow,integer-divide-by-zero,bounds"]
# A load or store that the source does not make would be reported as a race.
HOOK_FLAGS += ["-fno-hoist-adjacent-loads", "-fno-tree-loop-im", "-fno-tree-cselim"]
# Fibers jump between stacks, which these defences take for an attack.
RUNTIME_FLAGS = ["-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-optimize-sibling-calls"]


def compile_objects(folder):
    setup = runpy.run_path("setup.py")
    includes = [f"-isystem{path}" for path in (sysconfig.get_path("include"), np.get_include())]
    cc = ["gcc", *setup["C_FLAGS"], "-O1", *COMMON_FLAGS, *includes, f"-DSAMPLER_MODULE={MODULE}"]
    cc.append('-DSAMPLER_CUDA_ARCHITECTURES="emulated"')
    cxx = ["g++", *CXX_FLAGS, *COMMON_FLAGS]
    groups = [
        (
            [*cxx, *KERNEL_FLAGS, *(setup["SANITIZE_FLAGS"] or HOOK_FLAGS)],
            [*setup["CUDA_SOURCES"], "tests/emulator/*.cu"],
        ),
        ([*cxx, *RUNTIME_FLAGS], ["tests/emulator/*.cpp"]),
        (cc, setup["C_SOURCES"] + setup["CUDA_HOST_SOURCES"]),
    ]
    jobs = [(command, path) for command, patterns in groups for path in setup["sources"](patterns)]
    jobs = [job for job in jobs if not (SANITIZED and job[1].name == "arithmetic.cpp")]
    return setup["compile_all"](jobs, folder), setup["SANITIZE_FLAGS"]


def build():
    """Returns the path of an up-to-date library."""
    folder = ROOT / "build" / ("emulator-sanitized" if SANITIZED else "emulator")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock, contextlib.chdir(ROOT):
        fcntl.flock(lock, fcntl.LOCK_EX)
        objects, sanitize_flags = compile_objects(folder)
        versions = [(path, os.stat(path).st_mtime_ns) for path in objects]
        library = folder / f"{MODULE}-{hashlib.sha256(repr(versions).encode()).hexdigest()[:12]}.so"
        if not library.exists():
            for old in folder.glob("*.so"):
                old.unlink()
            link = ["g++", "-shared", "-pthread", *sanitize_flags, *objects, "-ldl", "-o", library]
            subprocess.run(link, check=True)
    return library


if __name__ == "__main__":
    print(build())

"""Builds `sampler._core`.

SAMPLER_CUDA=0                      leaves the GPU back end out, as macOS always does
SAMPLER_CUDA_ARCHS=80,90            builds kernels for these architectures alone
SAMPLER_SANITIZE=address,undefined  instruments the C code
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

C_SOURCES = ["csrc/*.c", "kernels/*.c", "kernels/api/*.c", "kernels/cpu/*.c"]
CPU_ONLY_SOURCES = ["kernels/no_cuda/*.c"]
CUDA_HOST_SOURCES = ["kernels/cuda/*.c"]
CUDA_SOURCES = ["kernels/cuda/*.cu"]

SANITIZERS = os.environ.get("SAMPLER_SANITIZE")
SANITIZE_FLAGS = [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"] if SANITIZERS else []
SANITIZE_FLAGS += ["-DSAMPLER_ASSERTS"] if SANITIZERS else []
# Every back end gives the same bits only if no compiler fuses a multiply with an add.
C_FLAGS = ["-O3", "-g1", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"]
# Our code is already in vectors, and packing its scalar stores into more only slows it.
C_FLAGS += ["-fno-tree-slp-vectorize", '-DSAMPLER_VERSION="0.2.0.dev0"']
C_FLAGS += ["-pthread", "-fvisibility=hidden", "-Wall", "-Wextra", *SANITIZE_FLAGS]
NVCC_FLAGS = ["-O3", "-std=c++17", "-fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden"]

WITH_CUDA = sys.platform == "linux" and os.environ.get("SAMPLER_CUDA") != "0"
DEFAULT_ARCHS = [75, 80, 90, 100, 120]
OLDEST_ARCH = 70  # the first with __grid_constant__
SYSTEM_NVCC = shutil.which("nvcc")
# CUDA 13, because the packages for CUDA 12 hold no nvcc.
NVCC_PACKAGES = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
]


def sources(patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(Path().glob(pattern))]


def compile_if_stale(command: list[str], source: Path, directory: Path) -> str:
    """Returns the object file, made anew if the command, the source or a header has changed."""
    digest = hashlib.sha256(repr([*command, source]).encode()).hexdigest()[:12]
    target = directory / f"{source.stem}-{digest}.o"
    rule = target.with_suffix(".d")
    if target.exists() and rule.exists():
        inputs = [Path(word) for word in rule.read_text().partition(":")[2].split() if word != "\\"]
        built = target.stat().st_mtime
        if all(path.exists() and path.stat().st_mtime < built for path in inputs):
            return str(target)
    print("compiling", source, flush=True)
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run([*command, "-MMD", "-MF", rule, "-c", source, "-o", target], check=True)
    return str(target)


def compile_all(jobs: list[tuple[list[str], Path]], directory: Path) -> list[str]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda job: compile_if_stale(*job, directory), jobs))


def find_nvcc() -> Path:
    packaged = (Path(entry, "nvidia/cu13/bin/nvcc") for entry in sys.path)
    return Path(SYSTEM_NVCC or next(filter(Path.exists, packaged))).resolve()


def ask(nvcc: Path, *options: str) -> str:
    answer = subprocess.run([nvcc, *options], capture_output=True, text=True)
    if answer.returncode:
        sys.exit(f"error: {nvcc} failed:\n{answer.stderr}")
    return answer.stdout + answer.stderr


def nvcc_version(nvcc: Path) -> str:
    version = re.findall(r", V([\d.]+)", ask(nvcc, "--version"))[0]
    if int(version.split(".")[0]) < 12:
        sys.exit(
            f"error: sampler needs nvcc 12.0 or later, and {nvcc} is {version}. Put a newer one "
            'first on PATH (see "CUDA 12" in README.md), or set SAMPLER_CUDA=0 for the CPU alone.'
        )
    return version


def gpu_codes(nvcc: Path, chosen: str) -> list[str]:
    """What to compile for, given SAMPLER_CUDA_ARCHS."""
    listed = map(int, re.findall(r"\bsm_(\d+)\b", ask(nvcc, "--list-gpu-code")))
    known = sorted(arch for arch in listed if arch >= OLDEST_ARCH)
    archs = set()
    for word in re.findall(r"[^,;\s]+", chosen):
        number = word.lower().removeprefix("sm").removeprefix("_").replace(".", "")
        if number not in map(str, known):
            sys.exit(
                f"error: SAMPLER_CUDA_ARCHS has {word!r}, but with {nvcc} sampler builds only for "
                f"{', '.join(map(str, known))}."
            )
        archs.add(int(number))
    if archs:
        return [f"sm_{arch}" for arch in sorted(archs)]
    # The driver compiles PTX for a GPU that is newer than all of these.
    return [*(f"sm_{arch}" for arch in DEFAULT_ARCHS if arch in known), "compute_90"]


def cuda_includes(nvcc: Path) -> list[Path]:
    """Where nvcc has its headers, which its own path does not tell: it may be a wrapper script, and
    conda keeps them under targets/. Debian's names none, as they are among the system's."""
    settings = ask(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull)
    flags = shlex.split(" ".join(re.findall(r"^#\$ INCLUDES=(.*)", settings, re.MULTILINE)))
    return [Path(flag[2:]).resolve() for flag in flags if flag.startswith("-I")]


class BuildCore(build_ext):
    def build_extension(self, ext: Extension) -> None:
        includes = [f"-isystem{path}" for path in [*self.include_dirs, numpy.get_include()]]
        cc = [*self.compiler.compiler_so, *C_FLAGS, *includes]
        jobs = [(cc, source) for source in sources(C_SOURCES)]
        directory = Path(self.build_temp)
        if WITH_CUDA:
            nvcc = find_nvcc()
            # A toolkit that was replaced in place leaves every command and time stamp as it was.
            directory /= f"cuda-{nvcc_version(nvcc)}"
            codes = gpu_codes(nvcc, os.environ.get("SAMPLER_CUDA_ARCHS", ""))
            headers = cuda_includes(nvcc)
            targets = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
            cuda_cc = [str(nvcc), *NVCC_FLAGS, *targets, "--threads=0"]
            host_cc = [*cc, *(f"-isystem{path}" for path in headers)]
            host_cc.append(f'-DSAMPLER_CUDA_ARCHITECTURES="{" ".join(codes)}"')
            jobs = [(cuda_cc, source) for source in sources(CUDA_SOURCES)] + jobs  # slowest first
            jobs += [(host_cc, source) for source in sources(CUDA_HOST_SOURCES)]
            ext.library_dirs = [
                str(path.parent / lib) for path in headers for lib in ("lib64", "lib")
            ]
            ext.libraries += ["cudart_static", "stdc++", "dl", "rt"]
            # Our copy of the runtime must never stand in for PyTorch's, nor theirs for ours.
            ext.extra_link_args.append("-Wl,--exclude-libs,ALL")
        else:
            jobs += [(cc, source) for source in sources(CPU_ONLY_SOURCES)]
        ext.extra_objects = compile_all(jobs, directory)
        self.force = True  # the switches above may have changed, and linking is quick
        super().build_extension(ext)


if __name__ == "__main__":
    core = Extension(
        "sampler._core",
        sources=[],
        libraries=["m"],
        extra_link_args=["-pthread", *SANITIZE_FLAGS],
        py_limited_api=True,
    )
    setup(
        ext_modules=[core],
        cmdclass={"build_ext": BuildCore},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
        setup_requires=NVCC_PACKAGES if WITH_CUDA and not SYSTEM_NVCC else [],
    )

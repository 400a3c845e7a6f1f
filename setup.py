"""Builds `sampler._core`.

SAMPLER_CUDA=0                      leaves the GPU back end out, as macOS always does
SAMPLER_CUDA_ARCHS=80,90            builds kernels for these architectures alone
SAMPLER_SANITIZE=address,undefined  instruments the C code
"""

import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

C_SOURCES = ["csrc/*.c", "kernels/*.c", "kernels/cpu/*.c"]
CPU_ONLY_SOURCES = ["kernels/no_cuda/*.c"]
CUDA_HOST_SOURCES = ["kernels/cuda/*.c"]
CUDA_SOURCES = ["kernels/cuda/*.cu"]

SANITIZERS = os.environ.get("SAMPLER_SANITIZE")
SANITIZE_FLAGS = [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"] if SANITIZERS else []
# Every back end gives the same bits only if no compiler fuses a multiply with an add.
C_FLAGS = ["-O3", "-g1", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-wrapv"]
# Our code is already in vectors, and packing its scalar stores into more only slows it.
C_FLAGS += ["-fno-tree-slp-vectorize"]
C_FLAGS += ["-pthread", "-fvisibility=hidden", "-Wall", "-Wextra", *SANITIZE_FLAGS]
NVCC_FLAGS = ["-O3", "-std=c++17", "-fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden"]

WITH_CUDA = sys.platform == "linux" and os.environ.get("SAMPLER_CUDA") != "0"
CHOSEN_ARCHS = os.environ.get("SAMPLER_CUDA_ARCHS")
ARCHS = (CHOSEN_ARCHS or "75,80,90,100,120").split(",")
SYSTEM_NVCC = shutil.which("nvcc")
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


class BuildCore(build_ext):
    def build_extension(self, ext: Extension) -> None:
        includes = [f"-isystem{path}" for path in [*self.include_dirs, numpy.get_include()]]
        cc = [*self.compiler.compiler_so, *C_FLAGS, *includes]
        jobs = [(cc, source) for source in sources(C_SOURCES)]
        if WITH_CUDA:
            nvcc = find_nvcc()
            toolkit = nvcc.parent.parent
            codes = [f"sm_{arch}" for arch in ARCHS] + ([] if CHOSEN_ARCHS else ["compute_90"])
            targets = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
            cuda_cc = [str(nvcc), *NVCC_FLAGS, *targets, "--threads=0"]
            host_cc = [*cc, f"-isystem{toolkit / 'include'}"]
            host_cc.append(f'-DSAMPLER_CUDA_ARCHITECTURES="{" ".join(codes)}"')
            jobs = [(cuda_cc, source) for source in sources(CUDA_SOURCES)] + jobs  # slowest first
            jobs += [(host_cc, source) for source in sources(CUDA_HOST_SOURCES)]
            ext.library_dirs = [str(toolkit / "lib64"), str(toolkit / "lib")]
            ext.libraries += ["cudart_static", "stdc++", "dl", "rt"]
            # Our copy of the runtime must never stand in for PyTorch's, nor theirs for ours.
            ext.extra_link_args.append("-Wl,--exclude-libs,ALL")
        else:
            jobs += [(cc, source) for source in sources(CPU_ONLY_SOURCES)]
        ext.extra_objects = compile_all(jobs, Path(self.build_temp))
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

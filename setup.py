"""Has CMake build `sampler._core` and libsampler. CMakeLists.txt describes them.

SAMPLER_CUDA=0                      leaves the GPU back end out, as macOS always does
SAMPLER_CUDA_ARCHS=80,90            builds kernels for these architectures alone
SAMPLER_SANITIZE=address,undefined  instruments the C code
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
LIBRARY = "libsampler.dylib" if sys.platform == "darwin" else "libsampler.so"
# For any build of the extension, the emulator's too.
EXTENSION_OPTIONS = {
    "SAMPLER_PYTHON_INCLUDES": ";".join(
        [sysconfig.get_path("include"), sysconfig.get_path("platinclude"), numpy.get_include()]
    ),
    "SAMPLER_SANITIZE": os.environ.get("SAMPLER_SANITIZE", ""),
}

WITH_CUDA = sys.platform == "linux" and os.environ.get("SAMPLER_CUDA") != "0"
SYSTEM_NVCC = shutil.which("nvcc")
# CUDA 13, because the packages for CUDA 12 hold no nvcc.
NVCC_PACKAGES = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
]


def cmake(*arguments: str | Path) -> None:
    environment = os.environ | {
        # Where ninja is, in an environment that was not activated.
        "PATH": os.environ["PATH"] + os.pathsep + sysconfig.get_path("scripts"),
        # Without this, a file that was rebuilt within a second passes for the installed one.
        "CMAKE_INSTALL_ALWAYS": "1",
    }
    subprocess.run([sys.executable, "-m", "cmake", *arguments], env=environment, check=True)


def build(folder: str | Path, **options: object) -> None:
    """Compiles what has changed. Settings start afresh, as pip's tools move with every build."""
    settings = [f"-D{name}={value}" for name, value in options.items()]
    cmake("--fresh", "--log-level=WARNING", "-G", "Ninja", "-S", ROOT, "-B", folder, *settings)
    cmake("--build", folder)


def find_nvcc() -> Path:
    packaged = (Path(entry, "nvidia/cu13/bin/nvcc") for entry in sys.path)
    return Path(SYSTEM_NVCC or next(filter(Path.exists, packaged))).absolute()


class BuildWithCMake(build_ext):
    def run(self) -> None:
        package = Path(self.get_ext_fullpath("sampler._core")).resolve().parent
        try:
            build(
                self.build_temp,
                SAMPLER_CUDA=WITH_CUDA,
                SAMPLER_CUDA_ARCHS=os.environ.get("SAMPLER_CUDA_ARCHS", ""),
                **({"SAMPLER_NVCC": find_nvcc()} if WITH_CUDA else {}),
                **EXTENSION_OPTIONS,
            )
        except subprocess.CalledProcessError:
            sys.exit("error: the build failed, for the reason above")
        cmake("--install", self.build_temp, "--prefix", package)

    def get_output_mapping(self) -> dict[str, str]:
        """What a strict editable install links to."""
        headers = ("include/sampler.h", "include/sampler_llama.h")
        files = [f"sampler/{name}" for name in ("_core.abi3.so", LIBRARY, *headers)]
        return {f"{self.build_lib}/{file}": file for file in files} if self.inplace else {}


if __name__ == "__main__":
    setup(
        ext_modules=[Extension("sampler._core", sources=[], py_limited_api=True)],
        cmdclass={"build_ext": BuildWithCMake},
        options={"bdist_wheel": {"py_limited_api": "cp311"}},
        setup_requires=NVCC_PACKAGES if WITH_CUDA and not SYSTEM_NVCC else [],
    )

"""What `import sampler` finds, and what the build makes of an nvcc."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from builds import ROOT

import sampler

KNOWN_TO_12_0 = "50 52 53 60 61 62 70 72 75 80 86 87 89 90"
KNOWN_TO_13_0 = "75 80 86 87 88 89 90 100 110 103 120 121"


@pytest.fixture
def checkout(tmp_path):
    """Where the `python` fixture runs, with the sources and no extension."""
    built = shutil.ignore_patterns("*.so", "*.dylib", "include")
    shutil.copytree(ROOT / "sampler", tmp_path / "sampler", ignore=built)
    return tmp_path


def test_a_checkout_finds_the_installed_extension(python, checkout):
    program = """
import sampler
print(sampler.__file__, sampler._core.__file__, sampler.sample([1, 3, 2], top_k=1), sep="\\n")
"""
    assert python("-c", program).splitlines() == [
        str(checkout / "sampler/__init__.py"),
        sampler._core.__file__,
        "1",
    ]


def test_a_checkout_finds_the_installed_header_and_library(python, checkout):
    program = "import sampler; print(sampler.get_include(), sampler.get_library(), sep='\\n')"
    include, library = map(Path, python("-c", program).splitlines())
    assert (include / "sampler.h").is_file()
    assert library.samefile(sampler.get_library())


def test_check_says_from_a_checkout_that_there_is_no_gpu(checkout):
    installed = str(Path(sampler._core.__file__).parents[1])
    result = subprocess.run(
        [sys.executable, "-m", "sampler", "check"],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": installed, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    found = dict(line.split(": ", 1) for line in result.stdout.splitlines())
    assert (found["version"], found["gpus"]) == (sampler.__version__, "[]")
    assert (result.returncode, result.stderr) == (1, f"check failed: {found['gpu_error']}\n")


def test_a_new_interpreter_gets_the_same_extension(python):
    program = "import sampler; print(sampler._core.__file__)"
    assert python("-c", program).strip() == sampler._core.__file__


def test_the_extension_is_instrumented_just_when_that_was_asked_for():
    asked = "address" in os.environ.get("SAMPLER_SANITIZE", "")
    for path in sampler._core.__file__, sampler.get_library():
        assert (b"__asan_report_load" in Path(path).read_bytes()) == asked


def test_the_version_is_the_distribution_s():
    command = [sys.executable, "setup.py", "--version"]
    environment = os.environ | {"SAMPLER_CUDA": "0"}
    printed = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    assert printed.split()[-1] == sampler.__version__


def test_the_reference_is_imported_on_first_use(python):
    program = """
import sys, sampler
print("sampler.reference" in sys.modules, sampler.reference.sample([1, 3, 2], top_k=1))
"""
    assert python("-c", program) == "False 1\n"
    with pytest.raises(AttributeError, match="module 'sampler' has no attribute 'referee'"):
        _ = sampler.referee


class RefusalError(Exception):
    pass


@pytest.fixture
def ask(tmp_path):
    """Calls a function of nvcc.cmake on an nvcc that only says `text`, and returns its list."""

    def call(function, text, *arguments, status=0):
        nvcc, script = tmp_path / "nvcc", tmp_path / "ask.cmake"
        nvcc.write_text(f"#!/bin/sh\ncat >&2 <<'END'\n{text}\nEND\nexit {status}\n")
        nvcc.chmod(0o755)
        quoted = " ".join(f'"{argument}"' for argument in (nvcc, *arguments))
        script.write_text(f"""
            cmake_minimum_required(VERSION 3.22...3.28)
            include("{ROOT}/kernels/cuda/nvcc.cmake")
            {function}({quoted} answer)
            message("${{answer}}")
        """)
        command = [sys.executable, "-m", "cmake", "-P", script]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise RefusalError(" ".join(result.stderr.split()))  # CMake wraps its lines
        return re.findall(r"[^;\n]+", result.stderr)

    return call


def listing(archs):
    return "\n".join(f"sm_{arch}" for arch in archs.split())


@pytest.mark.parametrize(
    ("known", "chosen", "codes"),
    [
        (KNOWN_TO_12_0, "", "sm_75 sm_80 sm_90 compute_90"),
        (KNOWN_TO_13_0, " ", "sm_75 sm_80 sm_90 sm_100 sm_120 compute_90"),
        (KNOWN_TO_12_0, "70", "sm_70"),
        (KNOWN_TO_13_0, "80,90", "sm_80 sm_90"),
        (KNOWN_TO_13_0, "8.0;9.0;12.0", "sm_80 sm_90 sm_120"),
        (KNOWN_TO_13_0, " sm_90, SM80 9.0,", "sm_80 sm_90"),
    ],
)
def test_architectures(ask, known, chosen, codes):
    assert ask("gpu_codes", listing(known), chosen) == codes.split()


@pytest.mark.parametrize("word", ["100", "61", "9", "90a", "9.0+PTX", "native"])
def test_an_unknown_architecture_is_refused_with_the_choices(ask, word):
    with pytest.raises(RefusalError, match=r"only for 70, 72, 75, 80, 86, 87, 89, 90\.") as raised:
        ask("gpu_codes", listing(KNOWN_TO_12_0), f"80,{word}")
    assert repr(word) in str(raised.value)


def test_nvcc_must_be_12_or_later(ask):
    assert ask("nvcc_version", "Cuda compilation tools, release 12.0, V12.0.76") == ["12.0.76"]
    with pytest.raises(RefusalError, match=r"needs nvcc 12\.0 or later.* is 11\.8\.89.*CUDA 12"):
        ask("nvcc_version", "Cuda compilation tools, release 11.8, V11.8.89")


def test_a_failing_nvcc_is_quoted(ask):
    with pytest.raises(RefusalError, match="gcc: No such file"):
        ask("cuda_includes", "gcc: No such file or directory", status=1)


@pytest.mark.parametrize(
    ("settings", "folders"),
    [
        (
            '#$ INCLUDES="-I/my env/bin/../targets/x86_64-linux/include"  \n'
            '#$ SYSTEM_INCLUDES="-isystem" "/my env/targets/x86_64-linux/include/cccl"',
            ["/my env/targets/x86_64-linux/include"],
        ),
        ("#$ LIBRARIES=  -L/usr/lib/x86_64-linux-gnu", []),
    ],
    ids=["conda", "Debian"],
)
def test_headers_are_where_nvcc_says(ask, settings, folders):
    assert ask("cuda_includes", settings) == folders

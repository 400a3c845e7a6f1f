"""The C library of the package under test, through its header alone."""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

import emulator
import numpy as np
import pytest
from builds import ROOT, STRICT, compile_against

import sampler

NATIVE = ROOT / "tests/native"
HEADER = Path(sampler.get_include(), "sampler.h")
SANITIZERS = os.environ.get("SAMPLER_SANITIZE")
OK, WRONG_VALUE = 0, 2

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def build(source, folder, *flags, **options):
    sanitize = [f"-fsanitize={SANITIZERS}"] if SANITIZERS else []
    return compile_against(
        sampler.get_library(), HEADER.parent, source, folder, *flags, *sanitize, **options
    )


def test_the_example_prints_python_s_tokens(tmp_path):
    rows, ids = np.ogrid[:4, :32000]
    logits = ((ids * 7919 + rows * 104729) % 32003 / 256).astype(np.float32)
    settings = {"temperature": 0.8, "top_k": 50, "top_p": np.float32([0.9, 0.5, 1, 0.1]), "seed": 1}
    expected = [sampler.sample(logits, offset=step, **settings).tolist() for step in range(8)]
    assert len(np.unique(expected)) > 20
    printed = output(build(ROOT / "examples/sample.c", tmp_path, "-std=c99"))
    assert [list(map(int, line.split())) for line in printed.splitlines()] == expected


# ---- The header and the symbols -----------------------------------------------------------------


@pytest.mark.parametrize(
    ("compiler", "name", "standard"), [("cc", "a.c", "c99"), ("c++", "a.cpp", "c++11")]
)
def test_the_header_stands_alone_and_links(tmp_path, compiler, name, standard):
    source = tmp_path / name
    source.write_text(
        "#include <sampler.h>\n#include <stdio.h>\nint main(void) { puts(sampler_version()); }\n"
    )
    program = build(source, tmp_path, f"-std={standard}", compiler=compiler)
    assert output(program) == f"{sampler.__version__}\n"


def test_every_name_that_the_header_declares_has_the_prefix():
    """Any other word in it, such as a field's name, must still be free for a program to define."""
    code = re.sub(r'//.*|#include.*|".*?"', "", HEADER.read_text())
    assert all(name.startswith("SAMPLER_") for name in re.findall(r"#\s*define (\w+)", code))
    words = set(re.findall(r"\b(?!sampler_|SAMPLER_|__)[A-Za-z_]\w*", code))
    words -= {"bool", "char", "const", "double", "enum", "extern", "int", "int64_t", "size_t"}
    words -= {"struct", "typedef", "unsigned", "void"}
    assert {"data", "stream"} < words
    uses = "".join(f"enum {word} {{ {word} }};\n" for word in sorted(words))
    command = ["cc", *STRICT, "-std=c99", "-fsyntax-only", "-include", HEADER, "-xc", "-"]
    assert output(*command, input=uses, stderr=subprocess.STDOUT) == ""


def exported(path):
    return set(output("nm", "--dynamic", "--defined-only", "--format=just-symbols", path).split())


@on_linux
def test_the_library_exports_just_what_the_header_declares():
    declared = re.findall(r"^SAMPLER_API [^(]*\b(sampler_\w+)\(", HEADER.read_text(), re.MULTILINE)
    assert exported(sampler.get_library()) == set(declared)
    assert exported(sampler._core.__file__) == {"PyInit__core"}


@on_linux
def test_no_call_of_the_library_goes_through_the_plt():
    assert "sampler_" not in output("readelf", "--relocs", "--wide", sampler.get_library())
    relocations = output("readelf", "--relocs", "--wide", sampler._core.__file__)
    assert " sampler_run " in relocations
    assert not re.search(r"JUMP_SLOT.* sampler_", relocations)


def test_python_runs_the_library_that_it_names():
    before = sampler.get_num_threads()
    try:
        assert ctypes.CDLL(sampler.get_library()).sampler_set_threads(before + 1) == OK
        assert sampler.get_num_threads() == before + 1
    finally:
        sampler.set_num_threads(before)


# ---- Calls on the host --------------------------------------------------------------------------


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    return build(NATIVE / "api.c", tmp_path_factory.mktemp("api"), "-pthread")


@pytest.mark.parametrize("name", re.findall(r"void (test_\w+)", (NATIVE / "api.c").read_text()))
def test_in_c(api, name):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([api, name], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


# ---- Device pointers and streams, on emulated GPUs ----------------------------------------------


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    path = compile_against(
        emulator.load().__file__, HEADER.parent, NATIVE / "engine.c", folder, "-shared", "-fPIC"
    )
    library = ctypes.CDLL(path)
    library.step.argtypes = [c_int, c_void_p, c_int64, c_int64, *[c_void_p] * 3]
    library.sampler_error.restype = c_char_p
    return library


@pytest.mark.parametrize("device", [0, 2])
def test_work_on_device_pointers_is_queued_on_the_stream(engine, rng, device):
    values, top_k = rng.normal(size=(3, 500)).astype(np.float32), np.array([1, 40, 0])
    expected = sampler.sample(values, top_k=top_k, top_p=0.9, seed=7)
    logits = emulator.to_device(values * 0, device=device)
    tokens = emulator.to_device(np.full(3, -7), device=device)
    current = emulator.runtime.current_device()
    with emulator.Stream(device) as stream:
        logits.assign(values)
        arrays = logits.address, top_k.ctypes.data, tokens.address
        assert engine.step(device, stream.cuda_stream, *values.shape, *arrays) == OK
        top_k[:] = 1  # pageable memory was copied
        assert tokens.peek().tolist() == [-7] * 3
        assert np.array_equal(tokens.numpy(), expected)
    assert emulator.runtime.current_device() == current


@pytest.mark.parametrize(
    ("device", "misalignment", "top_k_is_on_gpu", "message"),
    [
        (len(emulator.CARDS), 0, False, "there is no device cuda:5"),
        (-1, 0, False, "at least 0"),
        (0, 2, False, "must be aligned"),
        (0, 0, True, "top_k is said to be on the host"),
    ],
)
def test_a_wrong_description_queues_nothing(engine, device, misalignment, top_k_is_on_gpu, message):
    top_k = np.array([1])
    logits, tokens, on_gpu = map(emulator.to_device, (np.zeros(9, np.float32), top_k, top_k))
    where = on_gpu.address if top_k_is_on_gpu else top_k.ctypes.data
    with emulator.counting() as counted:
        status = engine.step(
            device, None, 1, 8, logits.address + misalignment, where, tokens.address
        )
    assert (status, counted.launches) == (WRONG_VALUE, 0)
    assert message in engine.sampler_error().decode()

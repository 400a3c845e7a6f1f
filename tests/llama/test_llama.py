"""Inside llama.cpp and llama-cpp-python, on a real model, beside their own samplers."""

import os
import subprocess
from ctypes import c_float, c_void_p
from pathlib import Path

import numpy as np
import pytest
from builds import ROOT, compile_against

import sampler
from benchmarks.peers.llama_cpp import construct, driver

HERE = Path(__file__).parent
PREFIX, PYTHON = map(os.environ.get, ("LLAMA_CPP_PREFIX", "LLAMA_CPP_PYTHON"))
SANITIZERS = os.environ.get("SAMPLER_SANITIZE")
needs_library = pytest.mark.skipif(not PREFIX, reason="LLAMA_CPP_PREFIX does not name a llama.cpp")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import gguf_model

    path = tmp_path_factory.mktemp("gguf") / "distilgpt2.gguf"
    gguf_model.convert(path)
    yield path
    path.unlink()


def build(source, folder, *flags, **options):
    flags += ("-O2", "-isystem", f"{PREFIX}/include", f"-Wl,--no-as-needed,-rpath,{PREFIX}/lib")
    flags += (f"{PREFIX}/lib/libllama.so", "-lm")
    flags += (f"-fsanitize={SANITIZERS}",) if SANITIZERS else ()
    return compile_against(
        sampler.get_library(), sampler.get_include(), source, folder, *flags, **options
    )


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout


@needs_library
def test_it_behaves_as_a_llama_sampler(tmp_path):
    output(build(HERE / "interface.c", tmp_path, "-std=c99"))


def assert_same_distributions(rows, stages, **settings):
    chain = construct("new_chain")
    for name, *values in stages:
        values = [c_float(each) if isinstance(each, float) else each for each in values]
        driver().llama_sampler_chain_add(chain, construct(f"llama_sampler_init_{name}", *values))
    length = rows.shape[1]
    requests = sampler.Requests(length, 1, order="llama.cpp")
    slots = [requests.add([], **settings)]
    scratch, theirs = np.empty((length, 3), "f4"), np.empty(length, "f4")
    for row in rows:
        source, *written = (
            each.ctypes.data_as(c_void_p) for each in (row, scratch, np.empty(1, "i8"), theirs)
        )
        driver().run_chains((c_void_p * 1)(chain), source, 1, length, *written, None)
        ours = np.exp(requests.step(row[None], slots, top_n=length).top_logprobs[0])
        np.testing.assert_allclose(ours, np.sort(theirs)[::-1], atol=1e-5)


@needs_library
def test_dynamic_temperature_and_mirostat_are_llama_cpps(rng):
    rows = rng.normal(0, 2, (20, 64)).astype("f4")
    dynamic = [("top_k", 30), ("temp_ext", 0.9, 0.7, 1.5), ("dist", 1)]
    settings = {"top_k": 30, "dynatemp_range": 0.7, "dynatemp_exponent": 1.5}
    assert_same_distributions(rows, dynamic, temperature=0.9, **settings)
    fixed = [("temp", 1.4), ("mirostat_v2", 1, 2.5, 0.0)]
    assert_same_distributions(rows, fixed, temperature=1.4, mirostat_tau=2.5, mirostat_eta=0)
    # Among equal logits every draw is as surprising, so both sides' mu take one path.
    level = np.where(np.arange(64) < rng.integers(2, 64, (60, 1)), 0, -99).astype("f4")
    learning = [("mirostat_v2", 1, 2.3, 0.4)]
    assert_same_distributions(level, learning, mirostat_tau=2.3, mirostat_eta=0.4)


@needs_library
@pytest.mark.slow
def test_greedy_text_and_kept_sets_are_stocks(model, tmp_path):
    lines = output(build(HERE / "beside_stock.c", tmp_path, "-std=c99"), model).splitlines()
    assert len(lines) == 6
    for name, strays, kept, disputed, error in map(str.split, lines):
        assert int(strays) == 0, "the chained and the direct call draw the same tokens"
        assert float(error) < 1e-5, name
        if name.startswith("greedy"):
            assert (int(kept), int(disputed)) == (16, 0), name
        else:
            # Our filters have a slack of 1e-5, so about one row in a thousand differs by a token.
            assert int(kept) > 50, name
            assert int(disputed) <= 1, name


@needs_library
@pytest.mark.slow
def test_the_example_writes_text_also_as_cpp(model, tmp_path):
    source = tmp_path / "llama.cpp"
    source.write_bytes((ROOT / "examples/llama.c").read_bytes())
    text = output(build(source, tmp_path, compiler="c++"), model, "The lighthouse keeper")
    assert text.startswith("The lighthouse keeper")
    assert len(set(text.split())) > 10


@pytest.mark.skipif(not PYTHON, reason="LLAMA_CPP_PYTHON names no Python with llama-cpp-python")
@pytest.mark.skipif(bool(SANITIZERS), reason="the sanitizers' runtime is not that Python's")
@pytest.mark.slow
def test_llama_cpp_python(model, tmp_path):
    """It brings a llama.cpp of its own, which cannot share a process with the other."""
    for folder in reversed(sampler.__path__):  # and none of this Python's other packages
        for file in Path(folder).iterdir():
            link = tmp_path / "sampler" / file.name
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(file)
    environment = os.environ | {"GGUF": str(model), "PYTHONPATH": "", "PYTEST_ADDOPTS": ""}
    options = ["-q", "--noconftest", "-p", "no:cacheprovider"]
    command = [PYTHON, "-m", "pytest", *options, HERE / "in_llama_cpp_python.py"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

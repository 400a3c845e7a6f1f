"""Inside llama.cpp and llama-cpp-python, on a real model, beside their own samplers."""

import os
import subprocess
from pathlib import Path

import pytest
from builds import ROOT, compile_against

import sampler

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

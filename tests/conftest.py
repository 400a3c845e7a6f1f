"""Runs every test that asks for `backend` on each of the chosen back ends."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

# For benchmarks/ and examples/. Last, so that an installed `sampler` wins over its source.
sys.path.append(str(Path(__file__).parents[1]))
pytest.register_assert_rewrite("backends", "gpus", "oracle")

import backends  # noqa: E402
import gpus  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests marked slow too")
    parser.addoption(
        "--backends",
        type=lambda names: names.split(","),
        help="some of cpu,emulated,cuda (default: cpu, emulated, and cuda if there is a GPU)",
    )
    parser.addoption(
        "--campaign", type=int, default=20, metavar="N", help="random cases for test_campaign"
    )
    parser.addoption("--campaign-start", type=int, default=0, help="the seed of the first case")


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("backends") or backends.available()
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", names, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in names if name in gpus.KINDS], indirect=True)
    if "campaign_seeds" in metafunc.fixturenames:
        start, count = map(metafunc.config.getoption, ("campaign_start", "campaign"))
        seeds = range(start, start + count)
        shares = [seeds[first : first + 1000] for first in range(0, count, 1000)]
        metafunc.parametrize("campaign_seeds", shares, ids=lambda share: share.start)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="the slow tier needs --slow"))


@pytest.fixture
def backend(request):
    return backends.load(request.param)


@pytest.fixture
def gpu(request):
    chosen = gpus.KINDS[request.param]()
    yield chosen
    chosen.synchronize()  # a fault is reported by the test that caused it


@pytest.fixture
def rng(request):
    """Random numbers of the test's own, the same in every run."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter that imports the same `sampler`, and returns what it prints."""
    # The Python files may come from the checkout while `_core` comes from an install.
    folders = [str(Path(folder).parent) for folder in backends.sampler.__path__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return run

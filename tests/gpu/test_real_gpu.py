"""Other tests take the `cuda` back end only where it works. This one says why it does not."""

import os
from pathlib import Path

import pytest

import sampler


def test_a_gpu_that_is_present_works():
    info = sampler.info()
    if not info["gpus"]:
        if not any(Path("/dev").glob("nvidia[0-9]*")):
            pytest.skip("no GPU, so every test of the cuda back end is left out")
        if not info["gpu_architectures"] or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            pytest.skip("the GPU is hidden, or this build has no CUDA")
    assert info["gpu_error"] is None
    assert sampler.sample([1.0, 3.0, 2.0], temperature=0, device="cuda") == 1

"""What the tests of traced calls share."""

import jax
import numpy as np
import pytest
from backends import assert_same_bits

import sampler


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def platform(request):
    """A module that imports this runs each of its tests on both of JAX's platforms."""
    if request.param == "cuda" and (jax.default_backend() != "gpu" or not sampler.info()["gpus"]):
        pytest.skip("JAX has no GPU")
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def assert_same_trees(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_same_bits(*(tuple(map(np.asarray, jax.tree.leaves(x))) for x in (actual, expected)))


def quick_then_slow(first, *others):
    """Parameters, of which only the first is in the quick tier: compiling takes time."""
    return [first, *(pytest.param(each, marks=pytest.mark.slow) for each in others)]

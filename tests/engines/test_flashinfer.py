"""Our FlashInfer functions have the real ones' signatures. Its kernels need a GPU to run."""

import inspect

import flashinfer.sampling as theirs
import pytest

from sampler.integrations import flashinfer as ours


def public_functions(module):
    return {
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value)
        and value.__module__ == module.__name__
        and not name.startswith(("_", "get_"))
    }


def test_we_have_the_same_functions():
    assert public_functions(ours) == public_functions(theirs)


@pytest.mark.parametrize("name", sorted(public_functions(ours)))
def test_names_order_kinds_and_defaults_are_the_same(name):
    def parameters(module):
        signature = inspect.signature(getattr(module, name))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert parameters(ours) == parameters(theirs)

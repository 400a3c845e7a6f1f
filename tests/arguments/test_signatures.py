"""What help() and editors show is what the functions accept."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from backends import assert_same_bits

import sampler
from sampler import _lists, _parameters, reference
from sampler.integrations import torch as operators
from sampler.reference._settings import Settings
from tools import write_stubs

ROOT = Path(__file__).parents[2]
PARAMETERS = _parameters.PARAMETERS
LOGITS = np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 2, 6)
LEADING = {
    sampler.sample: (LOGITS,),
    sampler.masked_probs: (LOGITS,),
    sampler.mask_logits: (LOGITS,),
    sampler.softmax: (LOGITS,),
    sampler.log_softmax: (LOGITS,),
    sampler.logprobs: (LOGITS, 1),
    sampler.logprobs_backward: (LOGITS, 1, np.zeros((2, 2, 7), np.int64)),
    sampler.step: (LOGITS,),
    sampler.verify_draft: (LOGITS, [[5], [4]]),
    sampler.verify_tree: (LOGITS, [[0, 5], [0, 4]], [-1, 0]),
}
KEYWORDS = {name for function in LEADING for name in inspect.signature(function).parameters}


@pytest.mark.parametrize("function", LEADING)
def test_the_shown_defaults_and_none_are_the_real_defaults(function):
    parameters = inspect.signature(function).parameters
    required = dict(zip(parameters, LEADING[function], strict=False))
    required |= {"seed": 1} if "seed" in parameters else {}
    expected = function(**required)
    shown = {name: parameter.default for name, parameter in parameters.items()}
    assert_same_bits(function(**shown | required), expected)
    assert_same_bits(function(**dict.fromkeys(parameters) | required), expected)


@pytest.mark.parametrize("function", LEADING)
def test_no_keyword_is_accepted_that_is_not_shown(function):
    for name in KEYWORDS - inspect.signature(function).parameters.keys():
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            function(*LEADING[function], **{name: None})


def test_the_stubs_summaries_open_the_docstrings():
    stubs = ast.parse(Path(sampler.__file__).with_name("_core.pyi").read_text())
    public = [node for node in stubs.body if getattr(node, "name", None) in sampler.__all__]
    assert len({node.name for node in public}) == 14
    for node in public:
        assert getattr(sampler, node.name).__doc__.startswith(ast.get_docstring(node))


def test_the_stubs_are_those_of_the_table():
    assert write_stubs.STUBS.read_text() == write_stubs.stubs(), "run python -m tools.write_stubs"


def test_python_reads_the_table_with_the_headers_numbers():
    header = (ROOT / "kernels/include/sampler.h").read_text()
    kinds = re.findall(r"SAMPLER_(\w+),", re.search(r"enum {([^}]*)} sampler_kind", header)[1])
    assert [kind.name for kind in _parameters.Kind] == kinds
    for trait in _parameters.Trait:
        assert f"SAMPLER_{trait.name} = 1 << {trait.bit_length() - 1}," in header
    padded = {each.name for each in PARAMETERS.values() if _parameters.Trait.PADDED in each.traits}
    assert padded == set(_lists._PADDED)


def test_the_reference_knows_every_setting_and_its_default():
    """A setting that it did not know would be ignored."""
    fields = {field.name: field.default for field in dataclasses.fields(Settings)}
    handled_apart = {"indices", "slots", "first_row", "grad_in_place", "device", "stream"}
    for name, parameters in _parameters.SIGNATURES.items():
        named = inspect.signature(getattr(reference, name).__wrapped__).parameters
        for each in parameters:
            assert each.name in {*fields, *named, *handled_apart}
            if each.name in fields and each.default != "None":
                assert fields[each.name] == ast.literal_eval(each.default), each.name


def test_every_function_has_a_reference_and_an_operator():
    assert set(_parameters.SIGNATURES) == set(reference.__all__) == set(operators.__all__)
    for name, parameters in _parameters.SIGNATURES.items():
        assert inspect.signature(getattr(reference, name)) == inspect.signature(
            getattr(sampler, name)
        )
        # An operator names its positional arguments, and passes every keyword on.
        *positional, rest = inspect.signature(getattr(operators, name)).parameters.values()
        assert rest.kind == rest.VAR_KEYWORD
        assert [each.name for each in positional] == [
            each.name for each in parameters if _parameters.Trait.POSITIONAL in each.traits
        ]


def test_the_api_page_names_every_argument():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in PARAMETERS if not re.search(rf"\b{name}\b", page)] == []

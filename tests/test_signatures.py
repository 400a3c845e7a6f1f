"""What help() and editors show is what the functions accept."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
from backends import assert_same_bits

import sampler

LOGITS = np.linspace(-3, 3, 24, dtype=np.float32).reshape(2, 2, 6)
LEADING = {
    sampler.sample: (LOGITS,),
    sampler.masked_probs: (LOGITS,),
    sampler.mask_logits: (LOGITS,),
    sampler.softmax: (LOGITS,),
    sampler.log_softmax: (LOGITS,),
    sampler.logprobs: (LOGITS, 1),
    sampler.verify_draft: (LOGITS, [[5], [4]]),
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
    assert len(public) == 11
    for node in public:
        assert getattr(sampler, node.name).__doc__.startswith(ast.get_docstring(node))

"""Shows which of our functions an engine calls."""

from functools import partial
from typing import NamedTuple

import pytest

import sampler


class Call(NamedTuple):
    name: str
    logits: object
    keywords: dict


@pytest.fixture
def calls(monkeypatch):
    seen = []

    def noted(name, function, logits, *rest, **keywords):
        seen.append(Call(name, logits, keywords))
        return function(logits, *rest, **keywords)

    for name in ("sample", "step", "logprobs", "mask_logits", "verify_draft", "verify_tree"):
        monkeypatch.setattr(sampler, name, partial(noted, name, getattr(sampler, name)))
    return seen

"""`sampler.reference` as a library of its own. The other files hold it to the kernels and peers."""

import inspect

import numpy as np
import pytest
from inputs import by_row, rows

import sampler
from sampler import reference
from sampler.reference._draw import philox

# From Random123's kat_vectors: the counter, the key and the result.
PHILOX_VECTORS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


@pytest.mark.parametrize("vector", PHILOX_VECTORS)
def test_philox_gives_the_published_vectors(vector):
    words = [int(word, 16) for word in vector.split()]
    assert np.ravel(philox(words[:4], words[4:6])).tolist() == words[6:]


@pytest.mark.parametrize("name", reference.__all__)
def test_signature_is_the_extension_s(name):
    def parameters(library):
        listed = inspect.signature(getattr(library, name)).parameters
        return {key: (value.kind, value.default) for key, value in listed.items()}

    assert parameters(reference) == parameters(sampler)


def test_whole_calls_give_the_extension_s_results(rng):
    logits = rows("wide", rng, 12, 100)
    settings = by_row([{"top_k": 5}, {"top_p": 0.9}, {"temperature": 0}, {"min_p": 0.1}])
    settings |= {
        "slots": [3, 1, 2, 0],
        "bias": {3: 4.0},
        "history": [[1, 2]],
        "presence_penalty": 1,
    }
    target, draft = logits.reshape(4, 3, 100), logits.reshape(4, 3, 100)[:, :2].argmax(-1)
    calls = [
        lambda m: m.sample(logits, indices=[7, 7, 0, 2], seed=3, num_samples=9, **settings),
        lambda m: m.sample(target, seed=np.arange(12).reshape(4, 3), offset=-1, emit_dist=True),
        lambda m: m.logprobs(logits[:4], [1, -1, 3, 99], top_n=7, **settings),
        lambda m: m.verify_draft(target, draft, seed=[1, 2, 3, 4], **settings),
        lambda m: m.verify_draft(target, draft, m.softmax(target[:, :2] / 2), seed=1, **settings),
        lambda m: m.mask_logits(target, top_p=0.9, out=np.empty_like(target)),
    ]
    for call in calls:
        for ours, expected in zip(call(sampler), call(reference), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=2e-5, atol=2e-5)


def test_generators_give_fresh_and_repeatable_seeds():
    import torch

    logits = np.zeros((8, 1000))
    for make in (np.random.default_rng, lambda seed: torch.Generator().manual_seed(seed)):
        generator = make(1)
        first = reference.sample(logits, seed=generator).tolist()
        assert reference.sample(logits, seed=make(1)).tolist() == first
        assert reference.sample(logits, seed=generator).tolist() != first


@pytest.mark.parametrize(
    "arguments",
    [
        {"temperature": -1},
        {"top_p": np.nan},
        {"min_p": [0, 2]},
        {"order": "mine"},
        {"uniform": 1},
        {"seed": [1]},
        {"indices": [-1]},
        {"slots": [0, 2], "top_k": [1, 2]},
        {"history": [[3]], "presence_penalty": 1},
        {"bias_ids": [[-2]], "bias": [[1]]},
        {"repetition_penalty": 0},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_bad_settings_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        reference.sample(np.zeros((2, 3)), **arguments)


def test_bad_rows_raise_or_give_the_invalid_token():
    logits = [[0, -np.inf], [0, np.nan]]
    assert reference.sample(logits, invalid_token=9).tolist() == [0, 9]
    with pytest.raises(ValueError, match="row 1 holds NaN"):
        reference.sample(logits)

"""An `out` is refused exactly when it shares a byte with itself or with another argument."""

from contextlib import nullcontext

import numpy as np
import pytest
from backends import assert_same_bits

import sampler


@pytest.fixture
def logits(rng):
    return rng.normal(size=(8, 8)).astype(np.float32)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda x: {"out": x.T},
        lambda x: {"out": x[::-1]},
        lambda x: {"out": x, "indices": np.arange(8)},
        lambda x: {"logits": x[1:], "out": x[:-1]},
        lambda x: {"logits": x[:, :4], "out": x.view(np.float16)[:, :8:2]},
        lambda x: {"logits": x.copy(), "out": x, "temperature": x[:, 0]},
        lambda x: {"out": x, "bias": x},
    ],
)
def test_an_out_over_another_argument_is_refused(logits, arguments):
    before = logits.copy()
    with pytest.raises(ValueError, match=r"out overlaps (logits|temperature|bias)"):
        sampler.masked_probs(**{"logits": logits} | arguments(logits))
    assert_same_bits(logits, before)


def test_tokens_may_share_memory_with_nothing(logits):
    offset, dist = np.zeros(8, np.int64), np.zeros_like(logits)
    with pytest.raises(ValueError, match="out overlaps offset"):
        sampler.sample(logits, offset=offset, out=offset)
    with pytest.raises(ValueError, match="out_dist overlaps out"):
        sampler.sample(logits, out=dist.view(np.int32)[:, 3], out_dist=dist)


def test_fields_of_one_record_array_do_not_overlap(logits):
    records = np.zeros(8, [("id", "i4"), ("logit", "f4"), ("p", "f4")])
    records["logit"] = logits[0]
    sampler.softmax(records["logit"], out=records["p"])
    assert_same_bits(records["p"], sampler.softmax(logits[0]))


def test_a_token_goes_into_the_next_column_of_its_own_history(logits):
    history = np.zeros((8, 5), np.int64)
    expected = sampler.sample(logits, history=history[:, :3], presence_penalty=9, seed=1)
    sampler.sample(logits, history=history[:, :3], presence_penalty=9, seed=1, out=history[:, 3])
    assert_same_bits(history[:, 3], expected)


def test_random_layouts_against_a_count_of_bytes(rng):
    def random_view(memory, shape):
        strides = rng.integers(-40, 41, len(shape))
        start = rng.integers(250, 350)
        view = np.ndarray(shape, np.float32, memory, start, strides)
        firsts = start + np.indices(shape).reshape(len(shape), -1).T @ strides
        return view, (firsts[:, None] + np.arange(4)).ravel().tolist()

    outcomes = []
    for _ in range(1500):
        memory, shape = np.zeros(600, np.uint8), tuple(rng.integers(1, 4, rng.integers(1, 4)))
        (x, read), (out, written) = random_view(memory, shape), random_view(memory, shape)
        clash = len(set(written)) < len(written) or (read != written and set(read) & set(written))
        outcomes.append(bool(clash))
        if clash:
            with pytest.raises(ValueError, match="out overlaps"):
                sampler.softmax(x, out=out)
        else:
            assert (sampler.softmax(x, out=out) == np.float32(1 / shape[-1])).all()
    assert 0.2 < np.mean(outcomes) < 0.8


def test_random_layouts_are_judged_as_their_bytes_say(rng):
    memory = np.zeros(400, np.uint8)

    def view(dtype):
        strides = rng.choice([0, 1, 2, 4, 6, 8, 12, 20, 28, -2, -4, -12], 3)
        array = np.ndarray((2, 3, 2), dtype, memory, rng.integers(150, 250), strides)
        starts = array.ctypes.data + np.tensordot(strides, np.indices(array.shape), 1)
        return array, (starts[..., None] + np.arange(array.itemsize)).ravel().tolist()

    verdicts = []
    for _ in range(20_000):
        (x, read), (out, written) = view(np.int8), view(rng.choice(["f2", "f4"]))
        verdicts.append(len(set(written)) == len(written) and not set(read) & set(written))
        with nullcontext() if verdicts[-1] else pytest.raises(ValueError, match="out overlaps"):
            sampler.softmax(x, out=out)
    assert 100 < sum(verdicts) < len(verdicts) - 100

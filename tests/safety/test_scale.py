"""Large calls: past 2^31 elements, the longest row, and costs that grow no faster than the work."""

import mmap
import time
import timeit

import numpy as np
import pytest
from backends import assert_same_bits
from inputs import rows
from oracle import assert_probabilities

import sampler


def test_rows_times_length_past_2_to_the_31(rng):
    row = rows("stand-in", rng, 1, 262_144)[0]
    count = 2**31 // row.size + 3
    tokens = sampler.sample(np.broadcast_to(row, (count, row.size)), top_k=9, seed=np.arange(count))
    last = sampler.sample(np.broadcast_to(row, (9, row.size)), top_k=9, seed=np.arange(count)[-9:])
    assert_same_bits(tokens[-9:], last)


@pytest.mark.parametrize("far_axis", [0, 1])
def test_elements_more_than_2_to_the_31_apart(rng, far_axis):
    logits = rows("flat", rng, 3, 3, np.float16)
    strides = np.roll([2**31 + 64, 2], far_axis)
    memory = mmap.mmap(-1, 2**32 + 256)  # its pages cost nothing until they are touched
    spread = np.ndarray(logits.shape, np.float16, memory, strides=strides)
    spread[...] = logits
    assert_same_bits(sampler.sample(spread, seed=1), sampler.sample(logits, seed=1))
    assert_same_bits(sampler.softmax(spread, out=spread), sampler.softmax(logits))


def test_the_longest_row(backend):
    length = backend.size(2**24, 2**20)
    logits = np.zeros(length, np.float16)
    assert backend.sample(logits, uniform=1 - 1.5 / length) == length - 2
    logits[-1] = 1
    scores = backend.logprobs(logits, length - 3, top_n=2, top_k=length - 1)
    assert (scores.rank, scores.kept) == (length - 1, length - 1)
    assert scores.top_ids.tolist() == [length - 1, 0]
    assert_probabilities(backend.masked_probs(logits)[-1], np.e / (np.e + length - 1))


def seconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=7))


def with_history(rng, size):
    logits, history = rows("flat", rng, 4, size), rng.integers(size, size=(4, size))
    return lambda: sampler.sample(logits, history=history, frequency_penalty=0.1)


def listing_all(rng, size):
    logits = rows("long-runs", rng, 1, size)
    return lambda: sampler.logprobs(logits, 0, top_n=size)


def many_rows(rng, size):
    logits = rows("flat", rng, size // 1000, 5000)
    return lambda: sampler.sample(logits, top_p=0.9)


def long_rows(kind):
    def make(rng, size):
        logits = rows(kind, rng, 2, size)
        return lambda: sampler.sample(logits, top_k=[50, size // 2], top_p=0.9)

    return make


GROWING = {"history": with_history, "top_n": listing_all, "batch": many_rows} | {
    kind: long_rows(kind) for kind in ("flat", "equal", "ascending", "ulps-apart")
}


@pytest.mark.parametrize("name", GROWING)
def test_time_is_not_quadratic(rng, name):
    """For 32 times the size: linear is 32, caches make it up to 200, and quadratic is 1,024."""
    small, large = (seconds(GROWING[name](rng, size)) for size in (40_000, 32 * 40_000))
    assert large < 300 * small


PEAK_MEMORY = """
import resource, sys
import numpy as np, sampler

sampler.set_num_threads(2)
count, length = map(int, sys.argv[1:])
row = np.random.default_rng(0).standard_normal(length, np.float32)
logits, edits = np.broadcast_to(row, (count, length)), dict(history=[[1]], presence_penalty=1)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
sampler.sample(logits, top_p=0.9, **edits)
sampler.logprobs(logits, 0, top_n=5, **edits)
sampler.verify_draft(logits.reshape(-1, 2, length), np.zeros((count // 2, 1), int), **edits)
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(grown if sys.platform == "darwin" else grown * 1024)
"""


@pytest.mark.parametrize(("count", "length"), [(1024, 128_256), (64, 2_621_440)])
def test_scratch_is_a_few_rows_a_thread(python, count, length):
    grown = int(python("-c", PEAK_MEMORY, str(count), str(length)))
    assert grown < 2 * 12 * 4 * length + 2**23

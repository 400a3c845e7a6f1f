"""The random number, and the token that it picks."""

import numpy as np
import pytest
import scipy.stats
from backends import assert_same_bits
from inputs import FILTERS, LAST_U, rows
from oracle import assert_fits, check_filtering

import sampler
from sampler import reference

# Among equal logits the token is floor(u * length), which shows the leading bits of u.
EQUAL = np.zeros(2**14, np.float32)


def equal_rows(*shape):
    return np.broadcast_to(EQUAL, (*shape, EQUAL.size))


def test_philox_s_first_published_vector(backend):
    assert (
        backend.sample(np.zeros(2**16, np.float32), seed=0, offset=0, num_samples=1) == 0xE169
    )  # word 1 is e169c58d


@pytest.mark.parametrize(
    "arguments",
    [
        {"seed": 1},
        {"seed": 0x1234_5678_9ABC_DEF0, "offset": 0x0FED_CBA9_8765_4321},
        {"seed": 2**64 - 1, "offset": 2**32},
        {"seed": -5, "offset": -1},
        {"seed": np.array(9), "offset": np.arange(4).reshape(2, 2) + 2**32 - 2},
        {"seed": np.array([[1, 1], [-(2**63), 2**40]]), "offset": 3},
        {"seed": np.array([[2**64 - 1, 0], [5, 2**63]], np.uint64)},
        {"seed": np.array([[-1, 2], [3, -4]], np.int32), "offset": np.array([[-1], [1]], np.int8)},
    ],
)
def test_key_and_counter(backend, arguments):
    tokens = backend.sample(equal_rows(2, 2), num_samples=5, **arguments)
    assert_same_bits(tokens, reference.sample(equal_rows(2, 2), num_samples=5, **arguments))
    raced = backend.sample(equal_rows(2, 2), **arguments)
    assert_same_bits(raced, reference.sample(equal_rows(2, 2), **arguments))


def test_subsequences_count_rows_over_any_number_of_axes(backend, rng):
    logits = rows("flat", rng, 64, 50)
    deep = logits.reshape((2,) * 6 + (50,)).transpose(5, 4, 3, 2, 1, 0, 6)
    assert_same_bits(
        backend.sample(deep, seed=3).ravel(), sampler.sample(deep.reshape(64, 50), seed=3)
    )


def test_a_row_s_own_seed_ignores_its_place(backend):
    tokens = backend.sample(equal_rows(3), seed=np.array([4, 9, 4]), offset=2)
    assert tokens[0] == tokens[2] == backend.sample(EQUAL, seed=4, offset=2) != tokens[1]


def test_the_running_sum_is_in_id_order_and_must_exceed(backend):
    weights = np.broadcast_to(np.float32([1, 4, 1, 2]), (7, 4))
    uniform = np.array([0, 1 / 8 - 1e-6, 1 / 8, 5 / 8 - 1e-6, 5 / 8, 6 / 8, LAST_U])
    tokens = backend.sample(weights, from_logits=False, uniform=uniform)
    assert tokens.tolist() == [0, 0, 1, 1, 2, 3, 3]


@pytest.mark.parametrize("filters", FILTERS[1:3] + FILTERS[4:], ids=str)
def test_draws_fit_the_distribution(backend, rng, filters):
    logits = rows("stand-in", rng, 1, backend.size(50_257, 5000))[0] / 2
    count = backend.size(200_000, 5000)
    tokens, dist = check_filtering(backend, logits, num_samples=count, seed=11, **filters)
    assert_fits(tokens, dist)
    assert_fits(tokens, reference.masked_probs(logits, **filters))


def test_the_fit_notices_a_slightly_wrong_distribution(rng):
    logits = rows("stand-in", rng, 1, 5000)[0]
    tokens = sampler.sample(logits, num_samples=200_000, seed=1)
    with pytest.raises(AssertionError):
        assert_fits(tokens, reference.masked_probs(logits, temperature=1.03))


@pytest.mark.parametrize("count", [1, 2, 31, 32, 33, 513, 1025])
def test_more_samples_only_add_draws(backend, rng, count):
    logits = rows("wide", rng, 2, 4500)
    tokens, _ = check_filtering(backend, logits, num_samples=count, seed=5, top_k=np.array([0, 40]))
    longer = sampler.sample(logits, num_samples=2000, seed=5, top_k=[0, 40])
    assert_same_bits(tokens, longer[:, :count])


def test_a_million_draws_from_one_row(rng):
    logits = rows("flat", rng, 1, 128_256)[0]
    tokens = sampler.sample(logits, num_samples=10**6, seed=2, top_p=0.9)
    assert_fits(tokens, reference.masked_probs(logits, top_p=0.9))


COUNT = 40_000
STREAMS = {
    "rows": lambda logits: sampler.sample(logits, seed=1),
    "seeds": lambda logits: sampler.sample(logits, seed=np.arange(COUNT)),
    "steps": lambda logits: sampler.sample(
        logits, seed=np.ones(COUNT, int), offset=np.arange(COUNT)
    ),
    "draws": lambda logits: sampler.sample(logits[0], seed=1, num_samples=COUNT),
}


@pytest.mark.parametrize("across", STREAMS)
def test_neighbouring_draws_are_independent(across):
    probabilities = np.array([0.1, 0.2, 0.3, 0.4])
    tokens = STREAMS[across](np.broadcast_to(np.log(probabilities), (COUNT, 4)))
    assert_fits(4 * tokens[::2] + tokens[1::2], np.outer(probabilities, probabilities).ravel())


def test_a_step_is_independent_of_the_last_step_s_other_rows():
    logits = np.zeros((COUNT, 4), np.float32)
    before, after = (sampler.sample(logits, seed=1, offset=step) for step in (0, 1))
    for shift in (-1, 0, 1):
        table = scipy.stats.contingency.crosstab(before, np.roll(after, shift)).count
        assert scipy.stats.chi2_contingency(table).pvalue > 1e-5


def test_no_seed_is_a_fresh_one_each_call(backend):
    first, second = (backend.alone.sample(EQUAL, num_samples=8).tolist() for _ in range(2))
    assert first != second

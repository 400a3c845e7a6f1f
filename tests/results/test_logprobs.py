"""`logprobs`. `check_filtering` scores drawn tokens everywhere; these are the other cases."""

import numpy as np
import pytest
import torch
from backends import assert_same_bits
from inputs import EDGE_COUNTS, EDITS, FILTERS, FLOAT_TYPES, by_row, random_edits, rows
from oracle import assert_log_probabilities, check_filtering

import sampler


def test_a_worked_example(backend):
    logits = np.float32([[*np.log([0.2, 0.4, 0.2, 0.2]), -np.inf]] * 4)
    scores = backend.logprobs(logits, np.array([0, 3, 4, -1]), top_n=3, top_k=2)
    assert_log_probabilities(scores.logprob, [np.log(1 / 3), -np.inf, -np.inf, np.nan])
    assert scores.rank.tolist() == [2, 4, 5, 0]
    assert scores.kept.tolist() == [2] * 4
    assert scores.top_ids.tolist() == [[1, 0, -1]] * 4
    assert_log_probabilities(scores.top_logprobs, [[np.log(2 / 3), np.log(1 / 3), -np.inf]] * 4)
    assert [field.dtype for field in scores] == ["f4", "i8", "i8", "i8", "f4"]


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_prompt_s_raw_logprobs_are_pytorch_s(backend, rng, dtype):
    logits = rows("wide", rng, 6, 9000, dtype).reshape(2, 3, 9000)
    tokens = rng.integers(9000, size=(2, 3))
    scores = backend.logprobs(logits, tokens, top_n=5)
    exact = torch.from_numpy(logits.astype(np.float64)).log_softmax(-1)
    assert_log_probabilities(
        scores.logprob, exact.gather(-1, torch.tensor(tokens[..., None])).numpy()
    )
    assert_log_probabilities(scores.top_logprobs, exact.topk(5).values.numpy())


@pytest.mark.parametrize(
    "kind", ["stand-in", "few-values", "signed-zeros", "sparse", "huge-spread"]
)
@pytest.mark.parametrize("edits", [(), EDITS[1:]], ids=["plain", "edited"])
def test_any_token_has_a_rank(backend, rng, kind, edits):
    filters = backend.thin(FILTERS, rng, emulated=3)
    logits, scored = rows(kind, rng, len(filters), 20_000), rng.integers(20_000, size=len(filters))
    settings = by_row(filters) | random_edits(rng, edits, len(filters), 20_000)
    check_filtering(backend, logits, scored=scored.astype(np.int32), top_n=0, **settings)


@pytest.mark.parametrize("kind", ["stand-in", "long-runs"])
def test_top_n_between_code_paths(backend, rng, kind):
    for top_n in backend.thin([1, 2, 20, *EDGE_COUNTS], rng, emulated=3):
        logits = rows(kind, rng, 2, 9000)
        check_filtering(backend, logits, top_n=top_n, top_k=np.array([0, 100]))


@pytest.mark.parametrize("kind", ["flat", "equal", "half-masked"])
def test_top_n_has_no_cap(backend, rng, kind):
    length = backend.size(128_256, 9000)
    logits = rows(kind, rng, 2, length)
    check_filtering(backend, logits, top_n=length + 5, top_p=np.array([1, 0.9]))


def test_values_come_from_logits_where_probabilities_underflow(backend):
    logits = np.float32([0, -500, -1e30])
    assert_same_bits(backend.logprobs(logits, 2, top_n=3).top_logprobs, logits)


def test_the_token_s_logprob_is_its_entry_in_the_list_and_in_log_softmax(backend, rng):
    logits = rows("wide", rng, 3, 5000)
    scores = backend.logprobs(logits, logits.argsort()[:, -3], top_n=4, temperature=0.7)
    assert_same_bits(scores.logprob, scores.top_logprobs[:, 2])
    dense = sampler.log_softmax(logits, temperature=0.7)
    assert_same_bits(scores.top_logprobs, np.take_along_axis(dense, scores.top_ids, -1))

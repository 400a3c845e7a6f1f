"""The worked examples of the documentation, on every back end and on the reference."""

import numpy as np
import pytest
from inputs import LAST_U, ORDERS
from oracle import assert_probabilities, check_filtering

from sampler import reference

EIGHT = np.log([0.4, 0.2, 0.15, 0.1, 0.06, 0.04, 0.03, 0.02])
LONG_TAIL = np.log([1, 0.6] + [0.05] * 20)

# The row, the settings, the kept ids, and the orders that keep other ids.
EXAMPLES = [
    (EIGHT, {"top_p": 0.8, "top_k": 4}, range(3), {"joint": range(4)}),
    (EIGHT, {"top_p": 0.8, "min_p": 0.2}, range(4), {"vllm": range(3)}),
    (EIGHT, {"top_p": 0.8, "temperature": 2}, range(6), {"llama.cpp": range(4)}),
    (np.log([0.5, 0.3, 0.2]), {"top_p": 0.8}, [0, 1], {}),
    (np.log([0.5, 0.25, 0.25]), {"min_p": 0.5}, [0, 1, 2], {}),
    ([0] * 10, {"top_p": 0.3}, [0, 1, 2], {}),
    ([5, 3, 3, 3, 1], {"top_k": 2}, [0, 1], {}),
    ([5, 3, 3, 3, 1], {"top_k": 2, "keep_ties": True}, range(4), {}),
    ([-np.inf, 2, -np.inf, 1], {"top_k": 3}, [1, 3], {}),
    ([0, -29, -31], {"min_p": 1e-13}, [0, 1], {}),
    ([1, 3, 2], {"top_p": 0}, [1], {}),
    ([1, 3, 2], {"top_p": 1e-38}, [1], {}),
    ([1, 3, 2], {"min_p": 1}, [1], {}),
    ([1, 3, 2], {"temperature": 1e-45}, range(3), {}),
    (LONG_TAIL, {"min_p": 0.1}, [0, 1], {}),
    ([-0.0, 0.0, -0.0], {"top_k": 2}, [0, 1], {}),
    ([3, 3, 1], {"temperature": 0, "keep_ties": True, "top_k": 2}, [0], {}),
    ([0] * 10, {"top_p": 0.3, "keep_ties": True}, range(10), {}),
]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("row", "settings", "kept", "exceptions"), EXAMPLES)
def test_kept_ids(backend, row, settings, kept, exceptions, order):
    row = np.array(row, np.float32)
    for library in (backend, reference):
        masked = library.mask_logits(row, order=order, **settings)
        assert np.flatnonzero(masked > -np.inf).tolist() == list(exceptions.get(order, kept))
    check_filtering(backend, row, order=order, **settings)


def test_kept_tokens_may_underflow(backend):
    for library in (backend, reference):
        assert library.masked_probs(np.float32([1, 3, 2]), temperature=1e-45).tolist() == [0, 1, 0]


def test_min_p_renormalises_the_draw(backend):
    for library in (backend, reference):
        tokens, dist = library.sample(
            np.float32([LONG_TAIL] * 4),
            min_p=0.1,
            uniform=np.array([0, 0.6249, 0.6251, LAST_U]),
            emit_dist=True,
        )
        assert tokens.tolist() == [0, 0, 1, 1]
        assert_probabilities(dist[0], [0.625, 0.375] + [0] * 20)


@pytest.mark.parametrize(("u", "token"), [(0, 1), (0.5, 2), (LAST_U, 2)])
def test_zero_weights_are_never_drawn(backend, u, token):
    for library in (backend, reference):
        assert library.sample(np.float32([0, 0.5, 0.5, 0]), from_logits=False, uniform=u) == token

"""Random shapes, layouts, types, settings and special values, with every function.

`pytest tests/safety/test_random_calls.py -k campaign --backends cpu --campaign 1000000` runs a long
campaign; `-n` spreads it over cores. A failure names the seed that repeats it.
"""

from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_calls import RandomCall

CHECKS = [
    RandomCall.check_filtering,
    RandomCall.check_softmax,
    RandomCall.check_draft,
    RandomCall.check_tree,
    RandomCall.check_step,
]


@pytest.mark.parametrize("check", CHECKS)
def test_random_calls(backend, check):
    @given(st.randoms(use_true_random=False))
    @settings(
        max_examples=backend.size(300, 30),
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    def run(random):
        check(RandomCall(random, backend))

    run()


def test_campaign(backend, campaign_seeds):
    for seed in campaign_seeds:
        random = Random(seed)
        try:
            random.choices(CHECKS, [4, 1, 1, 1, 1])[0](RandomCall(random, backend))
        except Exception as error:
            error.add_note(f"Repeat with --campaign 1 --campaign-start {seed}")
            raise

"""The wall time of a call."""

import itertools
import math
import statistics
import time
import timeit
from collections.abc import Callable, Mapping, Sequence

from .calls import Call

SHORTEST_SAMPLE = 50e-6  # far above the clock's own cost
FEWEST_SAMPLES = 3


def median_microseconds(calls: Sequence[Call], seconds: float) -> float:
    """Repeats each call with warm caches, all in about `seconds`; the median of their medians."""
    medians = []
    for call in calls:
        timer = timeit.Timer(call)
        once = timer.timeit(1)
        if once < seconds / 10:
            once = timer.timeit(1)  # the first run met cold caches
        number = 1 + int(SHORTEST_SAMPLE / once)
        samples = max(FEWEST_SAMPLES, int(seconds / len(calls) / (once * number)))
        medians.append(statistics.median(timer.repeat(samples, number)) / number)
    return statistics.median(medians) * 1e6


def mean_microseconds(calls: Sequence[Call], seconds: float) -> float:
    """Goes round the calls for about `seconds`; the median of the rounds' means."""

    def one_round() -> None:
        for call in calls:
            call()

    return median_microseconds([one_round], seconds) / len(calls)


def least_microseconds(
    calls: Mapping[str, Call],
    repeats: int,
    rounds: int,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """The calls take turns, so that a busy machine slows all alike. Each gets its best round."""
    least = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        least[name] = min(least[name], timeit.timeit(call, timer=clock, number=repeats))
    return {name: seconds / repeats * 1e6 for name, seconds in least.items()}

"""What `logprobs` saves of a row, and the gradient that follows from it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._edits import slopes
from ._row import NOTHING_TO_KEEP, Row
from ._settings import Ids, Reals

UNIT = 2**39  # a weight of 1, in the saved sums
LAST_ID = 2**24 - 1


def key(values: ArrayLike) -> Ids:
    """Integers in the order of the float32 values."""
    bits = (np.asarray(values, np.float32) + np.float32(0)).view(np.uint32).astype(np.int64)
    return np.where(bits >> 31, 2**32 - 1 - bits, bits + 2**31)


def value_of(word: int) -> float:
    """The inverse of `key`."""
    bits = word - 2**31 if word >> 31 else 2**32 - 1 - word
    return float(np.array(bits % 2**32, np.uint32).view(np.float32))


def priority(values: ArrayLike, ids: ArrayLike) -> Ids:
    """Integers that are higher for tokens earlier in the ranking."""
    return np.asarray(key(values) * 2**24 + (LAST_ID - np.asarray(ids)))


def saved_words(row: Row, token: int) -> Ids:
    """The maximum, the token's logit, the lowest priority kept, two sums, `kept` and `rank`.

    If the ranking's first token was dropped, the first word's upper half is one more than the id of
    the first that was kept.
    """
    if row.fault:
        return np.array([key(-np.inf if row.fault == NOTHING_TO_KEEP else np.inf), *[0] * 6])
    log_weights = row.log_weights(row.kept)
    weights = np.exp(log_weights)
    spread = -np.sum(weights[weights > 0] * log_weights[weights > 0]) / np.log(2)
    logit, rank = (key(row.values[token]), row.rank(token)) if token >= 0 else (0, 0)
    cut = priority(row.values[row.kept[-1]], row.kept[-1])
    sums = round(weights.sum() * UNIT), round(spread * UNIT)
    first = int(row.kept[0])
    top = int(key(row.values[first])) + 2**32 * (first + 1) * (first != int(row.ranking[0]))
    words = top, logit, cut, *sums, row.kept.size, rank
    return np.array([int(word) for word in words], np.uint64).view(np.int64)


@np.errstate(invalid="ignore", over="ignore")
def gradient(
    row: Row, saved: NDArray[Any], ids: Ids, token: int, of_logprob: float, of_entropy: float
) -> Reals:
    """For the columns `ids` of a row, which are all that `row` holds."""
    top, _, cut, total, spread = saved.astype(np.uint64).tolist()[:5]
    first, top = divmod(top, 2**32)
    if not np.isfinite([value_of(top), of_logprob, of_entropy]).all():
        return np.full(ids.size, np.nan)
    settings = row.settings
    temperature = settings.temperature or 1
    kept = (priority(row.values, ids) >= cut) & (row.values > -np.inf)
    if first:
        kept &= priority(row.values, ids) <= priority(value_of(top), first - 1)
    log_p = (row.values - value_of(top)) / temperature - np.log(total / UNIT)
    entropy = np.log(total / UNIT) + np.log(2) * spread / total
    p = np.exp(log_p)
    to_edited = of_logprob * ((ids == token) - p) - of_entropy * p * (log_p + entropy)
    return np.asarray(np.where(kept, to_edited / temperature, 0) * slopes(row.logits, settings))

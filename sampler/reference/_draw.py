"""A row's random numbers, and the two ways to draw with them: the race and the walk."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._settings import Ids, Reals

if TYPE_CHECKING:
    from ._row import Row

Words = NDArray[np.uint64]

BUCKET = 256
FINGERPRINT_LOGITS = 32
FINGERPRINT_TOKENS = 8

# Philox's fourth counter word. The walk's draws count up from 0.
DRAW_ACCEPT = 0x80000000
DRAW_AGAIN = 0x80000001
DRAW_COIN = 0x80000002
FIRST_BUCKET_DRAW = 0xC0000000
FIRST_TOKEN_DRAW = 0xE0000000


def philox(counter: list[ArrayLike], key: list[int]) -> list[Words]:
    """Philox4x32-10: four 32-bit words from a counter of four and a key of two."""
    low = 2**32 - 1
    a, b, c, d = np.broadcast_arrays(*(np.array(word, np.uint64, ndmin=1) for word in counter))
    key0, key1 = key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ key0, second & low, (first >> 32) ^ d ^ key1, first & low
        key0, key1 = (key0 + 0x9E3779B9) & low, (key1 + 0xBB67AE85) & low
    return [a, b, c, d]


def fingerprint(row: Row) -> int:
    """The sum of SplitMix64's hashes of some values, each with a number for its place."""
    places = np.arange(FINGERPRINT_LOGITS + 1)
    spaced = row.values[(2 * places[:-1] + 1) * row.values.size // (2 * FINGERPRINT_LOGITS)]
    values = np.append(spaced, row.values.max())
    if np.sum(spaced > spaced.min()) < FINGERPRINT_TOKENS:  # as in a masked row
        ids = row.ranking[:FINGERPRINT_TOKENS]
        ids = ids[row.values[ids] > spaced.min()]
        places, values = np.append(places, places.size + ids), np.append(values, row.values[ids])
    bits = (values.astype(np.float32) + 0).view(np.uint32)  # -0.0 becomes 0.0
    words = places.astype(np.uint64) << 32 | bits
    words = (words ^ words >> 30) * 0xBF58476D1CE4E5B9
    words = (words ^ words >> 27) * 0x94D049BB133111EB
    return int((words ^ words >> 31).sum())


def random_words(row: Row, draws: ArrayLike) -> list[Words]:
    """Philox's four words for each of the numbered `draws`."""
    settings = row.settings
    offset = fingerprint(row) if settings.offset is None else settings.offset
    seed_high, seed_low = divmod(settings.seed % 2**64, 2**32)
    offset_high, offset_low = divmod(offset % 2**64, 2**32)
    return philox(
        [offset_low, offset_high, settings.subsequence % 2**32, draws], [seed_low, seed_high]
    )


def seeded_numbers(row: Row, draws: ArrayLike) -> Reals:
    """A number in [0, 1) for each of the numbered `draws`."""
    words = random_words(row, draws)
    bits = (words[0] | words[1] << 32) >> 11
    return bits.astype(np.float64).reshape(np.shape(draws)) / 2**53


def random_numbers(row: Row, draws: ArrayLike) -> Reals:
    """The number u for each of the numbered `draws`."""
    uniform = row.settings.uniform
    return seeded_numbers(row, draws) if uniform is None else np.full(np.shape(draws), uniform)


def xtc_fires(row: Row) -> bool:
    """XTC's coin, for which `uniform` does not stand."""
    chance = row.settings.xtc_probability
    return bool(chance and seeded_numbers(row, DRAW_COIN) < chance)


def walk(weights: Reals, u: Reals) -> Ids:
    """The first id whose running sum of weights exceeds u times their total."""
    running = np.cumsum(weights)
    return np.asarray(np.searchsorted(running, u * running[-1], side="right"), np.int64)


def exponential(words: Words) -> Reals:
    """-ln(1 - u), where u is a word's top 31 bits and a half, over 2^31."""
    return np.asarray(-np.log1p(-((words >> 1) + 0.5) / 2**31))


def times(row: Row, ids: Ids) -> Reals:
    """Each id's time: its bucket's earliest, plus an exponential unless it is the id with that."""
    bucket, place = np.divmod(ids, BUCKET)
    words = random_words(row, FIRST_BUCKET_DRAW + bucket // 2)
    time_word, place_word = np.where(bucket % 2, words[2:], words[:2])
    later = exponential(random_words(row, FIRST_TOKEN_DRAW + ids)[0])
    return exponential(time_word) / BUCKET + np.where(place_word % BUCKET == place, 0, later)


@np.errstate(divide="ignore", over="ignore")
def race(row: Row) -> int:
    """The kept token with the smallest time / weight; of equals, the lowest id."""
    ids = np.sort(row.kept)
    return int(ids[np.argmin(times(row, ids) / row.dist[ids])])


def verify(row: Row, token: int, q: Reals | None) -> tuple[int, bool]:
    """One position of a draft: the token that stands there, and whether the draft's was accepted.

    `token` is -1 past the draft's end. `q` is None for a draft without probabilities.
    """
    if q is None:
        own = race(row)
        return own, own == token
    weights = row.dist
    if token != -1:
        p = row.dist.astype(np.float32).astype(np.float64)
        if random_numbers(row, DRAW_ACCEPT) * q[token] < p[token]:
            return token, True
        if np.any(p > q):
            weights = np.maximum(p - q, 0)
    return int(walk(weights, random_numbers(row, DRAW_AGAIN))), False

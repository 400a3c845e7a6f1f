"""Inputs that could take a slow path, each timed beside its ordinary neighbour on one thread."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import sampler

from .calls import Call
from .inputs import Array, distinct_rows
from .results import Figure
from .timing import mean_microseconds

LENGTH = 128_256
STEEPEST = 3
SECONDS = 0.03
LOWEST = np.finfo(np.float32).min
SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "top_k=50": {"top_k": 50},
    "top_k=50, top_p=0.9": {"top_k": 50, "top_p": 0.9},
    "top_p=0.95": {"top_p": 0.95},
}
SHORT_LENGTHS = (2, 3, 8, 15, 16, 32, 64, 256)


class Pair(NamedTuple):
    """Each side takes its calls in turn, so that none meets the row that it has just seen."""

    label: str
    odd: list[Call]
    ordinary: list[Call]
    scale: float = 1  # how many times the ordinary side's work the odd one has


def on_rows(function: Callable[..., Any], rows: Array, **arguments: Any) -> list[Call]:
    """Two rows, as those still fit the caches. Memory would hide part of a cliff."""
    return [partial(function, row, **arguments) for row in rows[:2]]


def in_each_setting(odd: Array, ordinary: Array, **arguments: Any) -> Iterator[Pair]:
    for label, settings in SETTINGS.items():
        yield Pair(
            label,
            on_rows(sampler.sample, odd, **settings, **arguments),
            on_rows(sampler.sample, ordinary, **settings),
        )


def labelled(label: str, pairs: Iterator[Pair]) -> Iterator[Pair]:
    return (pair._replace(label=f"{label}, {pair.label}") for pair in pairs)


def masked_rows(model: Array) -> Iterator[Pair]:
    live = model >= np.sort(model)[:, -10, None]
    for label, rest in (("-1e9", np.float32(-1e9)), ("the lowest float", LOWEST)):
        masked = np.where(live, model, rest), np.where(live, model, np.float32(-np.inf))
        yield from labelled(label, in_each_setting(*masked))


def tied_rows(flat: Array) -> Iterator[Pair]:
    one_hot = (flat == flat.max(axis=1, keepdims=True)).astype(np.float32)
    yield from labelled("constant", in_each_setting(np.ones_like(flat), flat))
    yield from labelled("one-hot", in_each_setting(one_hot, flat))


def other_dtypes(model: Array, *dtypes: type) -> Iterator[Pair]:
    for dtype in dtypes:
        converted: Array = model.astype(dtype)
        yield from labelled(
            dtype.__name__, in_each_setting(converted, converted.astype(np.float32))
        )


def short_rows(
    odd: Callable[[Array], Call], ordinary: Callable[..., Any], rng: np.random.Generator
) -> Iterator[Pair]:
    for length in SHORT_LENGTHS:
        batches = rng.standard_normal((2, 65_536 // length, length), np.float32)
        yield Pair(f"rows of {length}", [odd(rows) for rows in batches], on_rows(ordinary, batches))


def long_draft(row: Array) -> Iterator[Pair]:
    """Every token is accepted."""

    def verify(width: int) -> list[Call]:
        target = np.broadcast_to(row, (1, width + 1, row.size))
        draft = np.full((1, width), row.argmax())
        edits: dict[str, Any] = {"history": draft[:, :1], "frequency_penalty": -1e-3}
        return [partial(sampler.verify_draft, target, draft, temperature=0, **edits)]

    yield Pair("K=16,383", verify(16_383), verify(15), scale=1024)


def kinds() -> dict[str, Iterator[Pair]]:
    rng = np.random.default_rng(0)
    model, flat = (distinct_rows(name, LENGTH)[:2] for name in ("stand-in", "flat"))
    history = rng.integers(LENGTH, size=131_072)
    allowed = rng.random(LENGTH) < 0.9
    return {
        "a history of 131,072 with no penalty, over none": in_each_setting(
            model, model, history=history
        ),
        "ten live tokens over a finite rest, over -inf": masked_rows(model),
        "a row of ties, over a flat row": tied_rows(flat),
        "narrow integers, over float32": other_dtypes(model, np.int8, np.int16, np.int32),
        "8-byte dtypes, over float32": other_dtypes(model, np.int64, np.float64),
        "a boolean mask, over none": in_each_setting(model, model, allowed=allowed),
        "softmax of the lowest float, over scores": short_rows(
            lambda rows: partial(sampler.softmax, np.full_like(rows, LOWEST)), sampler.softmax, rng
        ),
        "greedy, over np.argmax": short_rows(
            lambda rows: partial(sampler.sample, rows, temperature=0),
            partial(np.argmax, axis=-1),
            rng,
        ),
        "masked_probs, over softmax": short_rows(
            lambda rows: partial(sampler.masked_probs, rows), sampler.softmax, rng
        ),
        "a position of a penalised draft, over one of K=15": long_draft(model[0]),
    }


def ratio(pair: Pair) -> float:
    odd, ordinary = (mean_microseconds(calls, SECONDS) for calls in (pair.odd, pair.ordinary))
    return odd / ordinary / pair.scale


def listed_ids() -> Figure:
    model = distinct_rows("stand-in", LENGTH)
    ids = np.random.default_rng(0).integers(LENGTH, size=(64, 100))
    calls: list[Call] = [
        partial(sampler.sample, model[n % 2], allowed_ids=each) for n, each in enumerate(ids)
    ]
    return Figure(
        "100 allowed_ids, over np.argmax",
        ratio(Pair("", calls, on_rows(np.argmax, model))),
        "x",
        0.25,
    )


def measure() -> list[Figure]:
    """The steepest pair of each kind."""
    sampler.set_num_threads(1)
    figures = []
    for kind, pairs in kinds().items():
        steepest, label = max((ratio(pair), pair.label) for pair in pairs)
        figures.append(Figure(f"{kind} ({label})", steepest, "x", STEEPEST))
    return [*figures, listed_ids()]

"""Deals a call's arguments out to its rows."""

import math
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._libraries import library_of
from .._lists import as_numpy, split_bias
from ._row import TOO_FINE, Row, Settings

LARGEST = float(np.finfo(np.float32).max)
SMALLEST = float(np.finfo(np.float32).smallest_subnormal)

REAL_RANGES = {
    "temperature": (0, LARGEST),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "uniform": (0, 1 - 2**-53),
    "sink": (-math.inf, LARGEST),
    "repetition_penalty": (SMALLEST, LARGEST),
    "frequency_penalty": (-LARGEST, LARGEST),
    "presence_penalty": (-LARGEST, LARGEST),
}
INTEGERS = ("top_k", "seed", "offset", "history_length", "prompt_length", "invalid_token")
VECTORS = ("bias", "bias_ids", "history", "allowed", "allowed_ids")
BY_POSITION = ("allowed", "allowed_ids")  # of a draft
FOR_ALL_ROWS = ("order", "keep_ties", "from_logits")
NOT_BY_SLOT = ("offset", "uniform", "invalid_token", *BY_POSITION)


@np.errstate(over="ignore")
def as_array(value: Any, dtype: type) -> NDArray[Any]:
    """`value` as an array of `dtype`; a number too large for float32 becomes infinite."""
    return np.asarray(value).astype(dtype)


def check_range(name: str, values: Any, low: float, high: float) -> None:
    """Raise `ValueError` for the first of `values` that lies outside [low, high]."""
    outside = np.extract(np.logical_not((low <= values) & (values <= high)), values)
    if outside.size:
        raise ValueError(f"{name} must be in [{low}, {high}], got {outside[0]}")


def bad_row(at: tuple[int, ...], fault: str) -> ValueError:
    """The error for a bad row."""
    return ValueError(f"row {', '.join(map(str, at or [0]))} {fault}")


def _fresh_seed(seed: Any) -> Any:
    if seed is None:
        return secrets.randbits(64)
    next_seed = library_of(type(seed)).next_seed
    return next_seed(seed) if next_seed else seed


class Batch:
    """The output rows of one call, each with its own logits and settings.

    `arguments` are the public function's, by name. A row of `verify_draft` is a whole request, so
    its logits have `row_axes=2`.
    """

    def __init__(self, logits: Any, arguments: Mapping[str, Any], row_axes: int = 1) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        if "bias" in given and (pair := split_bias(given["bias"])):
            given["bias"], given["bias_ids"] = pair
        given["seed"] = _fresh_seed(given.get("seed"))
        by_row = given.keys() & {*REAL_RANGES, *INTEGERS, *VECTORS}
        for name in by_row | (given.keys() & {"indices", "slots"}):
            given[name] = as_numpy(given[name], name)

        self.logits = as_numpy(logits, "logits")
        self.length: int = self.logits.shape[-1]
        self.indices = as_array(given["indices"], np.int64) if "indices" in given else None
        self.slots = as_array(given["slots"], np.int64) if "slots" in given else None
        self.shape = self.logits.shape[:-row_axes] if self.indices is None else self.indices.shape
        self.row_axes = row_axes
        check_range("the length of a row", self.length, 1, 2**24)
        if self.indices is not None:
            check_range("indices", self.indices, 0, len(self.logits) - 1)
        self.given = given
        self.tables = {name: self._table(name, given[name]) for name in by_row}

    def per_row(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Drop the one more axis of length 1 that a numeric setting may end in."""
        return numbers.squeeze(-1) if numbers.ndim > len(self.shape) else numbers

    def _table(self, name: str, value: Any) -> NDArray[Any]:
        """An argument with an entry for every output row."""
        entry_axes = 0
        if name in VECTORS:
            booleans = name == "allowed" and np.asarray(value).dtype == bool
            table = as_array(
                value, np.float32 if name == "bias" else bool if booleans else np.int64
            )
            entry_axes = min(self.row_axes, table.ndim) if name in BY_POSITION else 1
        elif name in INTEGERS:
            table = self.per_row(np.asarray(value, object))  # seeds fit no one integer dtype
        else:
            table = self.per_row(as_array(value, np.float64 if name == "uniform" else np.float32))

        split = table.ndim - entry_axes
        leading, entry = table.shape[:split], table.shape[split:]
        if self.slots is not None and name not in NOT_BY_SLOT and leading:
            if len(table) > 1 or name == "seed":
                check_range("slots", self.slots, 0, len(table) - 1)
                table = table[self.slots]
        elif name == "seed" and leading not in ((), self.shape):
            raise ValueError(f"seed must be a scalar or have shape {self.shape}, got {leading}")
        return np.broadcast_to(table, self.shape + entry)

    def settings(self, at: tuple[int, ...]) -> Settings:
        """The settings of the output row `at`."""
        values = {name: self.given[name] for name in FOR_ALL_ROWS if name in self.given}
        for name, table in self.tables.items():
            values[name] = table[at] if name in VECTORS else table.item(at)
        if np.ndim(self.given["seed"]) == 0:
            values["lane"] = int(np.ravel_multi_index(at, self.shape))
        settings = Settings(**values)

        for name in values.keys() & REAL_RANGES:
            check_range(name, values[name], *REAL_RANGES[name])
        for name in values.keys() & {"history_length", "prompt_length"}:
            check_range(name, values[name], 0, settings.history.size)
        check_range("history", settings.counted_history, -math.inf, self.length - 1)
        for name in values.keys() & {"bias_ids", "allowed_ids"}:
            check_range(name, values[name], -1, self.length - 1)
        if not settings.from_logits and settings.temperature not in (0, 1):
            raise ValueError("temperature must be 0 or 1 with from_logits=False")
        return settings

    def __iter__(self) -> Iterator[tuple[tuple[int, ...], Row]]:
        for at in np.ndindex(self.shape):
            logits = self.logits[at if self.indices is None else self.indices[at]]
            row = Row(logits, self.settings(at))
            if row.fault == TOO_FINE and row.settings.invalid_token is None:
                raise bad_row(at, TOO_FINE)
            yield at, row

    def full(self, fill: float, *last_axis: int) -> NDArray[Any]:
        """A result for every row: int64 where `fill` is an integer, otherwise float64."""
        return np.full(self.shape + last_axis, fill, np.int64 if type(fill) is int else np.float64)

"""Deals a call's arguments out to its rows."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._libraries import library_of
from .._lists import as_numpy, split_bias
from .._parameters import PARAMETERS, Kind, Trait
from ._row import TOO_FINE, Row
from ._settings import Settings

# What a row's settings are made of.
KNOWN = {field.name for field in fields(Settings)}


@np.errstate(over="ignore")
def as_array(value: Any, dtype: type) -> NDArray[Any]:
    """`value` as an array of `dtype`; a number too large for float32 becomes infinite."""
    return np.asarray(value).astype(dtype)


def bad_row(at: tuple[int, ...], fault: str) -> ValueError:
    """The error for a bad row."""
    return ValueError(f"row {', '.join(map(str, at or [0]))} {fault}")


def _settle_seed(given: dict[str, Any]) -> None:
    """Takes a fresh seed where one is due. Its draws need no fingerprint."""
    next_seed = library_of(type(given.get("seed"))).next_seed
    if "seed" not in given or next_seed:
        given["seed"] = next_seed(given["seed"]) if next_seed else secrets.randbits(64)
        given.setdefault("offset", 0)


class Batch:
    """The output rows of one call, each with its own logits and settings.

    `arguments` are the public function's, by name, and have been checked. A verifier's row
    is a whole request, so its logits have `row_axes=2`.
    """

    def __init__(self, logits: Any, arguments: Mapping[str, Any], row_axes: int = 1) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        if "bias" in given and (pair := split_bias(given["bias"])):
            given["bias"], given["bias_ids"] = pair
        _settle_seed(given)
        by_row = {name for name in given.keys() & KNOWN if PARAMETERS[name].kind <= Kind.VECTOR}
        for name in by_row | (given.keys() & {"indices", "slots"}):
            given[name] = as_numpy(given[name], name)

        self.logits = as_numpy(logits, "logits")
        self.length: int = self.logits.shape[-1]
        self.indices = as_array(given["indices"], np.int64) if "indices" in given else None
        self.slots = as_array(given["slots"], np.int64) if "slots" in given else None
        self.shape = self.logits.shape[:-row_axes] if self.indices is None else self.indices.shape
        self.row_axes = row_axes
        self.given = given
        self.tables = {name: self._table(name, given[name]) for name in by_row}

    def per_row(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Drop the one more axis of length 1 that a numeric setting may end in."""
        return numbers.squeeze(-1) if numbers.ndim > len(self.shape) else numbers

    def numbers(self, value: Any, name: str, dtype: type) -> NDArray[Any]:
        """A number for every output row, from an argument that is no setting. None is 0."""
        numbers = as_array(0 if value is None else as_numpy(value, name), dtype)
        return np.broadcast_to(self.per_row(numbers), self.shape)

    def _table(self, name: str, value: Any) -> NDArray[Any]:
        """An argument with an entry for every output row."""
        _, kind, traits, _ = PARAMETERS[name]
        entry_axes = 0
        if kind == Kind.VECTOR:
            booleans = name == "allowed" and np.asarray(value).dtype == bool
            table = as_array(
                value, np.float32 if name == "bias" else bool if booleans else np.int64
            )
            entry_axes = min(self.row_axes, table.ndim) if Trait.BY_POSITION in traits else 1
        elif kind == Kind.INTEGER:
            table = self.per_row(np.asarray(value, object))  # seeds fit no one integer dtype
        else:
            table = self.per_row(as_array(value, np.float64 if name == "uniform" else np.float32))

        split = table.ndim - entry_axes
        leading, entry = table.shape[:split], table.shape[split:]
        is_table = self.slots is not None and Trait.BY_SLOT in traits and leading
        if is_table and (len(table) > 1 or Trait.BROADCASTS not in traits):
            table = table[self.slots]
        return np.broadcast_to(table, self.shape + entry)

    def settings(self, at: tuple[int, ...]) -> Settings:
        """The settings of the output row `at`."""
        values = {name: self.given[name] for name in self.given.keys() & KNOWN}
        for name, table in self.tables.items():
            values[name] = table[at] if PARAMETERS[name].kind == Kind.VECTOR else table.item(at)
        if np.ndim(self.given["seed"]) == 0:
            first_row = self.given.get("first_row", 0)
            values["subsequence"] = first_row + int(np.ravel_multi_index(at, self.shape))
        return Settings(**values)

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

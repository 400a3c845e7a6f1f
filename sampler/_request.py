"""Checks one request, and turns it into its entries in the tables of `Requests`."""

import operator
import secrets
from ast import literal_eval
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from ._core import _check_arguments
from ._libraries import library_of
from ._lists import Array, as_numpy, split_bias
from ._parameters import PARAMETERS, SIGNATURES, Kind, Parameter, Trait

Entries = dict[str, Any]

_MANAGED = ("seed", "bias", "bias_ids", "history", "history_length", "prompt_length")


def _fill(parameter: Parameter) -> np.generic:
    if parameter.kind == Kind.VECTOR:
        return np.int32(-1)
    default = literal_eval(parameter.default)
    return np.float32(default) if parameter.kind == Kind.REAL else np.int64(default)


#: The arguments of `step` that a request sets just as they are, each with its value for off.
SETTINGS = {
    each.name: _fill(each)
    for each in SIGNATURES["step"]
    if Trait.BY_SLOT in each.traits and each.name not in _MANAGED
}
FILTERS = {name for name in SETTINGS if Trait.EDIT not in PARAMETERS[name].traits} - {"temperature"}
ID_LISTS = {each.name for each in SIGNATURES["step"] if each.kind == Kind.VECTOR} & SETTINGS.keys()


def read_count(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be in [{least}, {most}], got {value}")
    return operator.index(value)


def read_array(name: str, value: Any) -> Array:
    try:
        return as_numpy(list(value) if isinstance(value, Set) else value, name)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be read: {error}") from error


def read_ids(name: str, value: Any, vocab_size: int, *, skips_negative: bool = False) -> Array:
    ids = read_array(name, value)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(
            f"{name} must be one list of token ids, got {ids.dtype.name} of shape {ids.shape}"
        )
    wrong = ids[(ids >= vocab_size) | ((ids < 0) & (not skips_negative))]
    if wrong.size:
        raise ValueError(f"{name} must hold token ids in [0, {vocab_size}), got {wrong[0]}")
    return ids.astype(np.int64).clip(min=-1)


def read_settings(settings: Mapping[str, Any], vocab_size: int, order: str) -> Entries:
    """Those that are not off. The library judges them, as it will in a step."""
    row = np.broadcast_to(np.float32(0), vocab_size)
    _check_arguments("step", row, history=[], order=order, **settings)
    entries: Entries = {}
    for name, value in settings.items():
        if value is None:
            continue
        if name in ID_LISTS:
            ids = read_ids(name, value, vocab_size, skips_negative=True)
            entries |= {name: ids} if ids.size else {}
            continue
        number = read_array(name, value).item()
        if isinstance(SETTINGS[name], np.integer):
            number = max(-(2**63), min(number, 2**63 - 1))
        if type(SETTINGS[name])(number) != SETTINGS[name]:
            entries[name] = number
    return entries


def read_seeds(seed: Any, count: int) -> list[int]:
    """The first sibling has the seed itself. Adding 1 for the next would meet another request's."""
    _check_arguments("sample", [0.0], seed=seed)
    next_seed = library_of(type(seed)).next_seed
    if seed is None:
        seed = secrets.randbits(64)
    first = (next_seed(seed) if next_seed else read_array("seed", seed).item()) % 2**64
    later = np.random.SeedSequence(first).generate_state(count, np.uint64)[1:]
    return [first, *later.tolist()]


def read_bias(bias: Any, banned: Iterable[int], vocab_size: int) -> Entries:
    if not isinstance(bias, Mapping | None):
        raise TypeError(f"bias must be a dict {{id: value}}, got {type(bias).__name__}")
    _check_arguments("step", np.broadcast_to(np.float32(0), vocab_size), bias=bias)
    values, ids = split_bias(bias or {}) or ((), ())
    by_id = dict(zip(map(int, ids), map(float, values), strict=True))
    for value in by_id.values():
        if not value <= float(np.finfo(np.float32).max):
            raise ValueError(f"bias must hold finite values or -inf, got {value}")
    by_id |= dict.fromkeys(banned, -np.inf)
    with np.errstate(over="ignore"):
        rounded = np.array(list(by_id.values()), np.float32)
    if np.isneginf(rounded).sum() == vocab_size:
        raise ValueError("bias and bad_words ban every token")
    return {"bias": rounded, "bias_ids": np.array(list(by_id))} if by_id else {}


def read_words(bad_words: Any, vocab_size: int) -> list[Array]:
    words = [read_ids("each of bad_words", word, vocab_size) for word in bad_words]
    if not all(map(len, words)):
        raise ValueError("each of bad_words must have a token")
    return words

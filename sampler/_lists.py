"""Turns lists, dicts and the like into NumPy arrays, for the extension and the reference."""

import operator
import sys
from collections import UserList, deque
from collections.abc import Iterable, KeysView, Mapping, Set, ValuesView
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._libraries import library_of

Array = NDArray[Any]

_SEQUENCES = (list, tuple, range, deque, UserList, KeysView, ValuesView)
_NUMBERS = frozenset({bool, int, float, *np.sctypeDict.values()})
_PADDED = ("history", "dry_breakers", "ngram_exempt", "allowed_ids", "draft_tokens", "parents")
_WORDS = ("seed", "offset")  # of 64 bits, signed or not

_FOR_RAGGED = dict.fromkeys(("bias", "bias_ids"), "pass bias as a list of dicts, one a row") | {
    "allowed": "pass token ids as allowed_ids",
    **dict.fromkeys(_PADDED, "only the innermost lists, of ids, may differ"),
}
_FOR_NONE = {
    "history": "pass [] for a row with no history",
    **dict.fromkeys(("dry_breakers", "ngram_exempt"), "pass [] for a row with none"),
    "draft_tokens": "pass [] for a request with no draft",
    "allowed_ids": "pass range(V) for a row that allows every token",
    "bias": "pass zeros for a row with no bias, or dicts for all rows",
}


def as_numpy(value: Any, name: str) -> Array:
    """The argument `name` as an array. The errors follow that name."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, _SEQUENCES):
        return _from_sequence(value, name)
    if isinstance(value, Set):
        if name not in ("allowed", "allowed_ids", "dry_breakers", "ngram_exempt"):
            raise TypeError("a set has no order; pass a list")
        return _from_sequence(list(value), name)
    if value is None:
        raise TypeError(f"it holds None; {_FOR_NONE.get(name, 'give every entry a value')}")
    if isinstance(value, Mapping):  # NumPy would read some kinds as a list of their keys
        return np.array(None)
    library = library_of(type(value))
    if name == "seed" and library.as_seeds:
        value = library.as_seeds(value)
        if isinstance(value, int):
            return np.array(value, np.uint64)
    elif library.to_numpy:
        value = library.to_numpy(value)
    array = np.asanyarray(value)
    if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("its mask would be ignored; pass `.filled(...)` instead")
    return np.asarray(array)


def _from_sequence(items: Any, name: str) -> Array:
    kinds = set(map(type, items))
    array = (
        _from_numbers(items, kinds, name)
        if kinds <= _NUMBERS
        else _stack([as_numpy(item, name) for item in items], name)
    )
    # No grammar gives its words one by one, so these are ids.
    if name == "allowed" and array.ndim == 1 and array.dtype != bool:
        raise TypeError(
            "a list must hold booleans; pass token ids as allowed_ids, a bitmask as an int32 "
            "array, and an additive mask as bias"
        )
    return array


def _from_numbers(items: Any, kinds: set[type], name: str) -> Array:
    if kinds <= {int}:
        try:
            return np.fromiter(items, np.int64, len(items))
        except OverflowError:
            pass
    if name in _WORDS and not kinds <= {bool, np.bool_}:
        words = list(map(operator.index, items))
        if min(words) < -(2**63) or max(words) >= 2**64:
            raise ValueError("its entries must fit in 64 bits")
        return np.array([word % 2**64 for word in words], np.uint64)
    return np.array(list(items))


def _stack(parts: list[Array], name: str) -> Array:
    shapes = {part.shape for part in parts}
    # An empty row has no dtype worth the name: torch.tensor([]) is float32.
    dtypes = {part.dtype for part in parts if part.size} or {parts[0].dtype}
    is_padded = name in _PADDED
    dtype: Any
    if (is_padded or name in _WORDS) and all(each.kind in "iu" for each in dtypes):
        dtype = np.int64  # NumPy would join int64 and uint64 as float64
        if is_padded and np.dtype(np.uint64) in dtypes:  # or a huge id would pass for padding
            parts = [part.clip(max=2**63 - 1) if part.dtype == "u8" else part for part in parts]
    elif len(dtypes) > 1 and np.dtype(bool) in dtypes:
        raise TypeError("it mixes booleans with numbers")
    else:
        dtype = np.result_type(*dtypes)
    outer = {(len(shape), shape[:-1]) for shape in shapes}
    if len(shapes) > 1 and not (is_padded and len(outer) == 1):
        first, second = sorted(shapes)[:2]
        advice = _FOR_RAGGED.get(name, "pad them to one shape")
        raise ValueError(f"its entries differ in shape, as {first} and {second} do; {advice}")
    stacked = np.empty((len(parts), *max(shapes)), dtype)
    if len(shapes) == 1:
        for row, part in enumerate(parts):
            stacked[row] = part
        return stacked
    stacked[...] = np.array(-1).astype(dtype)
    for row, part in enumerate(parts):
        stacked[row, ..., : part.shape[-1]] = part
    return stacked


# ---- A bias as dicts ----------------------------------------------------------------------------


def split_bias(bias: Any) -> tuple[Array, Array] | None:
    """The values and ids of a dict, or of lists with one a row; None for any other form."""
    if isinstance(bias, Mapping):
        return _bias_values(bias.values()), _bias_ids(bias)
    first = bias
    for _ in range(64):  # bounded, since a list may hold itself
        if not (isinstance(first, _SEQUENCES) and first):
            break
        first = next(iter(first))
    if not isinstance(first, Mapping | None):
        return None
    table = np.array(_dicts(bias), object)
    rows = table.ravel().tolist()
    if not all(type(row) is dict for row in rows):
        raise ValueError("its lists of dicts differ in length")
    lengths = np.fromiter(map(len, rows), np.int64).reshape(table.shape)
    used = np.arange(lengths.max()) < lengths[..., None]
    values, ids = np.zeros(used.shape), np.full(used.shape, -1)
    values[used] = _bias_values(chain.from_iterable(map(dict.values, rows)))
    ids[used] = _bias_ids(chain.from_iterable(rows))
    return values, ids


def _dicts(rows: Any) -> Any:
    if isinstance(rows, _SEQUENCES):
        return [row if type(row) is dict else _dicts(row) for row in rows]
    if not isinstance(rows, Mapping | None):
        raise TypeError(f"each row needs a dict or None, got {type(rows).__name__}")
    return dict(rows or {})


def _bias_values(values: Iterable[Any]) -> Array:
    array = _from_sequence(list(values), "values")
    if array.ndim > 1 or array.dtype.kind in "bcOSUmM":
        raise TypeError("a dict must map each id to one number")
    return array


def _bias_ids(keys: Iterable[Any]) -> Array:
    ids = list(keys)
    if not {int}.issuperset(map(type, ids)):
        ids = list(map(_bias_id, ids))
    if ids and min(ids) < 0:  # in an array, -1 would be padding
        raise ValueError(f"its keys must be token ids, got {min(ids)}")
    return np.fromiter(ids, np.int64, len(ids))


def _bias_id(key: Any) -> int:
    if isinstance(key, str) and key.isascii() and key.isdecimal():
        return int(key)
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(f"its keys must be token ids, as integers or in decimal, got {key!r}")
    return operator.index(key)

"""A call's arguments by name and in plain forms, for code that passes them on in parts.

The extension must have checked the call first, since only it words the errors.
"""

import ast
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ._libraries import library_of
from ._lists import as_numpy, split_bias
from ._parameters import PARAMETERS, SIGNATURES, Kind, Trait

Operands = dict[str, Any]
#: The name, shape and dtype of each result, as `_check_arguments` gives them.
Described = Sequence[tuple[str, tuple[int, ...], str]]


def by_name(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Operands:
    """The function's own arguments that are not None."""
    names = [parameter.name for parameter in SIGNATURES[function]]
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    return {name: value for name, value in given.items() if name in names and value is not None}


def is_generator(value: Any) -> bool:
    return library_of(type(value)).next_seed is not None


def in_plain_forms(given: Operands, array_type: Any) -> Operands:
    """Leaves only Python's scalars, generators, NumPy's arrays and those of `array_type`."""
    bias = given.get("bias")
    if bias is not None and not isinstance(bias, array_type) and (pair := split_bias(bias)):
        given = given | dict(zip(("bias", "bias_ids"), pair, strict=True))
    return {name: _plain(name, value, array_type) for name, value in given.items()}


def _plain(name: str, value: Any, array_type: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if PARAMETERS[name].kind >= Kind.RESULT or is_generator(value):
        return value
    return value if isinstance(value, int | float | array_type) else as_numpy(value, name)


def own_axes(name: str) -> int:
    """How many axes an operand has beside those of the rows."""
    return int(PARAMETERS[name].kind == Kind.VECTOR)


@cache
def default_of(name: str) -> Any:
    return ast.literal_eval(PARAMETERS[name].default)


def is_off(name: str, value: Any) -> bool:
    """An array never is, as its values may be on a GPU or not yet known."""
    return isinstance(value, int | float) and bool(value == default_of(name))


def is_random(function: str, given: Operands) -> bool:
    """Whether the results may depend on the seed."""
    if any(Trait.RANDOM in PARAMETERS[k].traits and not is_off(k, v) for k, v in given.items()):
        return True
    draws = any(parameter.name == "invalid_token" for parameter in SIGNATURES[function])
    temperature = given.get("temperature")
    is_greedy = isinstance(temperature, int | float) and temperature == 0
    return draws and not is_greedy and "uniform" not in given

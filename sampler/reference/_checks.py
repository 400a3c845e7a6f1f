"""Holds the reference to the extension's rules for arguments, which are no part of the maths."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .. import _core

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _for_the_extension(name: str, value: Any) -> Any:
    if name in ("device", "stream"):
        return None
    if name in ("out", "out_dist") and isinstance(value, np.ndarray) and value.dtype == np.float64:
        return np.empty(value.shape, np.float32)
    return value


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Gives a function its namesake's signature and refusals, but lets it take a float64 `out`."""

    @wraps(function)
    def check_and_call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        keywords = {name: _for_the_extension(name, value) for name, value in kwargs.items()}
        _core._check_arguments(function.__name__, *args, **keywords)
        return function(*args, **kwargs)

    signature = inspect.signature(getattr(_core, function.__name__))
    check_and_call.__signature__ = signature  # type: ignore[attr-defined]
    return check_and_call

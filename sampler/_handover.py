"""Hands a call to Python code, where one of its arrays is more than memory to read."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


class Handover(BaseException):
    """Raised by a library's hook, before any work, to give the whole call to `module.take_call`.

    It is no `Exception`, so that nothing takes it for a fault of the argument.
    """

    def __init__(self, module: str) -> None:
        self.module = module


def hand_over(
    handover: Handover,
    function: Callable[..., Any],
    values: tuple[Any, ...],
    names: tuple[str, ...],
) -> Any:
    """`function` is the extension's own, and `names` are those of the last `values`."""
    positional = len(values) - len(names)
    keywords = dict(zip(names, values[positional:], strict=True))
    return import_module(handover.module).take_call(function, values[:positional], keywords)

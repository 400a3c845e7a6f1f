"""Checks that an engine's private functions are still the ones that an adapter stands in for."""

import inspect
from collections.abc import Iterable
from typing import Any


def overrides_fit(stock: Any, ours: Any, names: Iterable[str]) -> bool:
    """Whether `stock` has each of these functions of `ours`, with the same parameters."""

    def parameters(owner: Any, name: str) -> list[str]:
        return list(inspect.signature(getattr(owner, name)).parameters)

    return all(
        hasattr(stock, name) and parameters(stock, name) == parameters(ours, name) for name in names
    )

"""The rivals. Each has a `prepare` that gives the call to time, or None for a cell it cannot do."""

from collections.abc import Callable

from ..calls import Arguments, Call
from ..cells import Cell

Prepare = Callable[[Cell, Arguments], Call | None]

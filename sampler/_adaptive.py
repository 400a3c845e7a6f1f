"""Mirostat 2 and dynamic temperature, which choose a row's settings from its own distribution.

A rehearsal of the step, which advances no request, measures that. The arithmetic is in float64 and
then rounded to a float32 setting, so that array libraries' last bits all but never matter.
"""

import math
from numbers import Real
from typing import Any

import numpy as np

from . import _core
from ._request import FILTERS, Entries
from ._results import Step
from ._tables import Tables

DEFAULTS = {"mirostat_tau": 0, "mirostat_eta": 0.1, "dynatemp_range": 0, "dynatemp_exponent": 1}
#: Each switches its sampler on.
SWITCHES = ("mirostat_tau", "dynatemp_range")

_LARGEST = 1e30  # sums of two stay finite in float32


def declare(tables: Tables) -> None:
    for name in (*DEFAULTS, "mirostat_mu"):
        tables.declare(name, np.float64(0))


def entries(given: dict[str, Any], others: Entries) -> Entries:
    """`given` holds some of DEFAULTS, and `others` are the request's other entries."""
    own = DEFAULTS | given
    for name, value in own.items():
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a real number, got {type(value).__name__}")
        if not 0 <= float(value) <= _LARGEST:
            raise ValueError(f"{name} must be in [0, {_LARGEST}], got {value}")
    if own["mirostat_tau"]:
        for name in sorted(FILTERS & others.keys()) + ["dynatemp_range"] * bool(
            own["dynatemp_range"]
        ):
            raise ValueError(f"{name} must be off with mirostat_tau: Mirostat replaces the filters")
        return {
            "mirostat_tau": own["mirostat_tau"],
            "mirostat_eta": own["mirostat_eta"],
            "mirostat_mu": 2 * own["mirostat_tau"],
        }
    if own["dynatemp_range"]:
        return {name: own[name] for name in ("dynatemp_range", "dynatemp_exponent")}
    return {}


def _rehearse(tables: Tables, logits: Any, given: dict[str, Any], **changes: Any) -> Step[Any]:
    """Its token lands past the end of the history, where the real step will write over it."""
    changes |= {"history_length": tables["history_length"] + 0, "raw": False}
    return _core._step_and_append(logits, **given | changes)


def _dynamic_temperature(tables: Tables, rows: Any, seen: Step[Any]) -> Any:
    xp, real = tables.memory.xp, tables.memory.as_float64
    middle, reach = real(tables["temperature"][rows]), tables["dynatemp_range"][rows]
    lowest = (middle - reach).clip(0, None)
    evenness = (real(seen.entropy) / xp.log(real(seen.kept).clip(2, None))).clip(0, 1)
    share = evenness ** tables["dynatemp_exponent"][rows]
    return xp.where(reach > 0, lowest + (middle + reach - lowest) * share, middle)


def _mirostat_cuts(tables: Tables, rows: Any, seen: Step[Any], order: str) -> tuple[Any, Any]:
    """`min_p` for a probability of 2^-mu, and `top_k` for the rows where no token reaches that."""
    xp, real = tables.memory.xp, tables.memory.as_float64
    is_on = tables["mirostat_tau"][rows] > 0
    gap = -math.log(2) * tables["mirostat_mu"][rows] - real(seen.top_logprobs)[:, 0]
    top_k = xp.where(is_on & (gap > 0), 1, tables["top_k"][rows])
    if order == "llama.cpp":  # whose min_p sees the weights of temperature 1
        gap = gap * real(tables["temperature"][rows])
    return xp.where(is_on, xp.exp(gap.clip(None, 0)), real(tables["min_p"][rows])), top_k


def step(tables: Tables, in_use: frozenset[str], logits: Any, given: dict[str, Any]) -> Step[Any]:
    """`_step_and_append`, for a step in which some request uses one of SWITCHES."""
    memory, xp = tables.memory, tables.memory.xp
    neutral = xp.where(tables["dynatemp_range"] > 0, 1, tables["temperature"])
    seen = _rehearse(tables, logits, given, temperature=neutral, top_n=1)
    # Bad rows, whose slots may be anything, write to the last entry. No request has that one.
    is_good = memory.as_int64(seen.tokens) >= 0
    rows = xp.where(is_good, memory.as_int64(given["slots"]), len(tables["seed"]) - 1)

    def choose(name: str, values: Any) -> None:
        given[name] = memory.as_float64(tables[name])
        given[name][rows] = values

    if "dynatemp_range" in in_use:
        choose("temperature", _dynamic_temperature(tables, rows, seen))
    if "mirostat_tau" not in in_use:
        return _core._step_and_append(logits, **given)
    min_p, top_k = _mirostat_cuts(tables, rows, seen, given["order"])
    choose("min_p", min_p)
    given["top_k"] = tables["top_k"] + 0
    given["top_k"][rows] = top_k
    processed = _rehearse(tables, logits, given, top_n=0) if given["raw"] else None
    result = _core._step_and_append(logits, **given)
    surprise = memory.as_float64((processed or result).logprob) * (-1 / math.log(2))
    error = xp.where(is_good, surprise - tables["mirostat_tau"][rows], 0)
    tables["mirostat_mu"][rows] -= tables["mirostat_eta"][rows] * error
    return result

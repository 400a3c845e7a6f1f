"""The library's table of operands, for the Python code that derives from it."""

from enum import IntEnum, IntFlag
from typing import NamedTuple

from ._core import _check_arguments, _parameters


class Kind(IntEnum):
    """`sampler_kind` of sampler.h."""

    REAL = 0
    INTEGER = 1
    VECTOR = 2
    RESULT = 3
    FLAG = 4
    COUNT = 5
    TEXT = 6


class Trait(IntFlag):
    """Those of sampler.h's `sampler_trait` that Python asks about."""

    POSITIONAL = 1 << 0
    REQUIRED = 1 << 1
    FOR_ALL_ROWS = 1 << 2
    BROADCASTS = 1 << 3
    BY_SLOT = 1 << 4
    BY_POSITION = 1 << 5
    EDIT = 1 << 6
    PADDED = 1 << 7
    WRAPS = 1 << 8
    RANDOM = 1 << 10


class Parameter(NamedTuple):
    name: str
    kind: Kind
    traits: Trait
    default: str  # as Python spells it


#: Each function's parameters, in the order of its signature.
SIGNATURES = {
    function: [Parameter(name, Kind(kind), Trait(traits), text) for name, kind, traits, text in own]
    for function, own in _parameters().items()
}
#: A name has one kind and one set of traits in every function, but for `out`.
PARAMETERS = {each.name: each for own in SIGNATURES.values() for each in own}
#: The length of a row of `out_saved`.
SAVED_WORDS: int = _check_arguments("_shard_peaks", [0.0], 0)[0][1][0]

"""The named tuples that `logprobs` and the verifiers return."""

from typing import Generic, NamedTuple, TypeVar

Array = TypeVar("Array")


class Logprobs(NamedTuple, Generic[Array]):
    """Each token's logprob and rank, the size of the kept set, and the start of that set."""

    logprob: Array
    rank: Array
    kept: Array
    top_ids: Array
    top_logprobs: Array


class Verified(NamedTuple, Generic[Array]):
    """Each request's new tokens, padded with -1, and how many of them are real."""

    tokens: Array
    count: Array  # type: ignore[assignment]  # hides tuple.count


class VerifiedTree(NamedTuple, Generic[Array]):
    """The same, and the nodes that drew those tokens, padded with -1."""

    tokens: Array
    count: Array  # type: ignore[assignment]  # hides tuple.count
    nodes: Array

"""The named tuples that `logprobs`, `step` and the verifiers return."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

Array = TypeVar("Array")


class Logprobs(NamedTuple, Generic[Array]):
    """Each token's logprob and rank, the size of the kept set, and the start of that set."""

    logprob: Array
    rank: Array
    kept: Array
    top_ids: Array
    top_logprobs: Array


class Step(NamedTuple, Generic[Array]):
    """Each row's token, and its scores as `logprobs` gives them."""

    tokens: Array
    logprob: Array
    rank: Array
    kept: Array
    entropy: Array
    top_ids: Array
    top_logprobs: Array


def with_entropy(*results: Array) -> tuple[Logprobs[Array], Array]:
    """What `logprobs` returns with `emit_entropy`, from its results in the library's order."""
    logprob, rank, kept, entropy, top_ids, top_logprobs = results
    return Logprobs(logprob, rank, kept, top_ids, top_logprobs), entropy


class Verified(NamedTuple, Generic[Array]):
    """Each request's new tokens, padded with -1, and how many of them are real."""

    tokens: Array
    count: Array  # type: ignore[assignment]  # hides tuple.count


class VerifiedTree(NamedTuple, Generic[Array]):
    """The same, and the nodes that drew those tokens, padded with -1."""

    tokens: Array
    count: Array  # type: ignore[assignment]  # hides tuple.count
    nodes: Array


_NAMED: dict[str, Any] = {
    "logprobs": Logprobs,
    "step": Step,
    "verify_draft": Verified,
    "verify_tree": VerifiedTree,
}


def pack(function: str, results: Mapping[str, Any]) -> Any:
    """What the function returns, from its results by name and in the library's order."""
    arrays = [array for name, array in results.items() if name != "out_saved"]
    if function == "logprobs" and "entropy" in results:
        return with_entropy(*arrays)
    if function in _NAMED:
        return _NAMED[function](*arrays)
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def unpack(returned: Any) -> list[Any]:
    """The arrays that a function returned, in the library's order."""
    if not isinstance(returned, tuple):
        return [returned]
    if isinstance(returned[0], Logprobs):
        scores, entropy = returned
        return [*scores[:3], entropy, *scores[3:]]
    return list(returned)

"""Follows `seeds=` to its sequences, however a pipeline or Whisper regroups them."""

from collections.abc import Callable, Iterator
from itertools import islice
from operator import index
from typing import Any

import torch
from torch import Tensor

# A sequence's seed, and the offset of its first token, given the number of sequences.
Keys = Callable[[int], tuple[Any, Any]]

_SIBLING_STEP = 0x1E3779B97F4A7C15  # odd and far from any difference of seeds that a caller uses


def _plain(seeds: Any) -> Any:
    return seeds.tolist() if hasattr(seeds, "tolist") else seeds


def _for_sequences(seeds: Any, count: int, siblings: int) -> Tensor:
    """One int64 for each of `count` sequences, of which `siblings` in a row share a prompt."""
    prompts, seeds = count // siblings, _plain(seeds)
    if isinstance(seeds, Iterator):
        seeds = islice(seeds, prompts)
    try:
        given = [seeds] * prompts if isinstance(seeds, int) else [*map(index, seeds)]
    except TypeError as error:
        raise TypeError(f"seeds must be an integer, or hold integers: {error}") from None
    if not all(-(2**63) <= seed < 2**64 for seed in given):
        raise ValueError("seeds must fit in 64 bits")
    if len(given) == prompts:
        given = [seed + sibling * _SIBLING_STEP for seed in given for sibling in range(siblings)]
    elif len(given) != count:
        raise ValueError(
            f"seeds must be one integer, or have one seed for each of the {count} sequences to "
            f"generate or of their {prompts} prompts, but has {len(given)} for them"
        )
    return torch.tensor([(seed + 2**63) % 2**64 - 2**63 for seed in given])


def keys(seeds: Any, siblings: int | None, inputs: Tensor | None) -> Keys:
    if seeds is None:
        return lambda count: (int(torch.randint(2**63 - 1, ())), 0)
    if isinstance(seeds, _Window):
        return seeds.next_attempt(inputs)
    return lambda count: (_for_sequences(seeds, count, siblings or 1), 0)


class _Window:
    """The sequences that still have audio, over Whisper's attempts at their next 30 seconds."""

    def __init__(self, seeds: Tensor, frames: Tensor, audio: Tensor | None) -> None:
        self.seeds, self.frames, self.audio = seeds, frames, audio
        self.rows = list(range(len(seeds)))
        self.attempts = 0

    def next_attempt(self, audio: Tensor | None) -> Keys:
        if self.attempts and audio is not None and self.audio is not None:
            # Whisper tries some rows again, in order, and shows which only by their audio.
            # A static cache's padding rows match none.
            earlier, every = iter(self.rows), self.audio
            found = (next((r for r in earlier if every[r].equal(row)), None) for row in audio)
            self.rows = [row for row in found if row is not None]
        # No two windows or attempts may reuse a random number.
        offsets = self.frames << 32 | self.attempts << 24
        self.attempts += 1

        def padded(count: int) -> tuple[Tensor, Tensor]:
            rows = self.rows + [0] * (count - len(self.rows))
            return self.seeds[rows], offsets[rows]

        return padded


def follow_whisper(stock: Any, model: Any, /, **given: Any) -> Any:
    """Wraps `generate_with_fallback`, which Whisper calls for each window of audio."""
    options, frames, rows = given["kwargs"], given["seek"].cpu(), given["batch_idx_map"]
    if options.get("seeds") is not None:
        # Kept in Whisper's own dict for its later windows, so that an iterator is read once.
        siblings = len(frames) // given["batch_size"]
        seeds = options["seeds"] = _for_sequences(options["seeds"], len(frames), siblings)
        window = _Window(seeds[rows], frames[rows], given["segment_input"])
        given["kwargs"] = options | {"seeds": window}
    return stock(model, **given)


def dealt_out(seeds: Any, inputs: Any) -> Any:
    """A pipeline passes the same `seeds` with every batch, so each must take the next few."""
    if not isinstance(seeds := _plain(seeds), list | tuple | range):
        return seeds
    if not isinstance(inputs, list) or len(seeds) == len(inputs):
        return iter(seeds)
    if len(inputs) == 1:  # one batch, so they may be a seed for each of its sequences
        return seeds
    raise ValueError(
        f"seeds must be one integer, or have one seed for each of the pipeline's {len(inputs)} "
        f"inputs, but has {len(seeds)}"
    )

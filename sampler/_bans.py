"""Bans that come and go as a text grows: stop tokens before `min_tokens`, and bad words' last ids.

They join the bias as -inf. All is done on whole tables, by the array library, so that nothing waits
for a GPU and no slot from its memory is used as an index.
"""

from typing import Any

import numpy as np

from ._lists import Array
from ._request import Entries
from ._tables import Tables

ANY_TOKEN = -1


def declare(tables: Tables) -> None:
    stops, words, length = (16, 32, 7) if tables.memory.is_gpu else (0, 0, 0)
    tables.declare("stop_token_ids", np.int32(-1), (stops,))
    tables.declare("min_length", np.int32(0))
    # A word's tokens from its last, which is the one to ban, back to its first.
    tables.declare("bad_words", np.int32(ANY_TOKEN), (words, 1 + length))
    tables["slot"] = tables.memory.upload(np.arange(len(tables["min_length"])))


def entries(stop_ids: Array, min_length: int, words: list[Array]) -> Entries:
    """`words` are those of two tokens or more."""
    found: Entries = {}
    if stop_ids.size and min_length:
        found |= {"stop_token_ids": stop_ids, "min_length": min_length}
    if words:
        found["bad_words"] = np.full((len(words), max(map(len, words))), ANY_TOKEN)
        for row, word in zip(found["bad_words"], words, strict=True):
            row[: len(word)] = word[::-1]
    return found


def _word_endings(tables: Tables) -> Any:
    xp, words = tables.memory.xp, tables["bad_words"]
    back = xp.ones_like(words[:1, 0, 1:]).cumsum(-1)
    places = tables["history_length"][:, None] - back
    latest = tables["history"][tables["slot"][:, None], places.clip(0, None)]
    latest = xp.where(places >= tables["prompt_length"][:, None], latest, ANY_TOKEN)
    before = words[:, :, 1:]
    matches = ((before == latest[:, None]) | (before == ANY_TOKEN)).all(-1)
    return xp.where(matches, words[:, :, 0], -1)


def with_bans(tables: Tables, in_use: frozenset[str]) -> dict[str, Any]:
    """`bias` and `bias_ids` for this step. Of a repeated id the last counts, so bans come last."""
    xp = tables.memory.xp
    banned = [tables["bias_ids"]]
    if "stop_token_ids" in in_use:
        is_early = tables["history_length"] < tables["min_length"]
        banned.append(xp.where(is_early[:, None], tables["stop_token_ids"], -1))
    if "bad_words" in in_use:
        banned.append(_word_endings(tables))
    ids = xp.concatenate(banned, 1)
    values = xp.full_like(ids, -np.inf, dtype=xp.float32)
    values[:, : tables["bias"].shape[1]] = tables["bias"]
    return {"bias": values, "bias_ids": ids}

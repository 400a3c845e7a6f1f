"""Finds the ids of DRY's sequence breakers."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _texts(tokenizer: Any) -> Sequence[str | bytes]:
    if hasattr(tokenizer, "batch_decode") and isinstance(tokenizer, Sized):
        ids = [[token] for token in range(len(tokenizer))]
        return list(tokenizer.batch_decode(ids, clean_up_tokenization_spaces=False))  # type: ignore[attr-defined]
    # A vocabulary's keys are in no order, and spell a newline in a code of their own.
    if isinstance(tokenizer, Iterable) and not isinstance(tokenizer, Mapping | str | bytes):
        texts = list(tokenizer)
        if all(isinstance(text, str | bytes) for text in texts):
            return texts
    raise TypeError(
        "tokenizer must be one of transformers', or a list of each token's decoded text, such as "
        f"[tokenizer.decode([i]) for i in range(vocab_size)]; got {type(tokenizer).__name__}"
    )


def breaker_ids(
    tokenizer: Any, strings: str | Iterable[str] = ("\n", ":", '"', "*")
) -> NDArray[np.int32]:
    """The ids of the tokens whose text contains any of the strings, for `dry_breakers`.

    Args:
        tokenizer: One of transformers', or each token's decoded text in id order, as str or bytes.
        strings: By default llama.cpp's. Each must lie within some single token.

    Returns:
        The ids, in ascending order. This reads the whole vocabulary, so keep the result.
    """
    texts = [text.encode() if isinstance(text, str) else text for text in _texts(tokenizer)]
    found: set[int] = set()
    for string in [strings] if isinstance(strings, str) else strings:
        wanted = string.encode()
        ids = [token for token, text in enumerate(texts) if wanted in text]
        if not ids or not string:
            raise ValueError(f"each breaker must be a part of some token's text, got {string!r}")
        found.update(ids)
    return np.array(sorted(found), np.int32)

"""One row's arguments."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Ids = NDArray[np.int64]


def _no_ids() -> Ids:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Settings:
    """One row's arguments. Real ones but `uniform` have been rounded to float32."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    top_n_sigma: float = 0.0
    typical_p: float = 1.0
    epsilon_cutoff: float = 0.0
    xtc_probability: float = 0.0
    xtc_threshold: float = 0.1
    min_keep: int = 0
    order: str = "joint"
    keep_ties: bool = False
    from_logits: bool = True
    sink: float = -np.inf

    softcap: float = 0.0
    bias: NDArray[np.float32] | None = None
    bias_ids: Ids | None = None
    history: Ids = field(default_factory=_no_ids)
    history_length: int | None = None
    prompt_length: int = 0
    drafted: Ids = field(default_factory=_no_ids)  # earlier draft tokens, which follow the history
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    penalty_window: int = -1
    dry_multiplier: float = 0.0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_window: int = -1
    dry_breakers: Ids = field(default_factory=_no_ids)
    no_repeat_ngram: int = 0
    ngram_window: int = -1
    ngram_exempt: Ids = field(default_factory=_no_ids)
    allowed: NDArray[np.bool_ | np.integer[Any]] | None = None
    allowed_ids: Ids | None = None

    seed: int = 0
    subsequence: int = 0
    offset: int | None = None
    uniform: float | None = None
    invalid_token: int | None = None

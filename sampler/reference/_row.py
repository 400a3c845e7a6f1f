"""What happens to one row: edits, ranking, filters and probabilities."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]
Ids = NDArray[np.int64]

SLACK = 1 - 1e-5  # makes decimal ties, such as .5 + .3 against top_p=.8, come out as expected
NOTHING_TO_KEEP = "has no token that can be kept"
TOO_FINE = "is rounded to float32, which cannot tell its values apart well enough"


def _no_ids() -> Ids:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Settings:
    """One row's arguments. Real ones but `uniform` have been rounded to float32."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    order: str = "joint"
    keep_ties: bool = False
    from_logits: bool = True
    sink: float = -np.inf

    bias: NDArray[np.float32] | None = None
    bias_ids: Ids | None = None
    history: Ids = field(default_factory=_no_ids)
    history_length: int | None = None
    prompt_length: int = 0
    drafted: Ids = field(default_factory=_no_ids)  # earlier draft tokens, which follow the history
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    allowed: NDArray[np.bool_ | np.integer[Any]] | None = None
    allowed_ids: Ids | None = None

    seed: int = 0
    subsequence: int = 0
    offset: int | None = None
    uniform: float | None = None
    invalid_token: int | None = None

    @property
    def counted_history(self) -> Ids:
        """What the penalties read of the history: nothing, where they are all off."""
        penalties = self.repetition_penalty, self.frequency_penalty, self.presence_penalty
        return _no_ids() if penalties == (1, 0, 0) else self.history[: self.history_length]


@np.errstate(all="ignore")
def edit(logits: NDArray[Any], settings: Settings) -> NDArray[np.float32]:
    """Apply the bias, the penalties and the bans. Each operation rounds to float32."""
    row = logits.astype(np.float32)

    if settings.bias is not None and settings.bias_ids is None:
        row += settings.bias
    elif settings.bias is not None and settings.bias_ids is not None:
        last_values = dict(zip(settings.bias_ids.tolist(), settings.bias, strict=True))
        last_values.pop(-1, None)
        row[list(last_values)] += np.array(list(last_values.values()), np.float32)

    history = settings.counted_history
    seen = np.unique(np.append(history[history >= 0], settings.drafted))
    repetition = np.float32(settings.repetition_penalty)
    row[seen] = np.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)

    generated = np.append(history[settings.prompt_length :], settings.drafted)
    ids, counts = np.unique(generated[generated >= 0], return_counts=True)
    row[ids] -= np.float32(settings.frequency_penalty) * counts.astype(np.float32)
    row[ids] -= np.float32(settings.presence_penalty)

    if settings.allowed is not None:
        bits = settings.allowed
        if bits.dtype != bool:
            bits = (bits.astype(np.int64)[:, None] >> np.arange(32)) & 1
        row[~np.isin(np.arange(row.size), np.flatnonzero(bits))] = -np.inf
    if settings.allowed_ids is not None:
        row[~np.isin(np.arange(row.size), settings.allowed_ids)] = -np.inf
    return row


class Row:
    """An edited row, and the distribution that its settings make of it."""

    def __init__(self, logits: NDArray[Any], settings: Settings) -> None:
        self.logits, self.settings = logits, settings
        self.values = edit(logits, settings).astype(np.float64)
        self.keepable = int(np.sum(self.values > (-np.inf if settings.from_logits else 0)))

    @cached_property
    def fault(self) -> str | None:
        """Why the row is bad, if it is."""
        if not np.all(self.values < np.inf):
            return "holds NaN or +inf"
        if not self.settings.from_logits and np.any(self.values < 0):
            return "holds a negative weight"
        if not self.keepable:
            return NOTHING_TO_KEEP
        return TOO_FINE if self.is_too_fine() else None

    @np.errstate(over="ignore", invalid="ignore")
    def is_too_fine(self) -> bool:
        """Whether rounding to float32 has moved the gaps between the likely values."""
        top, given = self.values.max(), self.logits.astype(np.float64)
        if self.settings.from_logits:
            at_risk, unit = abs(top) >= 1024, self.settings.temperature
            given = given[abs(given - top) <= 16 * unit + abs(top) * 2**-24]
        else:
            at_risk, unit = top < 2**-126, top
        errors = given.astype(np.float32) - given
        return bool(at_risk and errors.size and np.ptp(errors) > unit * 2**-10)

    @cached_property
    def ranking(self) -> Ids:
        """All ids: the largest value first, and among equal values the lowest id."""
        return np.argsort(-self.values, kind="stable")

    @np.errstate(divide="ignore")
    def log_weights(self, temperature: float) -> Reals:
        """The log of every token's weight; the first token's weight is 1."""
        if temperature == 0:
            return np.where(np.arange(self.values.size) == self.values.argmax(), 0, -np.inf)
        logits = self.values if self.settings.from_logits else np.log(self.values)
        return np.asarray((logits - logits.max()) / temperature)

    def count_kept(self, top_p: float, min_p: float) -> int:
        """Each filter keeps a prefix of the ranking, and the shortest one wins."""
        settings = self.settings
        if settings.temperature == 0:
            return 1
        ranking = self.ranking[: self.keepable]
        temperature = 1 if settings.order == "llama.cpp" else settings.temperature
        weights = np.exp(self.log_weights(temperature)[ranking])

        def with_ties(count: int) -> int:
            last = self.values[ranking[count - 1]]
            return int(np.sum(self.values >= last)) if settings.keep_ties else count

        by_top_k = with_ties(settings.top_k) if 0 < settings.top_k < ranking.size else ranking.size
        by_min_p = int(np.sum(weights >= min_p * SLACK))
        if top_p == 1:
            return min(by_top_k, by_min_p)

        in_total = {
            "joint": ranking.size,
            "vllm": min(by_top_k, by_min_p),
            "transformers": by_top_k,
            "llama.cpp": by_top_k,
        }[settings.order]
        running = np.cumsum(weights)
        reached = running >= top_p * SLACK * running[in_total - 1]
        by_top_p = with_ties(int(reached.argmax()) + 1)
        return min(by_top_k, by_min_p, by_top_p)

    @cached_property
    def kept(self) -> Ids:
        """The ids that pass every filter, in the ranking's order."""
        return self.ranking[: self.count_kept(self.settings.top_p, self.settings.min_p)]

    def log_probabilities(self, kept: Ids) -> Reals:
        """The log of each `kept` token's share of their weight, and -inf for the others."""
        log_weights = self.log_weights(self.settings.temperature)[kept]
        result = np.full(self.values.size, -np.inf)
        result[kept] = log_weights - np.log(np.exp(log_weights).sum())
        return result

    @cached_property
    def log_dist(self) -> Reals:
        """The log of the filtered distribution; NaN for a bad row."""
        return self.values * np.nan if self.fault else self.log_probabilities(self.kept)

    @cached_property
    def dist(self) -> Reals:
        """The filtered distribution; NaN for a bad row."""
        return np.exp(self.log_dist)

    @cached_property
    def entropy(self) -> float:
        """Of the filtered distribution, in nats."""
        likely = self.dist > 0
        return float(0 - np.sum(self.dist[likely] * self.log_dist[likely]))

    def slopes(self) -> Reals:
        """The derivative of each edited logit. It is 1 but for the repetition penalty."""
        settings = self.settings
        biased = edit(self.logits, replace(settings, history=_no_ids()))
        repetition = settings.repetition_penalty
        seen = np.isin(np.arange(biased.size), settings.counted_history)
        return np.where(seen, np.where(biased > 0, 1 / repetition, repetition), 1)

    def rank(self, token: int) -> int:
        """The token's place in the ranking, from 1."""
        return int(np.argmax(self.ranking == token)) + 1

    @np.errstate(divide="ignore")
    def log_softmax(self) -> Reals:
        """Like `log_dist` with no filters, but the sink takes its share of the total."""
        sink, temperature, top = self.settings.sink, self.settings.temperature, self.values.max()
        if top == -np.inf and sink > -np.inf:
            return self.values
        if self.fault:
            return self.log_dist
        log_weights = self.log_weights(temperature)
        log_total = np.log(np.exp(log_weights).sum())
        if sink > -np.inf:
            # The sink is not divided by the temperature. At 0 this takes the limit.
            log_total = np.logaddexp(log_total, sink - (top / temperature if top else 0))
        return np.asarray(log_weights - log_total)

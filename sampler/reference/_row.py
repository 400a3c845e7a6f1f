"""What happens to one row: edits, ranking, filters and probabilities."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._draw import xtc_fires
from ._edits import edit
from ._filters import Filters
from ._settings import Ids, Reals, Settings

NOTHING_TO_KEEP = "has no token that can be kept"
TOO_FINE = "is rounded to float32, which cannot tell its values apart well enough"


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
    def log_weights(self, kept: Ids) -> Reals:
        """The log of each `kept` token's weight; the first one's weight is 1."""
        logits = self.values[kept] if self.settings.from_logits else np.log(self.values[kept])
        return np.asarray((logits - logits[0]) / (self.settings.temperature or 1))

    @cached_property
    def filters(self) -> Filters:
        """With the coin tossed."""
        return Filters(self.values, self.settings, xtc_fires(self))

    @cached_property
    def kept(self) -> Ids:
        """The ids that pass every filter, in the ranking's order."""
        ids = self.ranking[: self.keepable]
        for name in self.filters.chain:
            ids = self.filters.apply(name, ids)
        return ids

    def log_probabilities(self, kept: Ids) -> Reals:
        """The log of each `kept` token's share of their weight, and -inf for the others."""
        log_weights = self.log_weights(kept)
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
        log_weights = np.full(self.values.size, -np.inf)
        log_weights[self.kept] = self.log_weights(self.kept)
        log_total = np.log(np.exp(log_weights).sum())
        if sink > -np.inf:
            # The sink is not divided by the temperature. At 0 this takes the limit.
            log_total = np.logaddexp(log_total, sink - (top / temperature if top else 0))
        return np.asarray(log_weights - log_total)

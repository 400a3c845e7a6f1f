"""The filters. Each takes what the earlier ones left of the ranking, and keeps a part of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._settings import Ids, Reals, Settings

SLACK = 1 - 1e-5  # makes decimal ties, such as .5 + .3 against top_p=.8, come out as expected

ORDERS = {
    "joint": ("top_p", "top_k", "min_p", "top_n_sigma", "typical_p"),
    "vllm": ("min_p", "top_k", "top_p", "top_n_sigma", "typical_p"),
    "transformers": ("top_k", "top_p", "min_p", "top_n_sigma", "typical_p"),
    "llama.cpp": ("top_n_sigma", "top_k", "typical_p", "top_p", "min_p"),
}
LAST_IN_EVERY_ORDER = ("epsilon_cutoff", "xtc_probability", "temperature")


@dataclass(frozen=True)
class Filters:
    """Each filter is the method named after its argument, and `ids` are in the ranking's order."""

    values: Reals
    settings: Settings
    xtc_fires: bool
    # Tests move a filter's computed threshold by so much, to find what rounding could change.
    nudge: Callable[[str], float] = lambda _: 0.0

    def log_weights(self, ids: Ids) -> Reals:
        """The first token's is 0."""
        settings = self.settings
        logits = self.values[ids] if settings.from_logits else np.log(self.values[ids])
        temperature = 1 if settings.order == "llama.cpp" else settings.temperature
        return np.asarray((logits - logits[0]) / temperature)

    def probabilities(self, ids: Ids) -> Reals:
        """Among these tokens alone."""
        weights = np.exp(self.log_weights(ids))
        return np.asarray(weights / weights.sum())

    def bar(self, name: str) -> float:
        """A setting with its slack."""
        return float(getattr(self.settings, name) * SLACK * (1 + self.nudge(name)))

    def first(self, ids: Ids, count: int) -> Ids:
        """The first tokens, and with `keep_ties` those equal to the last."""
        if self.settings.keep_ties:
            return np.asarray(ids[self.values[ids] >= self.values[ids[:count][-1]]])
        return ids[:count]

    def top_k(self, ids: Ids) -> Ids:
        """The first k."""
        return self.first(ids, self.settings.top_k) if self.settings.top_k > 0 else ids

    def top_p(self, ids: Ids) -> Ids:
        """The fewest whose probability reaches it."""
        if self.settings.top_p == 1:
            return ids
        count = np.searchsorted(np.cumsum(self.probabilities(ids)), self.bar("top_p")) + 1
        return self.first(ids, max(int(count), self.settings.min_keep))

    def min_p(self, ids: Ids) -> Ids:
        """Those that are at least so likely, relative to the first."""
        if self.settings.min_p == 0:
            return ids
        count = np.sum(np.exp(self.log_weights(ids)) >= self.bar("min_p"))
        return self.first(ids, max(int(count), self.settings.min_keep))

    def top_n_sigma(self, ids: Ids) -> Ids:
        """Those within n deviations of the first, both taken from the whole row."""
        if self.settings.top_n_sigma <= 0:
            return ids
        live = self.values[self.values > -np.inf]
        gaps = live.max() - live
        deviation = gaps.std() + self.nudge("top_n_sigma") * gaps.max()
        reach = self.settings.top_n_sigma * max(deviation, 0)
        return np.asarray(ids[live.max() - self.values[ids] <= reach])

    def typical_p(self, ids: Ids) -> Ids:
        """The fewest whose probability reaches it, of those whose surprise is nearest the mean."""
        if self.settings.typical_p == 1:
            return ids
        p, surprise = self.probabilities(ids), -self.log_weights(ids)
        mean = np.sum(p[p > 0] * surprise[p > 0])
        distance = abs(surprise - max(mean + self.nudge("entropy") * (1 + mean), 0))
        nearest = np.argsort(distance, kind="stable")
        count = np.searchsorted(np.cumsum(p[nearest]), self.bar("typical_p")) + 1
        return np.asarray(
            ids[distance <= distance[nearest[: max(int(count), self.settings.min_keep)][-1]]]
        )

    def epsilon_cutoff(self, ids: Ids) -> Ids:
        """Those that are at least so likely, or else as likely as the first."""
        if self.settings.epsilon_cutoff == 0:
            return ids
        p = self.probabilities(ids)
        first = p[0] * SLACK * (1 + self.nudge("epsilon_cutoff"))
        return ids[p >= min(self.bar("epsilon_cutoff"), first)]

    def xtc_probability(self, ids: Ids) -> Ids:
        """If the coin says so, all from the last token that reaches the threshold."""
        if not self.xtc_fires:
            return ids
        last = max(int(np.sum(self.probabilities(ids) >= self.bar("xtc_threshold"))) - 1, 0)
        left = (
            ids[self.values[ids] <= self.values[ids[last]]]
            if self.settings.keep_ties
            else ids[last:]
        )
        return left if left.size >= self.settings.min_keep else ids

    def temperature(self, ids: Ids) -> Ids:
        """At 0, the first alone."""
        return ids if self.settings.temperature else ids[:1]

    @property
    def chain(self) -> tuple[str, ...]:
        """The filters in their order. At temperature 0, only llama.cpp's precede the choice."""
        order = self.settings.order
        if self.settings.temperature == 0 and order != "llama.cpp":
            return ("temperature",)
        return (*ORDERS[order], *LAST_IN_EVERY_ORDER)

    def apply(self, name: str, ids: Ids) -> Ids:
        """What the named filter leaves."""
        return np.asarray(getattr(self, name)(ids))

"""Draws what the filters do to one row. matplotlib is imported on the first call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import sampler

from ._lists import as_numpy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# For each filter: the value that switches it off, and the colour and dashes of its line.
_CUTS: dict[str, tuple[float, str, Any]] = {
    "top_k": (0, "#d55e00", "solid"),
    "top_p": (1, "#009e73", (0, (5, 3))),
    "min_p": (0, "#882255", (0, (1, 2))),
    "top_n_sigma": (0, "#000000", (0, (8, 2))),
    "typical_p": (1, "#cc79a7", (0, (4, 2, 1, 2))),
    "epsilon_cutoff": (0, "#56b4e9", (0, (2, 1))),
    "xtc_probability": (0, "#e69f00", "solid"),
}
# These act on what the earlier ones leave, in every order but llama.cpp's.
_IN_TURN = ("typical_p", "epsilon_cutoff", "xtc_probability")
# The filters whose survivors top_p takes its share of.
_BEFORE_TOP_P = {
    "joint": (),
    "vllm": ("top_k", "min_p"),
    "transformers": ("top_k",),
    "llama.cpp": ("top_n_sigma", "top_k", "typical_p"),
}


def _scores(logits: Any, top_n: int, settings: Mapping[str, Any]) -> tuple[int, Any, Any]:
    """The size of the kept set, and its first ids with their probabilities."""
    result = sampler.logprobs(logits, -1, top_n=top_n, **settings)
    ids, logprobs = (np.ravel(part.tolist()) for part in (result.top_ids, result.top_logprobs))
    return result.kept.item(), ids, np.exp(logprobs)


def _before(name: str, order: str) -> Sequence[str]:
    """The filters that change where this one cuts."""
    if name == "top_p":
        return _BEFORE_TOP_P[order]
    if order == "llama.cpp" and name in ("typical_p", "min_p"):
        return _BEFORE_TOP_P[order]
    return [*_CUTS][: [*_CUTS].index(name)] if name in _IN_TURN else ()


def _run(logits: Any, settings: Mapping[str, Any], names: Sequence[str]) -> range:
    """The places in the ranking that the named filters keep."""
    own = {k: v for k, v in settings.items() if k not in _CUTS or k in names}
    kept, (first,), _ = _scores(logits, 1, own)
    start = sampler.logprobs(logits, int(first), **own).rank.item() - 1
    return range(start, start + kept)


def _cuts(logits: Any, settings: Mapping[str, Any]) -> dict[str, range]:
    """What each filter that is on lets through."""
    order = settings.get("order") or "joint"
    return {
        name: _run(logits, settings, [name, *_before(name, order)])
        for name, (off, *_) in _CUTS.items()
        if settings.get(name) not in (None, off)
    }


def plot(
    logits: Any,
    labels: Sequence[str] | Mapping[int, str] | Callable[[int], str] | None = None,
    *,
    top_n: int = 20,
    ax: Axes | None = None,
    **filters: Any,
) -> Axes:
    """Draws a row's first tokens before and after the filters, and where each filter cuts.

    Args:
        logits: One row, of any array type that `sample` takes.
        labels: A token's text by its id: a sequence, a mapping, or a function such as
            `tokenizer.decode`. By default the ids are shown.
        top_n: How many tokens to show.
        ax: The matplotlib axes to draw on. By default a new figure is made.
        **filters: The filters and edits of `sample`. "Before" is the model's own distribution.
            XTC is shown as if its coin came up.

    Returns:
        The axes.
    """
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("plot needs matplotlib: pip install 'fused-sampler[plot]'") from error

    shape = tuple(np.shape(logits))
    if not shape or np.prod(shape[:-1]) != 1:
        raise ValueError(f"logits must be one row, not of shape {shape}")
    if top_n < 1:
        raise ValueError(f"top_n must be at least 1, not {top_n}")
    _scores(logits, 0, filters)  # refuses what is out of range
    numbers = (*_CUTS, "temperature")
    for name in numbers:  # the one row's setting may come in a list or an array
        if filters.get(name) is not None:
            filters[name] = as_numpy(filters[name], name).item()
    shown = filters | {"xtc_probability": float(bool(filters.get("xtc_probability")))}
    kept, kept_ids, kept_probs = _scores(logits, top_n, shown)
    if not kept:
        raise ValueError("logits hold NaN or +inf, or no token that can be kept")
    edits = {k: v for k, v in filters.items() if k not in numbers}
    ids = _scores(logits, top_n, edits)[1]
    ids = ids[ids >= 0].tolist()
    softcap = filters.get("softcap")
    before = np.exp([sampler.logprobs(logits, i, softcap=softcap).logprob.item() for i in ids])
    after = [kept_probs[kept_ids == token].sum() for token in ids]

    if ax is None:
        ax = plt.figure(figsize=(7, 1.2 + 0.24 * len(ids)), layout="constrained").add_subplot()
    places = np.arange(len(ids))
    ax.barh(places, before, 0.8, color="#c4c9d0", label="before")
    ax.barh(places, after, 0.4, color="#0072b2", label="after")
    for name, run in _cuts(logits, shown).items():
        _, color, dashes = _CUTS[name]
        style: dict[str, Any] = {"color": color, "linestyle": dashes, "linewidth": 1.8}
        label = f"{name}={filters[name]:g} keeps {len(run):,}"
        ends = [run.stop]
        if name == "xtc_probability" or (name == "typical_p" and run.start):
            label += f", after the first {run.start:,}" * (run.start > 0)
            ends = [run.start] if name == "xtc_probability" else [run.start, run.stop]
        for end in ends:
            ax.axhline(end - 0.5, label=label if end == ends[0] else None, **style)
    if labels is not None:
        ids = [repr(labels(token) if callable(labels) else labels[token]) for token in ids]
    ax.set_yticks(places, ids, parse_math=False)
    ax.set_ylim(len(ids) - 0.3, -0.7)
    ax.set_xlabel("probability")
    temperature = filters.get("temperature")
    heat = "" if temperature is None else f" at temperature {temperature:g}"
    ax.set_title(f"{kept:,} of {shape[-1]:,} tokens kept{heat}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", framealpha=1)
    return ax

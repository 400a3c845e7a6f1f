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
}
# The filters whose survivors top_p takes its share of.
_BEFORE_TOP_P = {
    "joint": (),
    "vllm": ("top_k", "min_p"),
    "transformers": ("top_k",),
    "llama.cpp": ("top_k",),
}


def _scores(logits: Any, top_n: int, settings: Mapping[str, Any]) -> tuple[int, Any, Any]:
    """The size of the kept set, and its first ids with their probabilities."""
    result = sampler.logprobs(logits, -1, top_n=top_n, **settings)
    ids, logprobs = (np.ravel(part.tolist()) for part in (result.top_ids, result.top_logprobs))
    return result.kept.item(), ids, np.exp(logprobs)


def _cuts(logits: Any, settings: Mapping[str, Any]) -> dict[str, int]:
    """How many tokens each filter that is on lets through."""
    cuts = {}
    for name, (off, *_) in _CUTS.items():
        if settings.get(name) not in (None, off):
            before = _BEFORE_TOP_P[settings.get("order") or "joint"] if name == "top_p" else ()
            alone = {k: v for k, v in settings.items() if k not in _CUTS or k in (name, *before)}
            cuts[name] = _scores(logits, 0, alone)[0]
    return cuts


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
    kept, _, after = _scores(logits, top_n, filters)
    if not kept:
        raise ValueError("logits hold NaN or +inf, or no token that can be kept")
    numbers = (*_CUTS, "temperature")
    for name in numbers:  # the one row's setting may come in a list or an array
        if filters.get(name) is not None:
            filters[name] = as_numpy(filters[name], name).item()
    edits = {k: v for k, v in filters.items() if k not in numbers}
    ids = _scores(logits, top_n, edits)[1]
    ids = ids[ids >= 0].tolist()
    before = np.exp([sampler.logprobs(logits, token).logprob.item() for token in ids])

    if ax is None:
        ax = plt.figure(figsize=(7, 1.2 + 0.24 * len(ids)), layout="constrained").add_subplot()
    places = np.arange(len(ids))
    ax.barh(places, before, 0.8, color="#c4c9d0", label="before")
    ax.barh(places, after[: len(ids)], 0.4, color="#0072b2", label="after")
    for name, count in _cuts(logits, filters).items():
        _, color, dashes = _CUTS[name]
        label = f"{name}={filters[name]:g} keeps {count:,}"
        ax.axhline(count - 0.5, color=color, linestyle=dashes, linewidth=1.8, label=label)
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

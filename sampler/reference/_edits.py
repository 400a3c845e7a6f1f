"""What happens to a row's logits before its filters. Each operation rounds to float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._settings import Ids, Reals, Settings

Floats = NDArray[np.float32]

# tanh(z) / z is the quotient of these polynomials in z^2, for z up to 9. Highest powers come first.
TANH_NUMERATOR = "0x1.cd157ep-27 0x1.5aa1dap-16 0x1.ca9e12p-9 0x1.121a8p-3 1"
TANH_DENOMINATOR = "0x1.a3007ep-21 0x1.591626p-12 0x1.a82f0ap-6 0x1.de628ep-2 1"


@np.errstate(all="ignore")
def softcapped(row: Floats, cap: float) -> Floats:
    """cap * tanh(row / cap), by the steps that define its bits. Infinities stay."""
    if not cap:
        return row
    square = np.minimum(np.square(row / np.float32(cap)), np.float32(81))
    above, below = (
        np.polyval(np.array([*map(float.fromhex, each.split())], np.float32), square)
        for each in (TANH_NUMERATOR, TANH_DENOMINATOR)
    )
    return np.where(np.isfinite(row), np.clip(row * (above / below), -cap, cap), row)


def biased(row: Floats, settings: Settings) -> Floats:
    """Of a repeated id, the last value counts."""
    if settings.bias is None or settings.bias_ids is None:
        return row.copy() if settings.bias is None else row + settings.bias
    last_values = dict(zip(settings.bias_ids.tolist(), settings.bias, strict=True))
    last_values.pop(-1, None)
    row = row.copy()
    row[list(last_values)] += np.array(list(last_values.values()), np.float32)
    return row


def recent(settings: Settings, window: int) -> tuple[Ids, int]:
    """The last tokens of the history and the draft, and how many of them are the prompt's."""
    history = settings.history[: settings.history_length]
    history = history[: np.flatnonzero(history >= 0).max(initial=-1) + 1]  # without its padding
    tokens = np.append(history, settings.drafted)
    first = 0 if window == -1 else max(tokens.size - window, 0)
    return tokens[first:], max(min(settings.prompt_length, history.size) - first, 0)


def penalised_tokens(settings: Settings) -> tuple[Ids, Ids]:
    """The tokens that the penalties see, and those of them that follow the prompt."""
    penalties = settings.repetition_penalty, settings.frequency_penalty, settings.presence_penalty
    tokens, prompt = recent(settings, 0 if penalties == (1, 0, 0) else settings.penalty_window)
    return tokens[tokens >= 0], tokens[prompt:][tokens[prompt:] >= 0]


def repeat_lengths(tokens: Ids) -> Ids:
    """For each place, how many of the tokens before it are the same as the very last ones."""
    lengths = np.zeros(tokens.size, np.int64)
    places = np.arange(tokens.size)
    for length in range(1, tokens.size):
        places = places[places >= length]
        places = places[tokens[places - length] == tokens[-length]]
        lengths[places] = length
        if not places.size:
            break
    return lengths


def dry_penalties(settings: Settings, size: int) -> Floats:
    """What DRY subtracts from each logit."""
    tokens, _ = recent(settings, settings.dry_window if settings.dry_multiplier else 0)
    breaks = np.isin(tokens, settings.dry_breakers) & (tokens >= 0)
    unbroken = tokens.size - 1 - np.flatnonzero(breaks).max(initial=-1)
    excess = np.minimum(repeat_lengths(tokens), unbroken) - settings.dry_allowed_length
    acts = (excess >= 0) & (tokens >= 0) & ~breaks & (np.arange(tokens.size) > 0)
    penalties = np.zeros(size)
    np.maximum.at(
        penalties, tokens[acts], settings.dry_multiplier * settings.dry_base ** excess[acts]
    )
    return np.minimum(penalties, np.finfo(np.float32).max).astype(np.float32)


def banned_by_ngram(settings: Settings) -> Ids:
    """The tokens that would complete an n-gram for the second time."""
    tokens, _ = recent(settings, settings.ngram_window if settings.no_repeat_ngram else 0)
    completing = tokens[repeat_lengths(tokens) >= settings.no_repeat_ngram - 1]
    return np.setdiff1d(completing[completing >= 0], settings.ngram_exempt)


@np.errstate(all="ignore")
def edit(logits: NDArray[Any], settings: Settings) -> Floats:
    """Apply the softcap, the bias, the penalties, DRY and the bans."""
    row = biased(softcapped(logits.astype(np.float32), settings.softcap), settings)

    seen, generated = penalised_tokens(settings)
    repetition = np.float32(settings.repetition_penalty)
    row[seen] = np.where(row[seen] > 0, row[seen] / repetition, row[seen] * repetition)
    ids, counts = np.unique(generated, return_counts=True)
    row[ids] -= np.float32(settings.frequency_penalty) * counts.astype(np.float32)
    row[ids] -= np.float32(settings.presence_penalty)

    row -= dry_penalties(settings, row.size)
    row[banned_by_ngram(settings)] = -np.inf
    if settings.allowed is not None:
        bits = settings.allowed
        if bits.dtype != bool:
            bits = (bits.astype(np.int64)[:, None] >> np.arange(32)) & 1
        row[~np.isin(np.arange(row.size), np.flatnonzero(bits))] = -np.inf
    if settings.allowed_ids is not None:
        row[~np.isin(np.arange(row.size), settings.allowed_ids)] = -np.inf
    return row


@np.errstate(all="ignore")
def slopes(logits: NDArray[Any], settings: Settings) -> Reals:
    """The derivative of each edited logit. It is 1 but for softcap and the repetition penalty."""
    row, cap, repetition = logits.astype(np.float32), settings.softcap, settings.repetition_penalty
    seen = np.isin(np.arange(row.size), penalised_tokens(settings)[0])
    is_positive = biased(softcapped(row, cap), settings) > 0
    of_cap = np.nan_to_num(1 - np.tanh(row.astype(np.float64) / cap) ** 2) if cap else 1
    return np.asarray(of_cap * np.where(seen, np.where(is_positive, 1 / repetition, repetition), 1))

"""Rows, settings and memory layouts for the tests."""

import ml_dtypes
import numpy as np
from backends import aligned_bytes

from benchmarks.inputs import SYNTHETIC

BFLOAT16 = ml_dtypes.bfloat16
FLOAT_TYPES = (np.float32, np.float16, BFLOAT16)
ORDERS = ("joint", "vllm", "transformers", "llama.cpp")
VOCABULARIES = (32_000, 50_257, 128_256, 151_936, 262_144)
LARGEST = float(np.finfo(np.float32).max)
LAST_U = 1 - 2**-53

# Where the kernels change path: the length of a row, and the size of the kept set.
EDGE_LENGTHS = [edge + step for edge in (16, 256, 2048, 4096, 8192, 32768) for step in (-1, 0, 1)]
EDGE_COUNTS = [edge + step for edge in (64, 128, 448, 512, 2048) for step in (-1, 0, 1)]


def masked_with(value):
    def make(rng, _row, length):
        logits = np.where(rng.random(length) < 0.02, rng.normal(0, 3, length), value)
        logits[rng.integers(length)] = 1
        return logits

    return make


def ulps_apart(rng, _row, length):
    return (np.float32(3).view(np.int32) + rng.integers(0, 5, length, np.int32)).view(np.float32)


def one_peak(rng, _row, length):
    """One token with about half of the weight, over a flat tail."""
    logits = rng.normal(0, 0.1, length)
    logits[rng.integers(length)] = np.log(length)
    return logits


def strided_peaks(rng, row, length):
    """Likely tokens a power of two apart, so that they share a tile or a thread."""
    logits = rng.normal(0, 1, length)
    logits[:: 16 << row % 7] += 12
    return logits


def any_exponent(rng, _row, length):
    return rng.choice([-1, 1], length) * 2 ** rng.uniform(-149, 127.9, length)


KINDS = SYNTHETIC | {
    "few-values": lambda rng, _, length: rng.integers(-2, 2, length),
    "long-runs": lambda rng, _, length: np.sort(rng.normal(0, 2, length).round()),
    "signed-zeros": lambda rng, _, length: rng.choice([0.0, -0.0, -1.0], length),
    "ulps-apart": ulps_apart,
    "tiny-spread": lambda rng, _, length: rng.normal(0, 1e-6, length),
    "denormal": lambda rng, _, length: rng.normal(0, 1e-42, length),
    "huge-spread": lambda rng, _, length: rng.normal(0, 1e3, length),
    "whole-range": lambda rng, _, length: rng.uniform(-LARGEST, LARGEST, length),
    "any-exponent": any_exponent,
    "far-above-0": lambda rng, _, length: rng.normal(3e4, 3, length),
    "far-below-0": lambda rng, _, length: rng.normal(-1e6, 3, length),
    "masked-1e9": masked_with(-1e9),
    "masked-lowest": masked_with(-LARGEST),
    "half-masked": lambda rng, _, length: np.where(
        np.arange(length) < length // 2, -np.inf, rng.normal(0, 2, length)
    ),
    "one-peak": one_peak,
    "strided-peaks": strided_peaks,
}

FILTERS = [
    {"temperature": 0},
    {},
    {"temperature": 0.7},
    {"top_k": 1},
    {"top_k": 50},
    {"top_k": 50, "top_p": 0.9},
    {"top_k": 1000, "temperature": 1.5},
    {"top_p": 0.95},
    {"top_p": 0.5, "temperature": 2},
    {"min_p": 0.05},
    {"min_p": 1e-4, "top_p": 0.99, "temperature": 0.8},
    {"top_k": 20_000, "top_p": 0.97, "min_p": 1e-6, "temperature": 1.2},
]
FILTERS_OFF = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}


@np.errstate(over="ignore")
def rows(kind, rng, count, length, dtype=np.float32):
    """`count` rows of one kind. Values too large for `dtype` become its largest."""
    logits = np.array([KINDS[kind](rng, row, length) for row in range(count)], np.float32)
    limit = float(ml_dtypes.finfo(dtype).max)
    logits = np.where(np.isinf(logits), logits, logits.clip(-limit, limit))
    return logits.astype(dtype).reshape(count, length)


def by_row(filters):
    """A list of rows' filters, as the arguments of one call."""
    return {
        name: np.array([row.get(name, off) for row in filters], type(off))
        for name, off in FILTERS_OFF.items()
    }


def bitmask(allowed):
    """Booleans `[..., V]` as a grammar mask."""
    padding = [(0, 0)] * (allowed.ndim - 1) + [(0, -allowed.shape[-1] % 32)]
    return np.packbits(np.pad(allowed, padding), axis=-1, bitorder="little").view(np.int32)


def laid_out(array, *, shift=0, step=1, padding=0, axes=None, flip=False, byte_shift=0):
    """The same values in another layout.

    The array starts `shift` elements and `byte_shift` bytes past an aligned address. Elements are
    `step` apart and rows have `padding` more; `axes` lists the axes from slowest to fastest, and
    `flip` runs the first of them backwards.
    """
    axes = list(range(array.ndim) if axes is None else axes)
    *outer, inner = array.transpose(axes).shape
    shape = (*outer, inner * abs(step) + padding)
    start = shift * array.itemsize + byte_shift
    memory = aligned_bytes(start + int(np.prod(shape)) * array.itemsize)
    view = np.ndarray(shape, array.dtype, memory, start)[..., : inner * abs(step)][..., ::step]
    view = (view[::-1] if flip else view).transpose(np.argsort(axes))
    view[...] = array
    return view


LAYOUTS = {
    "shifted": {"shift": 1},
    "padded": {"shift": 3, "padding": 5},
    "record-field": {"shift": 1, "step": 3},
    "reversed": {"step": -1},
    "rows-reversed": {"flip": True, "padding": 1},
    "columns": {"axes": (1, 0)},
    "odd-bytes": {"byte_shift": 1},
}

EDITS = ("dense bias", "sparse bias", "penalties", "mask")


def random_edits(rng, names, count, length, history=2048):
    """Ids favour the start of the vocabulary, so they repeat and meet likely tokens."""

    def ids(width):
        return (length ** rng.random((count, width))).astype(np.int64) - rng.integers(1, 3, width)

    edits = {}
    if "dense bias" in names:
        edits["bias"] = rng.normal(0, 2, (count, length)).astype(np.float32)
    elif "sparse bias" in names:
        edits |= {"bias": rng.normal(0, 5, (count, 100)), "bias_ids": ids(100)}
    if "penalties" in names:
        edits |= {
            "history": ids(history),
            "history_length": rng.integers(history // 2, history + 1, count),
            "prompt_length": rng.integers(0, history // 2 + 1, count),
            "repetition_penalty": rng.uniform(0.7, 1.6, count),
            "frequency_penalty": rng.uniform(-0.02, 0.2, count),
            "presence_penalty": rng.uniform(-1, 1, count),
        }
    if "mask" in names:
        edits["allowed"] = bitmask(
            rng.random((count, length)) < rng.choice([0.05, 0.9], (count, 1))
        )
    return edits

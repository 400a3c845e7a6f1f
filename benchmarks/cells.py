"""What is timed: a cell is one call on one input, and a grid is a list of cells."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from .inputs import HOSTILE, MODELS


class Filters(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    order: str = "joint"

    def keywords(self) -> dict[str, Any]:
        """The settings that are switched on, as a caller would pass them."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}

    def stages(self) -> list[tuple[str, Any]]:
        """The same filtering as a chain of steps, each of which sees only what the last kept."""
        names = {
            "joint": ("temperature", "top_p", "top_k", "min_p"),
            "vllm": ("temperature", "min_p", "top_k", "top_p"),
            "transformers": ("temperature", "top_k", "top_p", "min_p"),
            "llama.cpp": ("top_k", "top_p", "min_p", "temperature"),
        }[self.order]
        active = self.keywords()
        return [(name, active[name]) for name in names if name in active]


FILTERS = {
    "plain": Filters(),
    "greedy": Filters(temperature=0.0),
    "t0.8": Filters(temperature=0.8),
    "k50-p0.9": Filters(top_k=50, top_p=0.9, order="transformers"),
    "k50-p0.9-vllm": Filters(top_k=50, top_p=0.9, order="vllm"),
    "k50-p0.9-llama": Filters(top_k=50, top_p=0.9, order="llama.cpp"),
    "k50-p0.9-joint": Filters(top_k=50, top_p=0.9),
    "k1000": Filters(top_k=1000),
    "k1000-p0.9": Filters(top_k=1000, top_p=0.9, order="transformers"),
    "p0.95": Filters(top_p=0.95),
    "minp0.05": Filters(min_p=0.05),
    "k2": Filters(top_k=2),
    "k300": Filters(top_k=300),
    "k20000": Filters(top_k=20_000),
    "t0.2": Filters(temperature=0.2),
    "t2": Filters(temperature=2.0),
    "t2-p0.95": Filters(temperature=2.0, top_p=0.95),
}
# The rows of a "mixed" batch take these in turn.
MIXED = ("greedy", "t0.8", "k50-p0.9-joint", "k1000", "p0.95", "minp0.05")
# On a GPU, where a cell's settings lie if they are not scalars: one to a row, in that memory.
PLACES = ("device", "pinned")
MAIN = (*MIXED, "k50-p0.9")
ORDERS = ("k50-p0.9-vllm", "k50-p0.9-llama")
UNUSUAL = ("k2", "k300", "k20000", "t0.2", "t2", "t2-p0.95")

DENSE = ("emit_dist", "masked_probs", "mask_logits")
SOFTMAXES = ("softmax", "log_softmax")
VERIFIERS = ("verify_draft", "verify_draft_probs", "verify_tree")
VOCABULARIES = (32_000, 50_257, 128_256, 151_936, 262_144)


@dataclass(frozen=True)
class Cell:
    function: str = "sample"
    input: str = "stand-in"
    vocabulary: int = 128_256
    batch: int = 1
    dtype: str = "float32"
    setting: str = "plain"
    interface: str = "numpy"

    def groups(self) -> list[tuple[slice, Filters]]:
        """Each distinct setting of the batch, with the rows that have it."""
        names = MIXED if self.setting == "mixed" else (self.setting,)
        return [(slice(i, None, len(names)), FILTERS[name]) for i, name in enumerate(names)]

    def row_filters(self) -> list[Filters]:
        groups = self.groups()
        return [groups[row % len(groups)][1] for row in range(self.batch)]


AXES = tuple(field.name for field in fields(Cell))


def cross(**axes: Any) -> Iterator[Cell]:
    """Every combination of the axes, each one value or a tuple. A model sets its own vocabulary."""
    choices = [value if isinstance(value, tuple) else (value,) for value in axes.values()]
    for values in product(*choices):
        chosen = dict(zip(axes, values, strict=True))
        if model := MODELS.get(chosen.get("input", "")):
            chosen["vocabulary"] = model.vocabulary
        cell = Cell(**chosen)
        if cell.setting != "mixed" or cell.batch >= len(MIXED):
            yield cell


def attention_rows(lengths: tuple[int, ...], elements: int, **axes: Any) -> Iterator[Cell]:
    for length in lengths:
        yield from cross(
            function=SOFTMAXES, input="flat", vocabulary=length, batch=elements // length, **axes
        )


def default_grid() -> Iterator[Cell]:
    """Every axis is varied, most of them one at a time around V = 128,256."""
    both = ("float32", "bfloat16")
    model = ("gpt2", "stand-in")
    yield from cross(input=(*model, "flat", "wide"), setting=MAIN, dtype=both)
    yield from cross(input=model, setting=ORDERS)
    yield from cross(input="xlm-roberta", setting=MAIN)
    yield from cross(input=HOSTILE, setting=MAIN)
    yield from cross(vocabulary=VOCABULARIES, setting=MAIN)
    yield from cross(input=(*model, "flat"), batch=64, setting=(*MAIN, "mixed"))
    yield from cross(batch=1024, vocabulary=32_000, dtype=both, setting=("k50-p0.9", "mixed"))
    yield from cross(interface="torch", dtype=both, setting=("greedy", "k50-p0.9", "p0.95"))
    yield from cross(function=DENSE, input=(*model, "flat"), setting=MAIN)
    yield from cross(function=DENSE, batch=64, dtype=both, setting=("k50-p0.9", "mixed"))
    yield from cross(function=SOFTMAXES, vocabulary=(32_000, 128_256), batch=(1, 64), dtype=both)
    yield from attention_rows((16, 64, 512, 4096), 1 << 18, dtype=both)
    serving = ("greedy", "t0.8", "k50-p0.9", "p0.95")
    yield from cross(function=("edits", "step"), input=model, setting=serving)
    yield from cross(function="logprobs", input=model, setting=("plain", "k50-p0.9"))
    yield from cross(function=VERIFIERS, batch=32, setting=serving)


def full_grid() -> Iterator[Cell]:
    yield from default_grid()
    both = ("float32", "bfloat16")
    inputs = (*MODELS, "stand-in", "flat", "wide", *HOSTILE)
    lengths = (1000, *VOCABULARIES, 1_000_000)
    settings = (*MAIN, *ORDERS, *UNUSUAL, "mixed")
    yield from cross(input=inputs, vocabulary=lengths, dtype=both, setting=settings)
    yield from cross(input=("stand-in", "flat"), batch=(8, 64, 1024), dtype=both, setting=settings)
    yield from cross(interface=("torch", "strided"), dtype=(*both, "float16"), setting=MAIN)
    yield from cross(function=DENSE, input=inputs, dtype=both, setting=MAIN)
    yield from cross(function=DENSE, vocabulary=lengths, batch=(1, 64), setting=settings)
    yield from cross(function=SOFTMAXES, vocabulary=lengths, batch=(1, 64), dtype=both)
    yield from attention_rows((16, 33, 64, 128, 256, 1000, 2048, 4096), 1 << 22, dtype=both)
    yield from cross(
        function=("edits", "step", "logprobs", *VERIFIERS),
        vocabulary=(32_000, 128_256, 262_144),
        batch=(4, 64),
        dtype=both,
        setting=MAIN,
    )


def gpu_grid() -> Iterator[Cell]:
    """The most telling cells first, since peers that compile stop when time is up."""
    both = ("bfloat16", "float32")
    tabled = ("k50-p0.9", "k50-p0.9-joint", "p0.95")
    yield from cross(setting=tabled, dtype=both, batch=(1, 8, 32, 64, 128))
    half = partial(cross, dtype="bfloat16")
    yield from half(setting=("k50-p0.9", "t0.8"), batch=(1, 8, 32, 64, 128), interface=PLACES)
    yield from half(setting="k1000-p0.9", batch=(1, 128))
    yield from half(batch=(1, 32, 1024), setting=(*MAIN, "mixed"))
    yield from half(input=("gpt2", "flat"), batch=(1, 32), setting=MAIN)
    yield from half(function=DENSE, batch=(1, 32, 256), setting=("k50-p0.9", "p0.95"))
    yield from cross(function=SOFTMAXES, batch=(1, 32, 256), dtype=both)
    yield from attention_rows((16, 128, 1024, 4096), 1 << 25, dtype="bfloat16")
    yield from half(vocabulary=VOCABULARIES, batch=(1, 128), setting="k50-p0.9")
    yield from half(function=("edits", "step", *VERIFIERS), batch=32, setting=("k50-p0.9", "t0.8"))
    yield from half(input=HOSTILE, batch=32, setting=("k50-p0.9", "k1000", "p0.95"))


def model_grid() -> Iterator[Cell]:
    yield from cross(setting="k50-p0.9", dtype=("bfloat16", "float32"), batch=(1, 8, 32, 64, 128))


def sweep_grid() -> Iterator[Cell]:
    axes = {
        "vocabulary": (32_000, 128_256),
        "dtype": ("bfloat16", "float32"),
        "batch": (1, 4, 8, 16, 32, 64, 128, 512),
    }
    yield from cross(setting=("k50-p0.9", "p0.95"), **axes)
    yield from cross(function="softmax", **axes)

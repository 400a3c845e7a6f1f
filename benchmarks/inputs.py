"""The logits that are timed: real, stand-in, flat, wide and hostile rows."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE = Path(__file__).parent / ".cache"
DISTINCT_ROWS = 16
DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


class Model(NamedTuple):
    repository: str
    vocabulary: int
    masked: bool = False


MODELS = {
    "gpt2": Model("openai-community/gpt2", 50_257),
    "smollm2": Model("HuggingFaceTB/SmolLM2-135M-Instruct", 49_152),
    "xlm-roberta": Model("FacebookAI/xlm-roberta-base", 250_002, masked=True),
}
MODEL_LIKE = (*MODELS, "stand-in")
HOSTILE = ("equal", "ascending", "descending", "sparse")

TEXT = (
    "The harbour was quiet when the last ferry came in. Two men unloaded crates of oranges while "
    "the captain wrote up her log, and nobody noticed that the lighthouse had gone dark. By "
    "morning the whole town had a theory. The baker blamed the storm, the mayor blamed the "
    "government, and the keeper, who had worked there for thirty years, said nothing at all."
)


def run_model(model: Model) -> Array:
    """A model's logits for the next word at evenly spaced places in TEXT."""
    import torch
    import transformers

    loader = (
        transformers.AutoModelForMaskedLM if model.masked else transformers.AutoModelForCausalLM
    )
    network = loader.from_pretrained(model.repository, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.repository)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    places = torch.linspace(4, ids.shape[1] - 3, DISTINCT_ROWS).long()
    rows = torch.arange(DISTINCT_ROWS)
    with torch.no_grad():
        if model.masked:
            ids = ids.repeat(DISTINCT_ROWS, 1)
            ids[rows, places] = tokenizer.mask_token_id
            return np.array(network(ids).logits[rows, places].numpy())
        return np.array(network(ids).logits[0, places].numpy())


def model_file(name: str) -> Path:
    return CACHE / f"{name}.npy"


def model_rows(name: str) -> Array:
    if not model_file(name).exists():
        CACHE.mkdir(exist_ok=True)
        np.save(model_file(name), run_model(MODELS[name]))
    return np.asarray(np.load(model_file(name)))


def stand_in(rng: np.random.Generator, row: int, length: int) -> Array:
    """20 - a ln(rank) + noise, with likely tokens bunched at low ids as in a BPE vocabulary."""
    # Golden-ratio steps spread any first few rows over the whole range of slopes.
    slope = 1.2 + 1.4 * ((0.5 + 0.618034 * row) % 1)
    log_rank = np.log(np.arange(1, length + 1))
    logits = 20 - slope * log_rank + rng.normal(0, 0.3, length)
    return np.asarray(logits[np.argsort(log_rank + rng.normal(0, 2, length))])


def sparse(rng: np.random.Generator, _row: int, length: int) -> Array:
    logits = np.full(length, -np.inf)
    finite = rng.choice(length, max(1, length // 1000), replace=False)
    logits[finite] = rng.normal(0, 1, finite.size)
    return logits


SYNTHETIC: dict[str, Callable[[np.random.Generator, int, int], Array]] = {
    "stand-in": stand_in,
    "flat": lambda rng, _, length: rng.normal(0, 1, length),
    "wide": lambda rng, _, length: rng.normal(0, 5, length),
    "equal": lambda _rng, _, length: np.ones(length),
    "ascending": lambda _rng, _, length: np.linspace(-4, 4, length),
    "descending": lambda _rng, _, length: np.linspace(4, -4, length),
    "sparse": sparse,
}


@lru_cache(maxsize=16)
def distinct_rows(name: str, length: int) -> Array:
    if name in MODELS:
        return model_rows(name)
    rng = np.random.default_rng(length)
    rows = [SYNTHETIC[name](rng, row, length) for row in range(DISTINCT_ROWS)]
    return np.array(rows, dtype=np.float32)


@lru_cache(maxsize=8)
def logits(name: str, length: int, batch: int, dtype: str, first_row: int = 0) -> Array:
    """`batch` rows, cycling through the input's distinct ones from `first_row`."""
    rows = distinct_rows(name, length).astype(DTYPES[dtype])
    return rows[(first_row + np.arange(batch)) % DISTINCT_ROWS]

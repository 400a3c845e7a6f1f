"""transformers' logits warpers and `torch.multinomial`, as `generate` runs them."""

from functools import cache, partial
from typing import Any

import torch
import transformers

from ..calls import Arguments, Call, to_torch
from ..cells import DENSE, Cell, Filters
from .pytorch import by_group

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


@cache
def warpers(filters: Filters) -> list[Any]:
    filters = Filters(top_k=1) if filters.temperature == 0 else filters
    return [WARPERS[name](value) for name, value in filters.stages()]


def run(function: str, logits: torch.Tensor, filters: Filters) -> Any:
    scores = logits.float()
    if function == "sample" and filters.temperature == 0:
        return scores.argmax(-1)
    for warper in warpers(filters):
        scores = warper(None, scores)
    if function == "mask_logits":
        return scores
    probs = scores.softmax(-1)
    if function == "masked_probs":
        return probs
    tokens = torch.multinomial(probs, 1)[:, 0]
    return tokens if function == "sample" else (tokens, probs)


def prepare(cell: Cell, given: Arguments) -> Call | None:
    if cell.function not in ("sample", *DENSE):
        return None
    return partial(by_group, cell, to_torch(given)["logits"], partial(run, cell.function))

"""Gives `top_ids` the form of `torch.topk`'s, which the engines expect."""

import torch
from torch import Tensor


def without_padding(top_ids: Tensor) -> Tensor:
    """Replaces each -1 with an id of its own that is not kept.

    The engines key logprobs by id, so a repeated id would overwrite a real one with -inf.
    """
    width = top_ids.shape[-1]
    taken = top_ids.new_zeros((len(top_ids), width + 1))
    taken.scatter_(-1, top_ids.where(top_ids >= 0, width).clamp_(max=width), 1)
    # A padded row lists all that it keeps, so there are enough free ids to fill its end.
    return top_ids.where(top_ids >= 0, torch.argsort(taken[:, :width], descending=True))

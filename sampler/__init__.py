"""Fused token sampling for language models, with the same bits on CUDA GPUs and on CPUs."""

from ._core import (
    DLPackArray,
    get_num_threads,
    info,
    log_softmax,
    logprobs,
    mask_logits,
    masked_probs,
    sample,
    set_num_threads,
    softmax,
    verify_draft,
)
from ._plot import plot
from ._results import Logprobs, Verified

__all__ = [
    "DLPackArray",
    "Logprobs",
    "Verified",
    "get_num_threads",
    "info",
    "log_softmax",
    "logprobs",
    "mask_logits",
    "masked_probs",
    "plot",
    "sample",
    "set_num_threads",
    "softmax",
    "verify_draft",
]

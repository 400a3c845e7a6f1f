"""Fused token sampling for language models, with the same bits on CUDA GPUs and on CPUs."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

# In a checkout this folder hides the installed package, and only that one holds `_core`.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = "0.2.0.dev0"

from ._breakers import breaker_ids
from ._core import (
    DLPackArray,
    get_num_threads,
    info,
    log_softmax,
    logprobs,
    logprobs_backward,
    mask_logits,
    masked_probs,
    sample,
    set_num_threads,
    softmax,
    step,
    verify_draft,
    verify_tree,
)
from ._paths import get_include, get_library
from ._plot import plot
from ._requests import Requests
from ._results import Logprobs, Step, Verified, VerifiedTree
from ._trees import parents_from_links

__all__ = [
    "DLPackArray",
    "Logprobs",
    "Requests",
    "Step",
    "Verified",
    "VerifiedTree",
    "breaker_ids",
    "get_include",
    "get_library",
    "get_num_threads",
    "info",
    "log_softmax",
    "logprobs",
    "logprobs_backward",
    "mask_logits",
    "masked_probs",
    "parents_from_links",
    "plot",
    "reference",
    "sample",
    "set_num_threads",
    "softmax",
    "step",
    "verify_draft",
    "verify_tree",
]

if TYPE_CHECKING:
    from . import reference
else:
    # Few programs use the reference, and it takes longer to import than all the rest.
    def __getattr__(name):
        if name == "reference":
            return importlib.import_module(".reference", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

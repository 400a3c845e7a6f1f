"""An SGLang sampling back end: `--sampling-backend fused`.

SGLang loads this module in every process, wanted or not, so the back end is imported on use.
"""

import os
from typing import Any

__all__ = ["register"]


def _create() -> Any:
    from ._sglang_sampler import FusedSampler

    return FusedSampler()


def register() -> None:
    """The `sglang.srt.plugins` entry point."""
    from sglang.srt.layers.sampler import register_sampler_backend

    register_sampler_backend("fused", _create)
    # On the CPU and for deterministic inference SGLang overrides any choice with "pytorch".
    if os.environ.get("SAMPLER_SGLANG") == "1":
        register_sampler_backend("pytorch", _create)

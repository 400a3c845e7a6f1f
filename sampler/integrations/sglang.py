"""An SGLang sampling back end: `--sampling-backend fused`.

SGLang loads this module in every process, wanted or not, so the back end is imported on use.
"""

import os
from importlib.metadata import version
from typing import Any

__all__ = ["register"]

KNOWN_RELEASE = "1.0"


def _create() -> Any:
    """Runs as a model is loaded. SGLang would only log an error from `register`."""
    found = version("sglang")
    refusal = RuntimeError(
        f"sampler's back end knows the internals of SGLang {KNOWN_RELEASE}, but not those of this "
        f"SGLang {found}. Install sglang=={KNOWN_RELEASE}.*, or choose another sampling back end "
        "and unset SAMPLER_SGLANG."
    )
    if not found.startswith(f"{KNOWN_RELEASE}."):
        raise refusal
    try:
        from . import _sglang_hooks
        from ._sglang_sampler import FusedSampler
    except ImportError as error:
        raise refusal from error
    if not _sglang_hooks.fit():
        raise refusal
    _sglang_hooks.install()
    return FusedSampler()


def register() -> None:
    """The `sglang.srt.plugins` entry point."""
    from sglang.srt.layers.sampler import register_sampler_backend

    register_sampler_backend("fused", _create)
    # On the CPU and for deterministic inference SGLang overrides any choice with "pytorch".
    if os.environ.get("SAMPLER_SGLANG") == "1":
        register_sampler_backend("pytorch", _create)

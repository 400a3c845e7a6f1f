"""An opt-in vLLM plug-in: with SAMPLER_VLLM=1, vLLM samples and verifies drafts with our calls.

vLLM loads this module in every process, wanted or not, so it imports vLLM only if opted in.
"""

import inspect
import os
from collections.abc import Iterator
from functools import wraps
from importlib.metadata import version
from typing import Any

from ._internals import overrides_fit

__all__ = ["enable", "register"]

KNOWN_RELEASE = "0.36"


def register() -> None:
    """The `vllm.general_plugins` entry point."""
    choice = os.environ.get("SAMPLER_VLLM") or "0"
    if choice not in ("0", "1"):
        raise ValueError(f"SAMPLER_VLLM must be 0 or 1, not {choice!r}")
    if choice == "1":
        enable()


def enable() -> None:
    """Makes the samplers that this process creates from now on use ours."""
    found = version("vllm")
    refusal = RuntimeError(
        f"sampler's plug-in knows the internals of vLLM {KNOWN_RELEASE}, but not those of this "
        f"vLLM {found}. Install vllm=={KNOWN_RELEASE}.*, or unset SAMPLER_VLLM."
    )
    if not found.startswith(f"{KNOWN_RELEASE}."):
        raise refusal
    classes = dict(_stock_classes())
    if not all(overrides_fit(stock, ours, ours.OVERRIDES) for stock, ours in classes.items()):
        raise refusal
    for stock, ours in classes.items():
        _adopt_instances(stock, ours)


def _stock_classes() -> Iterator[tuple[Any, Any]]:
    """This platform's classes, each with the mixin that overrides it."""
    from vllm.platforms import current_platform

    if current_platform.is_cpu():
        # As vLLM's CPU worker does first: the samplers must import the helpers that this replaces.
        import vllm.v1.worker.cpu.shm  # noqa: F401
    from vllm.v1.worker.gpu.sample.sampler import Sampler
    from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

    from ._vllm_sampler import FusedSampler
    from ._vllm_verifier import FusedVerifier

    yield Sampler, FusedSampler
    yield RejectionSampler, FusedVerifier
    if not current_platform.is_cuda_alike():
        from vllm.v1.worker.cpu.sampler import CPUSampler

        yield CPUSampler, FusedSampler


def _adopt_instances(stock: Any, mixin: Any) -> None:
    """vLLM has no registry of samplers, so each instance changes class once it is built."""
    construct = inspect.unwrap(stock.__init__)
    ours = type(mixin.__name__, (mixin, stock), {"stock_module": inspect.getmodule(stock)})

    @wraps(construct)
    def construct_and_adopt(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        if type(self) is stock:  # a subclass, such as the watermarking one, has its own draw
            self.__class__ = ours

    stock.__init__ = construct_and_adopt

"""The GPU rivals. All but Cake are timed on their whole route from logits, softmax included."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch

from ..calls import SEED, Arguments, Call
from ..cells import FILTERS, Cell
from ..peers import Prepare, pytorch
from . import cake
from .driver import launcher


def eager(cell: Cell, given: Arguments) -> Call | None:
    return partial(pytorch.compute, cell, given) if pytorch.can_do(cell) else None


def compiled(cell: Cell, given: Arguments) -> Call | None:
    if not pytorch.can_do(cell):
        return None
    torch.compiler.reset()  # past a few recompilations of one function, dynamo gives up
    backend = "inductor" if given["logits"].is_cuda else "eager"
    function = torch.compile(pytorch.compute, fullgraph=True, dynamic=False, backend=backend)
    return partial(function, cell, given)


def flashinfer(module: str, cell: Cell, given: Arguments) -> Call | None:
    if cell.setting in ("mixed", "greedy"):
        return None
    library, logits = import_module(module), given["logits"]
    temperature, k, p, min_p, order = FILTERS[cell.setting]
    probs = partial(library.softmax, logits, temperature)
    if cell.function == "softmax":
        return probs
    if cell.function == "masked_probs" and k and p < 1 and order != "joint":
        return lambda: library.top_p_renorm_probs(library.top_k_renorm_probs(probs(), k), p)
    if cell.function == "masked_probs" and p < 1 and not k:
        return lambda: library.top_p_renorm_probs(probs(), p)
    if cell.function != "sample":
        return None
    if k and p < 1 and order != "joint":
        return partial(library.top_k_top_p_sampling_from_logits, logits, k, p)
    name, values = (
        ("top_k_top_p_sampling_from_probs", (k, p, None, "joint")) if k and p < 1
        else ("top_k_sampling_from_probs", (k,)) if k
        else ("top_p_sampling_from_probs", (p,)) if p < 1
        else ("min_p_sampling_from_probs", (min_p,)) if min_p
        else ("sampling_from_probs", ())
    )  # fmt: skip
    return lambda: getattr(library, name)(probs(), *values)


def cake_alone(cell: Cell, given: Arguments) -> Call | None:
    """From float32 probabilities that are already there, which is Cake's own best case."""
    if not cake.kernels_for(cell):
        return None
    probs = given["logits"].float().softmax(-1)
    held = [torch.zeros(len(probs), dtype=torch.int32, device=probs.device), probs]

    def allocate(size: int) -> int:
        held.append(torch.zeros(size, dtype=torch.uint8, device=probs.device))
        return held[-1].data_ptr()

    launches = [
        launcher(kernel.cubin, *kernel[:5], packed, starts_early=kernel.flags is None)
        for kernel, packed in cake.launches(cell, probs.data_ptr(), held[0].data_ptr(), allocate)
    ]

    def call() -> torch.Tensor:
        for launch in launches:
            launch()
        return held[0]

    return call


def vllm(cell: Cell, given: Arguments) -> Call | None:
    if cell.function != "sample" or cell.setting == "mixed":
        return None
    temperature, k, p, min_p, order = FILTERS[cell.setting]
    if min_p or (k and p < 1 and order == "joint"):
        return None
    logits = given["logits"]
    mask = import_module("vllm.v1.sample.ops.topk_topp_sampler").apply_top_k_top_p
    gumbel = import_module("vllm.v1.worker.gpu.sample.gumbel")
    column = partial(torch.full, (len(logits),), device=logits.device)
    ks, ps = column(k, dtype=torch.int32) if k else None, column(p) if p < 1 else None
    rows = torch.arange(len(logits), device=logits.device)
    draw = (rows, column(temperature), column(SEED), rows)

    def call() -> object:
        # vLLM masks a float32 copy in place.
        kept = mask(logits.to(torch.float32, copy=True), ks, ps) if k or p < 1 else logits
        return gumbel.gumbel_sample(kept, *draw, apply_temperature=True, is_drafting=False)

    return call


def compiling_peers(rehearse: bool) -> Iterator[tuple[str, Prepare]]:
    """The installed peers that build their kernels on first use."""
    if rehearse:  # the same signatures, on the CPU
        yield "FlashInfer", partial(flashinfer, "sampler.integrations.flashinfer")
    elif find_spec("flashinfer"):
        yield "FlashInfer", partial(flashinfer, "flashinfer.sampling")
    if find_spec("vllm"):
        yield "vLLM", vllm
    yield "torch.compile", compiled

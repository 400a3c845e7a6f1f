"""Times each adapter's sampling step beside its framework's own, on the CPU.

Run it in an environment that has the framework.
"""

import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sampler

from . import engines
from .calls import SEED, Call, arguments, to_torch
from .cells import FILTERS, Cell
from .checks import check
from .results import Figure, Result, Run, describe_machine
from .timing import median_microseconds

SECONDS = 0.3
BATCHES = (1, 64)
SETTINGS = ("greedy", "t0.8", "k50-p0.9", "p0.95")
ADAPTER_MICROSECONDS = 20
NEW_TOKENS = 32

# The adapter's step and the framework's own, each from logits to tokens.
Steps = Callable[[Cell, Tensor], tuple[Call, Call]]


def transformers_steps(cell: Cell, logits: Tensor) -> tuple[Call, Call]:
    from sampler.integrations._transformers_draw import FilterProcessor, PlainDraw

    from .peers import warpers

    filters = FILTERS[cell.setting]
    draw = PlainDraw([], lambda count: (SEED, 0), keeps_scores=False)
    draw.filter = FilterProcessor(**filters.keywords())

    def ours() -> Tensor:
        return torch.multinomial(torch.nn.functional.softmax(draw(logits, logits), -1), 1)[:, 0]

    return ours, partial(warpers.run, "sample", logits, filters)


def sglang_steps(cell: Cell, logits: Tensor) -> tuple[Call, Call]:
    batch = engines.SglangBatch([f.keywords() for f in cell.row_filters()], cell.vocabulary)
    ours, stock = (engines.sglang_sampler(backend) for backend in ("fused", "pytorch"))
    scratch = logits.clone()  # the stock sampler overwrites its logits
    return lambda: batch.run(ours, logits)[0], lambda: batch.run(stock, scratch.copy_(logits))[0]


def vllm_steps(cell: Cell, logits: Tensor) -> tuple[Call, Call]:
    """vLLM's own CPU draw is not in its PyPI wheel, so its step ends with the filters."""
    import vllm.v1.worker.cpu.shm  # noqa: F401  # see engines.VllmBatch

    from sampler.integrations.vllm import enable

    enable()
    batch = engines.VllmBatch("cpu", [f.keywords() for f in cell.row_filters()], cell.vocabulary)
    inputs = batch.inputs()

    def stock() -> Any:
        return batch.sampler.apply_sampling_params(logits, *inputs).argmax(-1)

    return lambda: batch.sampler.sample(logits, *inputs)[0], stock


FRAMEWORKS: dict[str, tuple[Steps, int]] = {
    "transformers": (transformers_steps, 10),
    "sglang": (sglang_steps, 3),
    "vllm": (vllm_steps, 3),
}


def compare(framework: str) -> Iterator[Result]:
    steps, factor = FRAMEWORKS[framework]
    for batch in BATCHES:
        for setting in SETTINGS:
            joint = framework == "sglang" and setting == "k50-p0.9"
            cell = Cell(batch=batch, setting=setting + "-joint" * joint, interface=framework)
            logits = to_torch(arguments(cell))["logits"]
            ours, stock = steps(cell, logits)
            check("the adapter", cell, ours())
            check(framework, cell, stock())
            time, rival, floor = (
                median_microseconds([call], SECONDS)
                for call in (ours, stock, partial(logits.numpy().argmax, -1))
            )
            result = Result(cell, time, floor, {framework: rival})
            result.require_speedup(factor, framework)
            yield result


def adapter_time(framework: str) -> Figure:
    """On a row this short, a step is all overhead, our own call's included."""
    cell = Cell(vocabulary=32, setting="k2")
    step = FRAMEWORKS[framework][0](cell, to_torch(arguments(cell))["logits"])[0]
    time = median_microseconds([step], SECONDS)
    return Figure(f"{framework} adapter, one step on a row of 32", time, "us", ADAPTER_MICROSECONDS)


def generation_rates() -> Iterator[Figure]:
    """Whole GPT-2 generation, which should be no slower than with transformers' own sampling."""
    import transformers

    from sampler.integrations.transformers import generate

    model: Any = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    options = {"do_sample": True, "top_k": 50, "top_p": 0.9, "pad_token_id": 50256}
    for batch in (1, 16):
        prompts = torch.tensor([[464, 3139, 286]] * batch)
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        run = partial(model.generate, prompts, **lengths, **options)
        ours, stock = (
            batch * NEW_TOKENS / statistics.median(timeit.repeat(call, number=1, repeat=3))
            for call in (partial(run, custom_generate=generate), run)
        )
        name = f"GPT-2 generation at batch {batch} (the target is transformers' own rate)"
        yield Figure(name, ours, "tokens/s", stock, higher_is_better=True)


def measure(framework: str) -> Run:
    sampler.set_num_threads(1)
    torch.set_num_threads(1)
    run = Run(
        describe_machine("torch", framework), [*compare(framework)], [adapter_time(framework)]
    )
    if framework == "transformers":
        run.figures += generation_rates()
    return run

"""Times `step`, the fused forward and backward pass, and `Requests.step`, each beside its peers.

python -m benchmarks.training [--device cuda]
"""

import argparse
import ctypes
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sampler

from . import inputs, timing
from .overheads import peak_bytes
from .results import Figure, Run, describe_machine

V = 128_256
ROUNDS = 9
SETTINGS: dict[str, dict[str, Any]] = {
    "t0.8": {"temperature": 0.8},
    "p0.95": {"top_p": 0.95},
    "k50-p0.9": {"top_k": 50, "top_p": 0.9},
}

Call = Callable[[], Any]


def least_microseconds(
    calls: dict[str, Call], device: str, repeats: int, rounds: int = ROUNDS
) -> dict[str, float]:
    def once_the_gpu_is_done() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    clock = time.process_time if device == "cpu" else once_the_gpu_is_done
    return timing.least_microseconds(calls, repeats, rounds, clock)


def figure(name: str, value: float, unit: str, most: float | None = None) -> Figure:
    return Figure(name, value, unit, most or 0, higher_is_better=most is None)


def model_like(rows: int, device: str) -> Tensor:
    return torch.tensor(inputs.logits("stand-in", V, rows, "float32"), device=device)


def step_against_its_halves(device: str, name: str) -> Figure:
    logits = model_like(16 if device == "cpu" else 256, device)
    settings, offsets = SETTINGS[name], itertools.count()
    tokens = sampler.sample(logits, seed=1, **settings)
    assert torch.equal(sampler.step(logits, seed=1, **settings).tokens, tokens)
    calls: dict[str, Call] = {
        "step": lambda: sampler.step(logits, seed=1, offset=next(offsets), **settings),
        "sample": lambda: sampler.sample(logits, seed=1, offset=next(offsets), **settings),
        "logprobs": lambda: sampler.logprobs(logits, tokens, emit_entropy=True, **settings),
    }
    times = least_microseconds(calls, device, 10)
    ratio = times["step"] / max(times["sample"], times["logprobs"])
    return Figure(f"step over its slower half, {name} ({times['step']:,.0f} us)", ratio, "x", 1.15)


def requests_overhead(device: str, name: str, **settings: Any) -> Figure:
    """Rows are short, so that the difference is not lost in the noise of the work."""
    batch, length, repeats = 32, 64, 20
    logits: Any = torch.randn(batch, length, device=device)
    logits = logits.numpy() if device == "cpu" else logits
    requests = sampler.Requests(length, 256, like=logits)
    slots = [requests.add([1], seed=seed, **settings) for seed in range(batch)]
    bare = {"seed": np.arange(batch), "offset": 1, "temperature": 0.8, "top_p": 0.9}
    calls: dict[str, Call] = {
        "requests": lambda: requests.step(logits, slots),
        "bare": lambda: sampler.step(logits, **bare),  # type: ignore[arg-type]
    }
    times = least_microseconds(calls, device, repeats, rounds=100)
    extra = times["requests"] - times["bare"]
    limit = 15 if len(settings) == 2 else None
    return figure(f"Requests.step over the bare call, batch 32, {name}", extra, "us", limit)


def pytorch_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    log_p = logits.log_softmax(-1, dtype=torch.float32)
    entropy = -(log_p.exp() * log_p).sum(-1)
    return (log_p.gather(-1, tokens[:, None])[:, 0] + 0.1 * entropy).sum()


def our_loss(logits: Tensor, tokens: Tensor, in_place: bool = False) -> Tensor:
    scores, entropy = sampler.logprobs(logits, tokens, emit_entropy=True, grad_in_place=in_place)
    loss: Tensor = (scores.logprob + 0.1 * entropy).sum()
    return loss


def extra_bytes(call: Call, device: str) -> int:
    """How far the call raises the peak of memory."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from the present size
    before = peak_bytes()
    call()
    return peak_bytes() - before


def forward_and_backward(device: str, dtype: torch.dtype) -> Iterator[Figure]:
    rows = 160 if device == "cpu" else 4096
    logits = model_like(16, device).to(dtype).repeat(rows // 16, 1).requires_grad_()
    tokens = sampler.sample(logits, seed=1)
    compiled = torch.compile(pytorch_loss, dynamic=False)
    # Its values after the first call are gradients, which take the same path as flat logits do.
    scratch = logits.detach().clone().requires_grad_()
    calls: dict[str, Call] = {
        "sampler": lambda: torch.autograd.grad(our_loss(logits, tokens), logits),
        "grad_in_place": lambda: torch.autograd.grad(our_loss(scratch, tokens, True), scratch),
        "PyTorch eager": lambda: torch.autograd.grad(pytorch_loss(logits, tokens), logits),
        "torch.compile": lambda: torch.autograd.grad(compiled(logits, tokens), logits),
    }
    for call in calls.values():
        torch.testing.assert_close(call(), calls["sampler"](), atol=1e-3, rtol=2**-6)
    times = least_microseconds(calls, device, 1, rounds=5)
    shape = f"{str(dtype).removeprefix('torch.')} [{rows}, {V}]"
    for name, call in calls.items():
        yield figure(f"forward and backward, {shape}, {name}", times[name] / 1e3, "ms")
        limit = {"sampler": 1.05, "grad_in_place": 0.05}.get(name)
        share = max(0, extra_bytes(call, device)) / logits.nbytes
        yield figure("    its peak memory beyond the logits", share, "x their size", limit)
    for peer, factor in (("PyTorch eager", 4), ("torch.compile", 2)):
        speedup = times[peer] / times["sampler"]
        yield Figure(f"speed-up over {peer}, {shape}", speedup, "x", factor, higher_is_better=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    device = parser.parse_args().device
    sampler.set_num_threads(1)
    torch.set_num_threads(1)
    run = Run(describe_machine("torch"))
    if device == "cuda":
        run.machine["GPU"] = torch.cuda.get_device_name()
    run.figures += [step_against_its_halves(device, name) for name in SETTINGS]
    filters = {"temperature": 0.8, "top_p": 0.9}
    run.figures += [
        requests_overhead(device, "filters", **filters),
        requests_overhead(device, "min_tokens", min_tokens=5000, stop_token_ids=[0], **filters),
        requests_overhead(device, "bad_words", bad_words=[[1, 2, 3]], **filters),
    ]
    for dtype in (torch.bfloat16, torch.float32):
        run.figures += forward_and_backward(device, dtype)
    print(run.text())


if __name__ == "__main__":
    main()

"""Sharded logits, beside an all-gather and the plain call: `python -m benchmarks.sharding`.

The ranks are processes on this machine, joined by gloo. Bytes are those that they write to their
sockets, as Linux counts them, and so include gloo's own headers.
"""

import argparse
import math
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

import sampler
from sampler import distributed

from . import inputs

VOCABULARY = 128_256
KEPT = 64  # ids a row, for a replay
Call = Callable[[], object]


def bytes_sent(call: Call, group: dist.ProcessGroup | None = None) -> int:
    """By all ranks together, less what the barriers around the call send."""

    def between_barriers(work: Call) -> int:
        dist.barrier(group)
        before = bytes_written()
        dist.barrier(group)  # so that no rank counts from after its first answer to another
        work()
        dist.barrier(group)
        return bytes_written() - before

    total = torch.tensor(between_barriers(call) - between_barriers(lambda: None))
    dist.all_reduce(total, group=group)
    return int(total)


def bytes_written() -> int:
    return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0])


def best_milliseconds(calls: list[Call], rounds: int) -> list[float]:
    """Each round takes as long as its slowest rank. The calls take turns."""
    times = torch.zeros(rounds, len(calls))
    for round_, place in np.ndindex(rounds, len(calls)):
        dist.barrier()
        start = time.perf_counter()
        calls[place]()
        times[round_, place] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return (1e3 * times.amin(0)).tolist()


def gathered(shard: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
    """Whole rows, whose gradient goes to this rank's columns."""
    parts = [torch.empty_like(shard) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, shard.detach(), group)
    parts[dist.get_rank(group)] = shard
    return torch.cat(parts, -1)


def both_ways(function: str, whole: Tensor, **options: Any) -> list[Call]:
    """The sharded call and the gathering one. Each returns its tokens, or its gradient."""
    shard = whole.chunk(dist.get_world_size(), -1)[dist.get_rank()].contiguous()
    shard.requires_grad_(function == "logprobs")

    def finish(results: Any) -> Any:
        if function != "logprobs":
            return results if function == "sample" else results.tokens
        scores, entropy = results
        return torch.autograd.grad((scores.logprob + 0.01 * entropy).sum(), shard)[0]

    return [
        lambda: finish(getattr(distributed, function)(shard, **options)),
        lambda: finish(getattr(sampler, function)(gathered(shard), **options)),
    ]


def cases(length: int) -> dict[str, list[Call]]:
    def logits(rows: int) -> Tensor:
        return torch.from_numpy(inputs.logits("stand-in", length, rows, "float32")).bfloat16()

    draw: dict[str, Any] = {"top_k": 50, "top_p": 0.9, "seed": 1, "offset": 0}
    rollout = sampler.step(logits(64), **draw, top_n=KEPT)
    score = {"tokens": rollout.tokens, "emit_entropy": True}
    return {
        "`sample`, 1 row": both_ways("sample", logits(1), **draw),
        "`sample`, 64 rows": both_ways("sample", logits(64), **draw),
        "`step`, 64 rows": both_ways("step", logits(64), **draw, top_n=5),
        "`logprobs` and backward, 64 rows": both_ways("logprobs", logits(64), **score),
        f"the same, replaying {KEPT} ids": both_ways(
            "logprobs", logits(64), **score, allowed_ids=rollout.top_ids
        ),
    }


def run_rank(rank: int, ranks: int, folder: str, length: int, rounds: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    sampler.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    for name, calls in cases(length).items():
        ours, theirs = (call() for call in calls)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        sent = " | ".join(f"{bytes_sent(call):,}" for call in calls)
        times = " | ".join(f"{each:.2f}" for each in best_milliseconds(calls, rounds))
        if rank == 0:
            print(f"| {ranks} | {name} | {sent} | {times} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--vocabulary", type=int, default=VOCABULARY)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    if options.vocabulary % math.lcm(*options.ranks):
        parser.error("an all-gather needs a vocabulary that each number of ranks divides")
    print("| ranks | call | bytes | bytes, gathering | ms | ms, gathering |")
    print("|---|---|---:|---:|---:|---:|", flush=True)
    for ranks in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            arguments = ranks, folder, options.vocabulary, options.rounds
            torch.multiprocessing.spawn(run_rank, arguments, ranks)  # type: ignore


if __name__ == "__main__":
    main()

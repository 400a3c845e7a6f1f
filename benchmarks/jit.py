"""What a call costs inside JAX, beside the same call on NumPy: `python -m benchmarks.jit`."""

import argparse
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import sampler

from . import inputs

SETTINGS: dict[str, Any] = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "order": "transformers"}
LOOP_STEPS = 64
finished: Callable[[Any], Any] = jax.block_until_ready


def in_plain_jax(logits: Array, seed: Array, offset: Any) -> Array:
    """The same filters, sorting only the top k."""
    top, ids = jax.lax.top_k(logits / SETTINGS["temperature"], SETTINGS["top_k"])
    probs = jax.nn.softmax(top)
    kept = jnp.where(jnp.cumsum(probs, -1) - probs < SETTINGS["top_p"], top, -jnp.inf)
    place = jax.random.categorical(jax.random.fold_in(seed, offset), kept)
    return jnp.take_along_axis(ids, place[:, None], -1)[:, 0]


def best_microseconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """The calls take turns, each for about 5 ms."""
    timers = [timeit.Timer(call) for call in calls]
    numbers = [1 + int(5e-3 / min(timer.repeat(2, 1))) for timer in timers]
    times = [
        [timer.timeit(number) / number for timer, number in zip(timers, numbers, strict=True)]
        for _ in range(rounds)
    ]
    return list(1e6 * np.min(times, axis=0))


def measure(function: str, rows: int, length: int, rounds: int) -> str:
    on_host = inputs.logits("stand-in", length, rows, "float32")
    logits, key = jnp.asarray(on_host), jax.random.key(7)
    call = partial(getattr(sampler, function), **SETTINGS)

    def looped(draw: Callable[..., Any]) -> Callable[[], object]:
        def loop(logits: Array, key: Array) -> Any:
            return jax.lax.map(lambda at: draw(logits, seed=key, offset=at), jnp.arange(LOOP_STEPS))

        compiled = jax.jit(loop)
        return lambda: finished(compiled(logits, key))

    def on_numpy() -> list[Any]:
        return [call(on_host, seed=7, offset=at) for at in range(LOOP_STEPS)]

    in_loop = looped(call)
    expected = jax.tree.map(lambda *steps: np.stack(steps), *on_numpy())
    jax.tree.map(np.testing.assert_array_equal, in_loop(), expected)
    alone = jax.jit(partial(call, offset=0))
    # The same arguments and results, and next to no work.
    shapes = jax.eval_shape(alone, logits, seed=key)
    empty = jax.jit(lambda *_, seed: jax.tree.map(jnp.zeros_like, shapes), keep_unused=True)
    loops = [on_numpy, in_loop, *([looped(in_plain_jax)] if function == "sample" else [])]
    singles: list[Callable[[], object]] = [
        lambda: finished(call(logits, seed=key, offset=0)),
        lambda: finished(alone(logits, seed=key)),
        lambda: finished(empty(logits, seed=key)),
    ]
    times = best_microseconds(singles + loops, rounds)
    numpy, scan, *plain = (time / LOOP_STEPS for time in times[3:])
    cells = [f"{time:,.1f}" for time in (numpy, scan, *times[:3], *plain)]
    return f"| `{function}` | {rows} x {length:,} | {' | '.join(cells)} |" + " |" * (not plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vocabulary", type=int, default=128_256)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]
    sampler.set_num_threads(1)
    print(
        "| us a call | logits | NumPy | in `scan` | eager | own `jit` | empty `jit` | plain JAX |"
    )
    print("|---|---|---:|---:|---:|---:|---:|---:|")
    for function in ("sample", "step"):
        for rows, length in ((1, 64), (1, options.vocabulary), (8, options.vocabulary)):
            print(measure(function, rows, length, options.rounds), flush=True)


if __name__ == "__main__":
    main()

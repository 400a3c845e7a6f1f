"""Small launches of every shape, for compute-sanitizer. No other library starts a kernel here."""

import itertools

import sampler
from sampler._check import example_calls, logit_dtypes
from sampler._core import _set_launch_override

LAUNCHES = [
    (3, 100, {}),
    (2, 3001, {"cluster_blocks": 1, "general_only": True, "edits_in_global": True}),
    (2, 9001, {"cluster_blocks": 2}),
    (1, 20001, {"cluster_blocks": 8}),
    (1, 40001, {"cluster_blocks": 16}),
]

for (rows, length, choices), dtype in zip(LAUNCHES, itertools.cycle(logit_dtypes())):
    _set_launch_override(**choices)
    for call in example_calls(rows, length, dtype):
        assert call.result_bytes(sampler, "cuda") == call.result_bytes(), (call.name, choices)
    print(f"{rows} x {length}, {choices}: the CPU's bits", flush=True)

"""The shipped machine code, interpreted: it gives the CPU's bits, and keeps to its counted budgets.

Only this covers intrinsics.cuh and the compiler without a GPU.
"""

import emulator
import ml_dtypes
import numpy as np
import pytest
from emulator import machine_code
from gpu.test_lean import SETTINGS, rows_of_every_kind

import sampler
from benchmarks import inputs
from sampler._check import example_calls

BUILT = sampler.info()["gpu_architectures"]
CARDS = [
    card for card in ("H100", "A100", "T4") if f"sm_{machine_code.ARCHITECTURES[card]}" in BUILT
]
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
pytestmark = pytest.mark.slow
on_each_card = pytest.mark.parametrize("card", CARDS)
on_h100 = pytest.mark.skipif("H100" not in CARDS, reason="this build has no sm_90 kernels")


@on_each_card
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function_gives_the_cpu_s_bits(card, dtype):
    blocks = {np.float32: 4, np.float16: 1, ml_dtypes.bfloat16: 2}[dtype]
    with machine_code.running(card, cluster_blocks=blocks):
        for call in [*example_calls(1, 5003, dtype), *example_calls(2, 33, dtype)]:
            assert call.result_bytes(emulator.load(), "cuda") == call.result_bytes(), call.name


@on_each_card
@pytest.mark.parametrize(("dtype", "blocks"), [*zip(DTYPES, [1, 16, 4], strict=True)])
def test_the_lean_path_gives_the_cpu_s_tokens(card, dtype, blocks, rng):
    logits = rows_of_every_kind(rng, 9001, dtype)
    by_row = {"seed": np.arange(6), "top_k": np.int32([0, 5] * 3), "top_p": np.float32([0.9] * 6)}
    with machine_code.running(card, cluster_blocks=blocks):
        for settings in [*SETTINGS, by_row]:
            settings = {"seed": 3, "invalid_token": 0} | settings
            tokens = emulator.load().sample(emulator.to_device(logits), **settings).numpy()
            assert np.array_equal(tokens, sampler.sample(logits, **settings)), settings


def only_launch(card, batch=1, length=128_256, **settings):
    logits = inputs.logits("stand-in", length, batch, "bfloat16")
    with machine_code.running(card) as launches:
        emulator.load().sample(emulator.to_device(logits), seed=7, offset=0, **settings)
    (launch,) = launches
    return launch


@on_h100
def test_the_common_case_keeps_to_its_budgets():
    """docs/benchmarks.md gives each count beside its goal. These must only ever go down."""
    launch = only_launch("H100", top_k=50, top_p=0.9, order="transformers")
    assert (launch.exchanges, launch.gpu_fences) == (1, 0)
    assert launch.parameter_bytes <= 256
    assert launch.before_first_load <= 50
    assert launch.instructions <= 1500
    assert launch.stalls <= 4600
    assert launch.code_bytes <= 24 << 10
    assert launch.code_pieces <= 18


@on_each_card
def test_float64_work_does_not_grow_with_the_row(card):
    settings = {"top_k": 50, "top_p": 0.9, "bias": {5: 1.0}}
    short, long = (only_launch(card, 1, length, **settings) for length in (64_000, 256_000))
    assert long.double_instructions / long.blocks <= short.double_instructions / short.blocks * 1.5


@pytest.mark.parametrize("text", ["FROB R1, R2", "FADD.ODD R1, R2, R3", "MOV R1, Q7"])
def test_an_unknown_instruction_is_an_error(text):
    listing = f"/*0000*/ {text} ; /* 0x0 */\n/* 0x0 */\n".encode()
    with pytest.raises(emulator.Fault, match=f"unknown instructions:\\s+{text}"):
        emulator.runtime.check(emulator.runtime.machine().load_program(0, 90, 32, listing, b"", 0))

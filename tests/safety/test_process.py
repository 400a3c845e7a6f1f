"""Life inside someone else's process: imports, forks, signals, float modes and memory limits."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from backends import assert_same_bits

import sampler

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux_only
def test_importing_starts_no_cuda_no_threads_and_no_framework(request, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    program = """
import os, sys, numpy
threads = os.listdir("/proc/self/task")
import sampler
sampler.sample([1.0, 2.0])
assert os.listdir("/proc/self/task") == threads
print(*sys.modules)
"""
    # The loader logs every library that is asked for, found or not.
    monkeypatch.setenv("LD_DEBUG", "libs")
    monkeypatch.setenv("LD_DEBUG_OUTPUT", str(tmp_path / "loaded"))
    python = request.getfixturevalue("python")
    assert not {"torch", "jax", "cupy", "matplotlib"} & set(python("-c", program).split())
    log = "".join(path.read_text() for path in tmp_path.glob("loaded.*"))
    assert "_core" in log
    assert "libcuda" not in log


def test_the_instruction_set_can_be_forced(python, capfd):
    program = """
import os, sys
os.environ["SAMPLER_CPU_ISA"] = sys.argv[1]
import sampler
print(sampler.info()["cpu_isa"])
"""
    for isa in sampler.info()["cpu_isas"]:
        assert python("-c", program, isa).strip() == isa
    with pytest.raises(subprocess.CalledProcessError):
        python("-c", program, "mmx")
    assert "'scalar'] here, got 'mmx'" in capfd.readouterr().err


def test_a_child_forked_in_the_middle_of_threaded_work_gives_the_same_bits(python):
    program = """
import os, signal, threading, warnings, numpy as np, sampler
warnings.simplefilter("ignore", DeprecationWarning)
sampler.set_num_threads(3)
logits = np.random.default_rng(0).normal(size=(32, 50_000)).astype(np.float32)
draw = lambda: sampler.sample(logits, top_p=0.9, seed=1).tolist()
expected, done = draw(), threading.Event()
def keep_busy():
    while not done.is_set():
        draw()
threading.Thread(target=keep_busy).start()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(draw() != expected)
    print(os.waitpid(child, 0)[1])
done.set()
"""
    assert python("-c", program).split() == ["0"] * 10


def test_flush_to_zero_changes_no_bit_and_is_left_on(rng):
    tiny = np.float32(1e-42)
    logits = rng.normal(size=(64, 20_000)).astype(np.float32) * 30
    small, weights = logits * tiny, np.abs(logits) * tiny

    def results():
        return (
            sampler.softmax(logits),
            sampler.softmax(small, temperature=1e-42),
            sampler.softmax(small, temperature=tiny),
            sampler.mask_logits(small, top_k=5),
            sampler.masked_probs(weights, from_logits=False, top_p=0.5),
            sampler.masked_probs(small, history=[0], repetition_penalty=1e-42),
        )

    expected = results()
    assert torch.set_flush_denormal(True)
    try:
        flushed = results()
        still_on = (weights * np.float32(2)).view(np.uint32).max() == 0
    finally:
        torch.set_flush_denormal(False)
    assert still_on
    assert_same_bits(flushed, expected)


@contextmanager
def ctrl_c_once_written(out):
    """The signal comes from another Python thread, so the GIL must be free too."""

    def interrupt_once_started():
        while not out[:100].any():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_started, daemon=True).start()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("length", [8, 1 << 20])
def test_ctrl_c_gets_through_a_long_batch(length):
    rows = 1 << 30 if length == 8 else 1 << 20  # minutes of work
    logits = np.broadcast_to(np.linspace(0, 1, length, dtype=np.float32), (rows, length))
    out = np.zeros(rows, np.int32)  # untouched pages cost nothing
    with pytest.raises(KeyboardInterrupt), ctrl_c_once_written(out):
        sampler.sample(logits, seed=1, out=out)
    assert not out[-100:].any()


def test_ctrl_c_gets_through_the_draws_of_one_row():
    out = np.zeros(2**31 - 1, np.int32)  # a minute of work
    with pytest.raises(KeyboardInterrupt), ctrl_c_once_written(out):
        sampler.sample(np.zeros(100), num_samples=out.size, out=out)
    assert not out[2**27 :][:100].any()


@pytest.mark.skipif("SAMPLER_SANITIZE" in os.environ, reason="sanitizers pad every frame")
def test_every_function_runs_on_a_small_stack(python):
    program = """
import threading, sampler
from sampler._check import example_calls
calls = [*example_calls(3, 50_257, "f4"), *example_calls(40, 300, "f2")]
expected, results = [call.result_bytes() for call in calls], []
threading.stack_size(64 << 10)
thread = threading.Thread(target=lambda: results.extend(call.result_bytes() for call in calls))
thread.start()
thread.join()
print(results == expected)
"""
    assert python("-c", program) == "True\n"


@linux_only
@pytest.mark.skipif("SAMPLER_SANITIZE" in os.environ, reason="sanitizers hold on to freed memory")
def test_threads_keep_no_scratch_of_a_huge_row(python):
    program = """
import resource, numpy as np, sampler
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
logits = np.random.default_rng(0).standard_normal((4, 2**24), np.float32)
sampler.set_num_threads(4)
before = resident()
sampler.sample(logits, top_p=0.9)
print(resident() - before)
"""
    assert int(python("-c", program)) < 8 << 20


@pytest.mark.parametrize("rows", [2**36, 2**40])
@pytest.mark.parametrize("library", [np, torch])
def test_a_result_too_large_for_memory(library, rows):
    logits = library.broadcast_to(library.zeros(1, dtype=library.int8), (rows, 2**22))
    with pytest.raises(MemoryError):
        sampler.softmax(logits)


@linux_only
@pytest.mark.skipif("SAMPLER_SANITIZE" in os.environ, reason="sanitizers reserve terabytes")
def test_no_memory_for_scratch_is_a_memory_error_and_the_next_call_works(python):
    program = """
import resource, numpy as np, sampler
logits = np.zeros((2, 2**24), np.float16)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**22, resource.RLIM_INFINITY))
try:
    sampler.sample(logits, top_p=0.9)
except MemoryError:
    print(sampler.sample([0, 9, 0], top_k=1))
"""
    assert python("-c", program) == "1\n"

"""The emulator runs sound kernels correctly, and fails on each kind of fault."""

import ctypes

import emulator
import numpy as np
import pytest
from emulator import runtime

THREADS = 64
WORDS = np.arange(2 * THREADS, dtype=np.uint32)
any_order = pytest.mark.parametrize("order", ["forward", "reverse", 7])
watched = pytest.mark.skipif(emulator.SANITIZED, reason="a sanitizer replaces these checks")


def launch(name, address, blocks=2, cluster_blocks=2, shared_bytes=4 * THREADS):
    probe = runtime.machine().launch_probe
    runtime.check(probe(name.encode(), address, blocks, cluster_blocks, shared_bytes))


def aligned_words(**where):
    spare = np.empty(WORDS.size + 4, np.uint32)
    words = spare[-spare.ctypes.data % 16 // 4 :][: WORDS.size]
    words[:] = WORDS
    return emulator.to_device(words, **where)


def run(name, **shape):
    words = aligned_words()
    launch(name, words.address, **shape)
    return words.numpy()


@any_order
def test_sound_kernels_give_their_results(order):
    warps = WORDS.reshape(-1, 32)
    combined = warps.sum(1) + warps.max(1) + warps[:, 3] + 8
    with emulator.configured(order=order):
        assert np.array_equal(run("reverse"), WORDS.reshape(2, -1)[:, ::-1].ravel())
        assert np.array_equal(run("swap blocks"), np.roll(WORDS, THREADS))
        assert np.array_equal(run("warp operations"), combined.repeat(32))
        assert np.array_equal(np.sort(run("count")[:THREADS]), THREADS * 1000 + WORDS[:THREADS])


def test_threads_run_in_the_chosen_order():
    def arrivals(order):
        with emulator.configured(order=order):
            return (run("count")[:THREADS] % 1000).tolist()

    assert arrivals("forward") == arrivals("reverse")[::-1] == list(range(THREADS))
    assert arrivals(1) == arrivals(1) != arrivals(2)


@any_order
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("divergent barrier", r"never reaches.*block barrier in probes\.cu:\d+"),
        ("divergent shuffle", "never reaches.*shuffle"),
        ("divergent cluster barrier", "never reaches.*cluster barrier"),
        ("misaligned vector", "16-byte read is misaligned"),
        ("vector from the parameter", "16-byte read .*pageable"),
        ("prefetch of the parameter", "1-byte read .*pageable"),
        ("no such peer", "cluster_peer out of bounds"),
        ("broken assertion", r"assertion failed: value > 0, at .*probes\.cu:\d+"),
        *(
            pytest.param(*case, marks=watched)
            for case in [
                ("no barrier before read", r"races with .*probes\.cu:\d+"),
                ("no barrier before reuse", "read races with the write"),
                ("no barrier after atomics", "atomic races with the read"),
                ("shuffle as a barrier", "read races with the write"),
                ("blocks share a word", "write races with the write"),
                ("no cluster barrier after start", "may not have started"),
                ("no cluster barrier before read", "write races with the read"),
                ("write to a peer published", "does not order a write to a peer"),
                ("early cluster exit", "exited"),
                ("misaligned word", "4-byte read is misaligned"),
                ("past global memory", "out of bounds"),
                ("before global memory", "out of bounds"),
                ("past shared memory", "out of bounds.*shared memory"),
                ("past a member", "out of its array's bounds"),
                ("long shift", "shift by a count out of range"),
                ("float too large", "cannot hold it"),
                ("unwritten", "unwritten shared memory"),
            ]
        ),
    ],
)
def test_a_faulty_kernel_fails_and_the_next_one_runs(name, message, order):
    with emulator.configured(order=order):
        with pytest.raises(emulator.Fault, match=message):
            run(name)
        assert np.array_equal(run("swap blocks"), np.roll(WORDS, THREADS))


@pytest.mark.parametrize(
    ("card", "shape", "message"),
    [
        ("H100", {"shared_bytes": 49 * 1024}, "opted into"),
        ("H100", {"blocks": 16, "cluster_blocks": 16}, "may have 8"),
        ("H100", {"blocks": 3}, "not a multiple"),
        ("H100", {"blocks": 0}, "cannot launch"),
        ("A100", {}, "may have 0"),
    ],
)
def test_a_launch_that_the_card_would_refuse_is_refused(card, shape, message):
    with emulator.configured(card=card), pytest.raises(emulator.Fault, match=message):
        run("reverse", **shape)


def test_a_cluster_barrier_needs_a_cluster():
    with pytest.raises(emulator.Fault, match="no cluster"):
        run("swap blocks", cluster_blocks=1)


def test_the_host_may_not_touch_device_memory():
    words = aligned_words()
    ctypes.c_uint32.from_address(words.address).value = 1
    with pytest.raises(emulator.Fault, match="host code touched device memory"):
        emulator.synchronize()


@watched
def test_a_kernel_may_not_touch_pageable_memory_or_another_gpu():
    other = aligned_words(device=1)
    for address, message in [(WORDS.ctypes.data, "pageable"), (other.address, "device 1's")]:
        launch("reverse", address)
        with pytest.raises(emulator.Fault, match=message):
            emulator.synchronize()
    assert np.array_equal(other.numpy(), WORDS)


def test_a_stream_runs_only_when_it_is_waited_for():
    words, side = aligned_words(), emulator.Stream()
    with side:
        words.assign(5)
    assert np.array_equal(words.numpy(), WORDS)
    with emulator.Stream() as reader:
        reader.wait_stream(side)
        assert np.all(words.numpy() == 5)


@watched
def test_memory_freed_on_another_stream_is_gone_too_early():
    with emulator.Stream():
        words = aligned_words()
    launch("reverse", words.address)
    del words
    with pytest.raises(emulator.Fault, match="freed"):
        emulator.synchronize()


def test_a_graph_runs_only_when_replayed():
    words = aligned_words()
    with emulator.Graph() as graph:
        words.assign(5)
    emulator.synchronize()
    assert np.array_equal(words.numpy(), WORDS)
    graph.replay()
    assert np.all(words.numpy() == 5)


def test_a_capture_may_not_depend_on_other_work_or_leave_a_stream_behind():
    other = emulator.Stream()
    with (
        pytest.raises(emulator.Fault, match="broke the capture"),
        emulator.Graph() as graph,
        pytest.raises(emulator.Fault, match="outside its capture"),
    ):
        graph.stream.wait_stream(other)

    def fork_without_joining():
        with emulator.Graph() as graph, other:
            other.wait_stream(graph.stream)
            aligned_words().assign(1)

    with pytest.raises(emulator.Fault, match="never rejoined"):
        fork_without_joining()

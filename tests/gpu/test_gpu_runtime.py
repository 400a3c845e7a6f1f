"""What only the emulator shows of the binding: lifetimes, leaks, contexts and CUDA's failures."""

import gc
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import emulator
import numpy as np
import pytest
from emulator import PlainTensor, runtime
from test_gpu_binding import LOGITS, SETTINGS, TOKENS

import sampler


@pytest.fixture
def library():
    yield emulator.load()
    emulator.synchronize()


@pytest.fixture
def fresh_machine(tmp_path):
    """On which CUDA has not started."""
    return runtime.open_library(shutil.copy(emulator.load().__file__, tmp_path))


def plain(array):
    return emulator.to_device(array, tensor_type=PlainTensor)


def let_go_of_held_arrays(library):
    emulator.synchronize()
    library.softmax(emulator.to_device(LOGITS[:0]))
    gc.collect()


# ---- Libraries that have only __dlpack__ --------------------------------------------------------


@pytest.mark.parametrize("as_capsule", [False, True])
def test_the_result_orders_its_consumer_and_outlives_its_reads(library, as_capsule):
    logits = plain(LOGITS)
    result = library.softmax(logits.export() if as_capsule else logits)
    assert isinstance(result, library.DLPackArray)
    with emulator.Stream():
        tokens = library.sample(emulator.from_dlpack(result), from_logits=False, seed=1)
        del result
        runtime.finish(0, runtime.LEGACY_STREAM)  # the stream that frees the result
        expected = sampler.sample(sampler.softmax(LOGITS), from_logits=False, seed=1)
        assert np.array_equal(tokens.numpy(), expected)


def test_the_producer_is_asked_to_be_ready_on_the_working_stream(library):
    logits, stream = plain(LOGITS * 0), emulator.Stream()
    with emulator.Stream():
        logits.assign(LOGITS)
    tokens = library.sample(logits, stream=stream, **SETTINGS)
    assert np.array_equal(emulator.from_dlpack(tokens).numpy(), TOKENS)


def test_arrays_of_an_unknown_stream_are_held_until_the_work_has_run(library):
    with emulator.Stream():
        logits, top_k = plain(LOGITS), emulator.to_device(np.full(3, 40), "pinned")
    views = [weakref.ref(logits.view), weakref.ref(top_k.view)]
    tokens = library.sample(logits, top_k=top_k, seed=7)
    del logits, top_k
    library.softmax(emulator.to_device(LOGITS))
    assert np.array_equal(emulator.from_dlpack(tokens).numpy(), TOKENS)
    let_go_of_held_arrays(library)
    assert [view() for view in views] == [None, None]


def test_in_a_capture_such_a_library_needs_out(library):
    logits, out = plain(LOGITS), plain(LOGITS * 0)
    with emulator.Graph() as graph:
        with pytest.raises(ValueError, match="pass `out`"):
            library.softmax(logits, stream=graph.stream)
        library.softmax(logits, out=out, stream=graph.stream)
    graph.replay()
    assert np.array_equal(out.numpy(), sampler.softmax(LOGITS))


def test_a_result_dropped_during_a_capture_of_its_stream_is_freed_later(library):
    logits, stream = plain(LOGITS), emulator.Stream()
    let_go_of_held_arrays(library)
    with emulator.counting() as counted:
        result = library.softmax(logits, stream=stream)
        with emulator.Graph(stream):
            del result
        library.softmax(logits, stream=stream)
        let_go_of_held_arrays(library)
    assert counted.allocations == 0


def test_a_blocking_stream_can_capture_arrays_of_the_legacy_stream(library):
    logits, out = emulator.to_device(LOGITS), emulator.to_device(LOGITS * 0)
    with emulator.Graph(emulator.Stream(blocking=True)) as graph, ThreadPoolExecutor(1) as pool:
        # That thread's current stream is the legacy one.
        pool.submit(library.softmax, logits, out=out, stream=graph.stream).result()
    graph.replay()
    assert np.array_equal(out.numpy(), sampler.softmax(LOGITS))


def test_a_result_of_a_threads_own_stream_is_ready_for_another_thread(library):
    logits = plain(LOGITS)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(library.softmax, logits, stream=runtime.PER_THREAD_STREAM).result()
    with emulator.Stream():
        assert np.array_equal(emulator.from_dlpack(result).numpy(), sampler.softmax(LOGITS))


def test_a_result_read_on_a_threads_own_stream_may_be_dropped_by_another_thread(library):
    machine, copy, stream = runtime.machine(), plain(LOGITS * 0), emulator.Stream()

    def consume():
        result = library.softmax(plain(LOGITS), stream=stream)
        capsule = result.__dlpack__(stream=runtime.PER_THREAD_STREAM)
        source = emulator.tensors.tensor_in(capsule).data
        machine.queue_copy(copy.address, source, LOGITS.nbytes, runtime.PER_THREAD_STREAM)
        return capsule

    with ThreadPoolExecutor(1) as pool:
        pool.submit(consume).result()
    stream.synchronize()  # the one that frees the result
    assert np.array_equal(copy.numpy(), sampler.softmax(LOGITS))


def test_managed_memory_is_read_in_place_by_any_gpu(library):
    top_k = emulator.to_device(np.full(3, 40), "managed", device=0)
    with emulator.counting() as counted:
        tokens = library.sample(emulator.to_device(LOGITS, device=2), top_k=top_k, seed=7)
    assert np.array_equal(tokens.numpy(), TOKENS)
    assert counted.copies == 0


# ---- Resources ----------------------------------------------------------------------------------


def test_calls_and_failures_leak_no_memory_or_event(library):
    logits, bias = LOGITS[:1, :40], np.zeros(40)

    def calls():
        for array in (emulator.to_device(logits), plain(logits)):
            library.sample(array, bias=bias, emit_dist=True, stream=emulator.Stream())
            with pytest.raises(ValueError, match="top_p"):
                library.sample(array, top_p=[2.0], emit_dist=True)
        with pytest.raises(ValueError, match="NaN"):
            library.sample(logits * np.nan, device="cuda")
        emulator.synchronize()

    calls()
    let_go_of_held_arrays(library)
    with emulator.counting() as counted:
        for _ in range(20):
            calls()
        let_go_of_held_arrays(library)
    assert (counted.allocations, counted.events, counted.pinned_buffers) == (0, 0, 0)


def test_small_host_settings_need_no_copy_and_large_ones_share_one(library):
    logits = emulator.to_device(LOGITS)
    with emulator.counting() as small:
        library.sample(logits, top_p=[0.5, 0.6, 0.7], seed=[1, 2, 3], bias={4: 1.0})
    with emulator.counting() as large:
        library.sample(logits, bias=LOGITS, history=np.zeros((3, 500), int), presence_penalty=1)
    assert (small.copies, large.copies) == (0, 1)


@pytest.mark.parametrize("upload", [np.asarray, plain, emulator.to_device])
def test_running_out_of_gpu_memory_is_a_memory_error(library, upload):
    logits = upload(LOGITS)
    with emulator.configured(device_bytes=1000), pytest.raises(MemoryError, match="out of memory"):
        library.softmax(logits, device="cuda")


def test_a_kernel_that_faults_is_an_exception_with_the_runtimes_words(library):
    words = emulator.to_device(np.zeros(128, np.uint32))
    runtime.machine().launch_probe(b"divergent barrier", words.address, 1, 1, 0)
    with pytest.raises(RuntimeError, match=r"never reaches.*\(CUDA error 719\)"):
        library.sample(LOGITS, device="cuda")


# ---- Starting CUDA ------------------------------------------------------------------------------


def test_a_thread_that_uses_one_gpu_gets_no_context_on_another(library):
    def work():
        return library.sample(
            LOGITS, device="cuda:3", **SETTINGS
        ), runtime.machine().current_device()

    with emulator.counting() as counted, ThreadPoolExecutor(1) as pool:
        tokens, current_after = pool.submit(work).result()
    assert np.array_equal(tokens, TOKENS)
    assert (counted.contexts, current_after) == (1 << 3, -1)


def test_the_first_call_may_come_inside_a_capture(fresh_machine):
    machine = fresh_machine
    machine.set_current_device(0)
    address = machine.allocate(2, LOGITS.nbytes, 0)
    machine.copy_now(address, LOGITS.ctypes.data, LOGITS.nbytes)
    logits = PlainTensor(address, LOGITS.dtype, LOGITS.shape, LOGITS.strides, None)
    stream = machine.new_stream(0, False)
    graph = machine.begin_capture(stream)
    machine.module.softmax(logits, out=logits, stream=stream)
    assert machine.end_capture(graph) == machine.launch_graph(graph, stream) == 0
    assert machine.finish(None) == 0
    result = np.empty_like(LOGITS)
    machine.copy_now(result.ctypes.data, address, LOGITS.nbytes)
    assert np.array_equal(result, sampler.softmax(LOGITS))


@pytest.mark.parametrize(
    ("version", "message"),
    [
        (0, "no NVIDIA driver"),
        (11080, r"too old.*CUDA 11\.8.*before 525"),
        (12000, r"too old.*CUDA 12\.0.*CUDA 13.*nvcc 12"),
        (12040, r"too old.*CUDA 12\.4.*CUDA 13.*nvcc 12"),
    ],
)
def test_a_missing_driver_is_told_from_an_old_one(fresh_machine, version, message):
    library = fresh_machine.module
    library.sample(LOGITS)  # neither this nor the import has asked for the driver
    fresh_machine.settings().contents.driver_version = version
    with pytest.raises(RuntimeError, match=message) as raised:
        library.sample(LOGITS, device="cuda")
    assert (library.info()["gpus"], library.info()["gpu_error"]) == ([], str(raised.value))


def test_info_describes_each_gpu(library):
    gpus = library.info()["gpus"]
    assert [gpu["name"] for gpu in gpus] == [f"Emulated {card}" for card in emulator.CARDS]
    assert gpus[1]["compute_capability"] == (7, 5)

"""The binding on a GPU: streams, host settings, graphs, several devices and many threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sampler

LOGITS = np.random.default_rng(0).normal(0, 2, (3, 300)).astype(np.float32)
SETTINGS = {"top_k": 40, "seed": 7}
TOKENS = sampler.sample(LOGITS, **SETTINGS)


def pending_logits(gpu):
    """Logits that hold zeros until the current stream has run."""
    logits = gpu.upload(np.zeros_like(LOGITS))
    gpu.synchronize()
    gpu.delay()
    gpu.assign(logits, LOGITS)
    return logits


# ---- Streams ------------------------------------------------------------------------------------


def test_work_follows_the_current_stream(gpu):
    with gpu.use(gpu.Stream()):
        tokens = gpu.sampler.sample(pending_logits(gpu), **SETTINGS)
        assert np.array_equal(gpu.download(tokens), TOKENS)


@pytest.mark.parametrize("as_handle", [False, True])
def test_work_on_a_given_stream_is_ordered_with_the_current_one(gpu, as_handle):
    stream = gpu.Stream()
    logits = pending_logits(gpu)
    tokens = gpu.sampler.sample(
        logits, stream=stream.cuda_stream if as_handle else stream, **SETTINGS
    )
    del logits
    gpu.upload(np.zeros_like(LOGITS))  # takes the freed memory, if anything does
    assert np.array_equal(gpu.download(tokens), TOKENS)


def test_two_streams_do_not_disturb_each_other(gpu, rng):
    streams = [gpu.Stream(), gpu.Stream()]
    logits = gpu.upload(LOGITS)
    histories = rng.integers(0, 300, (6, 3, 400))
    gpu.synchronize()
    results = []
    with gpu.configured(edits_in_global=True):
        for number, history in enumerate(histories):
            with gpu.use(streams[number % 2]):
                results.append(
                    gpu.sampler.masked_probs(logits, history=history, frequency_penalty=2)
                )
        streams[1].synchronize()
        gpu.synchronize()
    for history, result in zip(histories, results, strict=True):
        expected = sampler.masked_probs(LOGITS, history=history, frequency_penalty=2)
        assert np.array_equal(gpu.download(result), expected)


def test_many_threads_at_once(gpu):
    def work(number):
        bias = np.random.default_rng(number).normal(size=LOGITS.shape)
        expected = sampler.sample(LOGITS, bias=bias, seed=number)
        on_host = gpu.sampler.sample(LOGITS, bias=bias, seed=number, device="cuda")
        with gpu.use(gpu.Stream()):
            tokens = gpu.download(gpu.sampler.sample(gpu.upload(LOGITS), bias=bias, seed=number))
        return np.array_equal(tokens, expected) and np.array_equal(on_host, expected)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(32)))


# ---- Settings on the host -----------------------------------------------------------------------


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


LAYOUTS = {
    "dense": np.copy,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "transposed": np.asfortranarray,
    "strided": lambda array: array.repeat(3, axis=-1)[..., ::3],
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("history_length", [5, 900], ids=["in the parameters", "staged"])
def test_host_settings_may_change_at_once_and_nothing_waits(gpu, layout, history_length, rng):
    logits = gpu.upload(LOGITS)
    settings = {
        "temperature": rng.uniform(0.5, 2, 3),
        "top_k": rng.integers(20, 90, 3, dtype=np.int8),
        "history": rng.integers(0, 300, (3, history_length), dtype=np.int16),
        "frequency_penalty": np.float16([0.5, 1, 2]),
    }
    expected = sampler.masked_probs(LOGITS, **settings)
    settings = {name: LAYOUTS[layout](array) for name, array in settings.items()}
    gpu.download(gpu.sampler.masked_probs(logits, **settings))  # the first call loads kernels
    with gpu.never_waiting():
        dist = gpu.sampler.masked_probs(logits, **settings)
        for array in settings.values():
            array[...] = 1
    other = gpu.sampler.masked_probs(logits, **settings)
    assert np.array_equal(gpu.download(dist), expected)
    assert np.array_equal(gpu.download(other), sampler.masked_probs(LOGITS, **settings))


@pytest.mark.parametrize("slots", [191, 192, 193, 5000])
def test_host_tables_are_copied_whole_and_broadcast_ones_once(gpu, slots, rng):
    settings = {
        "temperature": rng.uniform(0.5, 2, slots),
        "bias": np.broadcast_to(rng.normal(size=300), (slots, 300)),
        "slots": np.array([slots - 1, 0, slots - 1, 7]),
        "indices": np.array([2, 2, 0, 1]),
    }
    expected = sampler.masked_probs(LOGITS, **settings)
    dist = gpu.sampler.masked_probs(gpu.upload(LOGITS), **settings)
    assert np.array_equal(gpu.download(dist), expected)
    assert np.array_equal(gpu.sampler.masked_probs(LOGITS, device="cuda", **settings), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_host_arrays_run_on_the_gpu_and_come_back(gpu, layout):
    logits, dist, tokens = map(LAYOUTS[layout], (LOGITS, LOGITS * 0, np.zeros(3, np.int32)))
    gpu.sampler.sample(logits, out=tokens, out_dist=dist, device="cuda", **SETTINGS)
    assert np.array_equal(tokens, TOKENS)
    assert np.array_equal(dist, sampler.masked_probs(LOGITS, top_k=40))


def test_a_bad_row_raises_for_host_arrays_and_never_waits_for_device_arrays(gpu):
    logits = LOGITS.copy()
    logits[1], logits[2, 0] = -np.inf, np.nan
    with pytest.raises(ValueError, match="row 1 has nothing to keep"):
        gpu.sampler.sample(logits, device="cuda", **SETTINGS)
    on_gpu = gpu.upload(logits)
    gpu.download(gpu.sampler.sample(on_gpu, **SETTINGS))
    with gpu.never_waiting():
        tokens = gpu.sampler.sample(on_gpu, **SETTINGS)
    assert gpu.download(tokens).tolist() == [TOKENS[0], -1, -1]


# ---- Graphs -------------------------------------------------------------------------------------


@pytest.mark.parametrize("place", ["upload", "pin"])
@pytest.mark.parametrize("choices", [{}, {"cluster_blocks": 2, "edits_in_global": True}], ids=str)
def test_a_graph_reads_its_arrays_anew_in_each_replay(gpu, place, choices):
    logits, history = gpu.upload(LOGITS * 0), np.array([[1, 2], [3, 4], [5, 6]])
    offset = getattr(gpu, place)(np.zeros(3, np.int64))
    edits = {"history": gpu.upload(history), "presence_penalty": 1.0, **SETTINGS}
    with gpu.configured(**choices), gpu.Graph() as graph:
        tokens, dist = gpu.sampler.sample(logits, offset=offset, emit_dist=True, **edits)
    for step in range(3):
        gpu.assign(logits, LOGITS * step)
        gpu.assign(offset, np.full(3, step))
        graph.replay()
        expected = sampler.sample(
            LOGITS * step, offset=step, emit_dist=True, **edits | {"history": history}
        )
        assert np.array_equal(gpu.download(tokens), expected[0])
        assert np.array_equal(gpu.download(dist), expected[1])


def test_logprobs_and_verification_can_be_captured(gpu):
    target, draft = LOGITS[None], LOGITS[None, :2].argmax(-1)
    arrays = [gpu.upload(array) for array in (LOGITS, TOKENS, target, draft, np.array([4]))]
    with gpu.Graph() as graph:
        scores = gpu.sampler.logprobs(*arrays[:2], top_n=3)
        verified = gpu.sampler.verify_draft(*arrays[2:4], offset=arrays[4], top_k=2, seed=1)
    graph.replay()
    expected = sampler.logprobs(LOGITS, TOKENS, top_n=3)
    expected += sampler.verify_draft(target, draft, offset=4, top_k=2, seed=1)
    for result, wanted in zip(scores + verified, expected, strict=True):
        assert np.array_equal(gpu.download(result), wanted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": 0, "top_k": np.array([1, 2, 3])}, "top_k .*pageable"),
        ({"temperature": 0, "bias": {1: 2.0}}, "bias.* pageable"),
        ({"seed": 1, "offset": 0}, "offset .*same random number"),
        ({"seed": np.random.default_rng(1)}, "offset .*same random number"),
        ({}, "offset .*same random number"),
        ({"offset": 3}, "offset .*same random number"),
        ({"uniform": 0.5}, "uniform .*same random number"),
    ],
)
def test_a_call_that_could_not_replay_is_refused_and_the_capture_survives(gpu, settings, message):
    logits = gpu.upload(LOGITS)
    with gpu.Graph() as graph:
        with pytest.raises(ValueError, match=message):
            gpu.sampler.sample(logits, **settings)
        tokens = gpu.sampler.sample(logits, temperature=0)
    graph.replay()
    assert np.array_equal(gpu.download(tokens), LOGITS.argmax(1))


def test_a_seed_alone_may_be_captured_as_its_numbers_follow_the_row(gpu):
    logits = gpu.upload(LOGITS)
    with gpu.Graph() as graph:
        tokens = gpu.sampler.sample(logits, seed=1)
    graph.replay()
    assert np.array_equal(gpu.download(tokens), sampler.sample(LOGITS, seed=1))


def test_another_thread_works_on_during_a_capture(gpu):
    logits, stream = gpu.upload(LOGITS), gpu.Stream()
    with gpu.Graph() as graph, ThreadPoolExecutor(1) as pool:
        other = pool.submit(gpu.sampler.sample, LOGITS, device="cuda", stream=stream, **SETTINGS)
        assert np.array_equal(other.result(), TOKENS)
        tokens = gpu.sampler.sample(logits, temperature=0)
    graph.replay()
    assert np.array_equal(gpu.download(tokens), LOGITS.argmax(1))


def test_a_given_stream_must_have_joined_the_capture(gpu):
    logits, stream, captured = gpu.upload(LOGITS * 0), gpu.Stream(), gpu.Stream()
    with gpu.Graph(captured) as graph:
        with pytest.raises(ValueError, match="stream must be part of the CUDA graph capture"):
            gpu.sampler.softmax(logits, stream=stream)
        stream.wait_stream(captured)
        dist = gpu.sampler.softmax(logits, stream=stream)
    gpu.assign(logits, LOGITS)
    graph.replay()
    assert np.array_equal(gpu.download(dist), sampler.softmax(LOGITS))


# ---- Several GPUs -------------------------------------------------------------------------------


@pytest.fixture
def two_gpus(gpu):
    if len(gpu.sampler.info()["gpus"]) < 2:
        pytest.skip("needs two GPUs")
    return gpu


def test_work_runs_where_the_logits_are_and_the_current_gpu_stays(two_gpus):
    gpu, bias = two_gpus, np.zeros(LOGITS.shape)
    with gpu.on_device(0):
        tokens = gpu.sampler.sample(gpu.upload(LOGITS, device=1), bias=bias, **SETTINGS)
        on_host = gpu.sampler.sample(LOGITS, device="cuda:1", **SETTINGS)
        assert (gpu.current_device(), gpu.device_of(tokens)) == (0, 1)
    assert np.array_equal(gpu.download(tokens), TOKENS)
    assert np.array_equal(on_host, TOKENS)


def test_arrays_and_streams_of_another_gpu_are_refused(two_gpus):
    gpu = two_gpus
    logits = gpu.upload(LOGITS, device=1)
    with pytest.raises(ValueError, match=r"top_k must be on .*cuda:1.*cuda:0"):
        gpu.sampler.sample(logits, top_k=gpu.upload(np.array([1, 2, 3]), device=0))
    with pytest.raises(ValueError, match="device must be None or cuda:1"):
        gpu.sampler.sample(logits, device="cuda:0")
    with pytest.raises(ValueError, match="cuda:99"):
        gpu.sampler.sample(LOGITS, device="cuda:99")
    with pytest.raises(RuntimeError, match="CUDA error"):
        gpu.sampler.sample(logits, stream=gpu.Stream(0))

"""Another thread writes to an argument during the call. The result is then unspecified, but the
call ends, every id in it is in range, and under .ci/sanitize no access strays."""

import ctypes
import inspect
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

import emulator
import numpy as np
import pytest
from inputs import LARGEST, bitmask, rows

import sampler

ROWS, LENGTH, HUGE = 2, 9000, 2**40
UNWRITTEN = -(2**30)
BACKWARD_TAKES = inspect.signature(sampler.logprobs_backward).parameters.keys()


@pytest.fixture(scope="module")
def racing(tmp_path_factory):
    library = tmp_path_factory.mktemp("writer") / "writer.so"
    source = Path(__file__).parents[1] / "native/writer.c"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
    keep_writing = ctypes.CDLL(library).keep_writing
    keep_writing.argtypes = [*[ctypes.c_void_p] * 2, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]

    @contextmanager
    def race(address, versions):
        versions, stop = np.stack(versions), ctypes.c_int()
        arguments = address, versions.ctypes.data, versions[0].nbytes, len(versions)
        writer = threading.Thread(target=keep_writing, args=(*arguments, ctypes.addressof(stop)))
        writer.start()
        try:
            yield
        finally:
            stop.value = 1
            writer.join()

    return race


class OnHost:
    """Calls are quick, so they go on for a time."""

    module = sampler

    def place(self, array):
        array = array.copy()
        return array, array.ctypes.data

    def fetch(self, array):
        return array

    def repeat(self, calls):
        end = time.monotonic() + 0.4
        for number, call in enumerate(cycle(calls)):
            if number >= len(calls) and time.monotonic() > end:
                return
            yield call


class OnEmulator:
    """The host can write to managed memory while a kernel reads it."""

    def __init__(self):
        self.module = emulator.load()

    def place(self, array):
        tensor = emulator.to_device(array, "managed")
        return tensor, tensor.address

    def fetch(self, tensor):
        return tensor.numpy()

    def repeat(self, calls):
        for number, call in enumerate(islice(cycle(calls), max(len(calls), 12))):
            with emulator.configured(cluster_blocks=[4, 1, 2][number % 3], order=number):
                yield call


@pytest.fixture(params=[OnHost, pytest.param(OnEmulator, marks=pytest.mark.slow)])
def where(request):
    return request.param()


def assert_between(values, low, high):
    assert np.all((low <= values) & (values <= high)), values


def call_in_range(where, function, arguments):
    """`function` is a name, or for `sample` the number of draws."""
    arguments = dict(arguments)
    logits = arguments.pop("logits")
    tokens, draft, q = (arguments.pop(name) for name in ("tokens", "draft_tokens", "draft_probs"))
    tree = [arguments.pop(name) for name in ("tree_tokens", "parents")]
    if isinstance(function, int):
        out, _ = where.place(np.full((ROWS, function), UNWRITTEN))
        where.module.sample(
            logits[:, 0], num_samples=function, out=out, invalid_token=-1, **arguments
        )
        assert_between(where.fetch(out), -1, LENGTH - 1)
    elif function == "logprobs":
        scores = where.module.logprobs(logits[:, 0], tokens, top_n=70, **arguments)
        assert_between(where.fetch(scores.top_ids), -1, LENGTH - 1)
        for count in (scores.rank, scores.kept):
            assert_between(where.fetch(count), 0, LENGTH)
    elif function.endswith("step"):
        step = where.module.step(
            logits[:, 0], top_n=9, raw=function == "raw step", invalid_token=-1, **arguments
        )
        for ids in (step.tokens, step.top_ids):
            assert_between(where.fetch(ids), -1, LENGTH - 1)
    elif function == "backward":
        saved, _ = where.place(np.zeros((ROWS, 7), np.int64))
        where.module.logprobs(logits[:, 0], tokens, out_saved=saved, **arguments)
        edits = {name: arguments[name] for name in arguments.keys() & BACKWARD_TAKES}
        gradient = where.module.logprobs_backward(
            logits[:, 0], tokens, saved, grad_logprob=1, **edits
        )
        assert where.fetch(gradient).shape == (ROWS, LENGTH)
    elif function == "race":
        tokens = where.module.sample(logits[:, 0], invalid_token=-1, **arguments)
        assert_between(where.fetch(tokens), -1, LENGTH - 1)
    elif function == "tree":
        arguments.pop("indices", None)
        verified = where.module.verify_tree(logits, *tree, invalid_token=-1, **arguments)
        assert_between(where.fetch(verified.tokens), -1, LENGTH - 1)
        assert_between(where.fetch(verified.nodes), -1, 1)
    elif function.startswith("verify"):
        arguments.pop("indices", None)
        q = q if function == "verify with probabilities" else None
        verified = where.module.verify_draft(logits, draft, q, invalid_token=-1, **arguments)
        assert_between(where.fetch(verified.tokens), -1, LENGTH - 1)
        assert_between(where.fetch(verified.count), 1, 2)
    else:
        assert where.fetch(getattr(where.module, function)(logits[:, 0], **arguments)).shape == (
            ROWS,
            LENGTH,
        )


FUNCTIONS = [
    1,
    40,
    600,
    "logprobs",
    "masked_probs",
    "mask_logits",
    "race",
    "step",
    "raw step",
    "backward",
    "tree",
    "verify",
    "verify with probabilities",
]
SETTINGS = [
    {},
    {"temperature": 0},
    {"top_k": 5},
    {"top_p": 0.9},
    {"top_k": 3000, "top_p": 0.9},
    {"top_k": 300, "top_p": 0.5, "order": "vllm", "keep_ties": True},
    {"min_p": 0.01},
]
CHAINS = [
    {"typical_p": 0.3, "min_keep": 9, "top_p": 0.9, "order": "llama.cpp"},
    {"top_n_sigma": 2, "epsilon_cutoff": 1e-4, "xtc_probability": 1, "xtc_threshold": 1e-3},
]


def race_calls(where, racing, rng, name, versions, others, settings):
    logits = rows("wide", rng, 2 * ROWS, LENGTH).reshape(ROWS, 2, LENGTH)
    arguments = {
        "logits": logits,
        "tokens": np.array([3, 4]),
        "draft_tokens": logits[:, :1].argmax(-1),
        "tree_tokens": logits[:, [0, 0]].argmax(-1),
        "parents": np.array([-1, 0]),
        "draft_probs": sampler.softmax(logits[:, :1]),
    }
    versions = [np.asarray(version) for version in versions]
    arguments = {
        key: where.place(np.asarray(value))[0] for key, value in (arguments | others).items()
    }
    arguments[name], address = where.place(versions[0])
    calls = [(function, each) for each in settings for function in FUNCTIONS]
    with racing(address, versions):
        for function, each in where.repeat(calls):
            with suppress(ValueError):  # the host saw a value out of range
                call_in_range(where, function, each | arguments)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 100,
        lambda x: x - np.inf,
        lambda x: x + np.nan,
        lambda x: np.full_like(x, LARGEST),
        lambda x: np.zeros_like(x),
        lambda x: x[..., ::-1] * 1e3,
    ],
    ids=["raised", "-inf", "nan", "largest", "equal", "reversed"],
)
def test_logits(where, racing, rng, change):
    x = rows("flat", rng, 2 * ROWS, LENGTH).reshape(ROWS, 2, LENGTH)
    race_calls(where, racing, rng, "logits", [x, change(x)], {}, SETTINGS)
    if isinstance(where, OnHost):
        race_calls(where, racing, rng, "logits", [x, change(x)], {}, CHAINS)


@pytest.mark.slow
def test_logits_under_a_chain_of_filters_on_a_gpu(racing, rng):
    x = rows("wide", rng, 2 * ROWS, LENGTH).reshape(ROWS, 2, LENGTH)
    settings = [CHAINS[0] | CHAINS[1]]
    race_calls(OnEmulator(), racing, rng, "logits", [x, x + 100, x - np.inf], {}, settings)


@pytest.mark.parametrize("settings", SETTINGS + CHAINS, ids=str)
def test_one_token_from_rows_whose_weights_overflow(racing, rng, settings):
    """Logits above the maximum that was found make every sum wrap around. A call is so short that
    it takes thousands to meet that."""
    x = rows("flat", rng, ROWS, LENGTH)
    logits = x.copy()
    with racing(logits.ctypes.data, [x, x[:, ::-1] * 1e3]):
        tokens = [sampler.sample(logits, invalid_token=-1, **settings) for _ in range(3000)]
    assert_between(np.array(tokens), -1, LENGTH - 1)


@pytest.mark.parametrize("length", [5, 300, LENGTH])
@pytest.mark.parametrize("name", ["x", "temperature"])
def test_softmax(where, racing, rng, name, length):
    x, temperature = rows("flat", rng, 64, length), np.ones(64, np.float32)
    versions = {"x": [x, x + 100, x - np.inf], "temperature": [temperature, 0 * temperature]}
    arguments = {key: where.place(each[0]) for key, each in versions.items()}
    with racing(arguments[name][1], versions[name]):
        for function in where.repeat([where.module.softmax, where.module.log_softmax]):
            result = function(arguments["x"][0], temperature=arguments["temperature"][0], sink=1.0)
            assert where.fetch(result).shape == x.shape


IDS = np.arange(0, 8000, 100).reshape(ROWS, -1)
MANY_IDS = np.arange(0, 8000, 2).reshape(ROWS, -1)
PENALISED = {"history": IDS, "presence_penalty": [1.0, 1.0]}
LOOPS = [np.resize(IDS[0, :period], (ROWS, 700)) for period in (1, 7, 40)]
REPEATS = {"history": LOOPS[1], "dry_multiplier": 1.0, "dry_base": 1.01, "no_repeat_ngram": 3}
WINDOWED = PENALISED | REPEATS | {"penalty_window": 1, "dry_window": 1}
INTERVAL = {"typical_p": 0.5, "xtc_probability": 1.0, "xtc_threshold": 1e-3}
RARER_CHANGES = {
    "history with repeats": ([*LOOPS, LOOPS[1] + HUGE, LOOPS[0] - 1], REPEATS),
    "history of listed repeats": ([*LOOPS, -LOOPS[1]], REPEATS | {"allowed_ids": IDS[0]}),
    "history_length with repeats": ([[1, 700], [HUGE, 0]], REPEATS),
    "dry_breakers": ([IDS, IDS + 7, IDS + HUGE, -IDS], REPEATS),
    "ngram_exempt": ([IDS, IDS + 7, IDS + HUGE, -IDS], REPEATS),
    "dry_window": ([[0, 700], [-1, 5], [HUGE, -HUGE]], REPEATS),
    "penalty_window": ([[0, 700], [-1, 5], [HUGE, -HUGE]], PENALISED),
    "no_repeat_ngram": ([[0, 1], [HUGE, 5], [-1, 0]], REPEATS),
    "draft_tokens with repeats": ([[[1], [2]], [[HUGE], [-HUGE]]], REPEATS),
    "parents in a window": ([[-1, 0], [1, 1], [0, HUGE]], WINDOWED),
    "softcap": ([[0.0, 30.0], [1.0, 0.0], [-1.0, np.nan]], PENALISED),
    "typical_p": ([[0.1, 1.0], [1.0, 0.9], [2.0, 0.0]], {}),
    "min_keep": ([[0, 50], [HUGE, 2], [-1, 0]], INTERVAL),
    "allowed_ids in an interval": ([IDS[0], IDS[1] + 7, IDS[0] * 0 - 1], INTERVAL),
}
CHANGES = {
    "slots": ([[0, 1], [HUGE, -HUGE]], PENALISED),
    "indices": ([[0, 1], [1, 0], [HUGE, -HUGE]], {}),
    "history": ([IDS, IDS[::-1] + 7, IDS + HUGE], PENALISED),
    "history of listed tokens": ([IDS, IDS + 300, IDS + HUGE], PENALISED | {"allowed_ids": IDS[0]}),
    "history_length": ([[1, 40], [HUGE, 2**31 - 1], [0, 0]], PENALISED),
    "prompt_length": ([[1, 40], [HUGE, -HUGE]], PENALISED),
    "presence_penalty": ([[0.0, 0.0], [1.0, 1.0], [np.nan, 1.0]], PENALISED),
    "bias_ids": ([IDS, IDS[::-1] + 7, IDS + HUGE], {"bias": np.ones(IDS.shape)}),
    "bias": ([np.zeros(LENGTH), np.full(LENGTH, 100.0), np.full(LENGTH, -np.inf)], {}),
    "allowed": ([bitmask(np.arange(LENGTH) % every == 1) for every in (2, 1, 4000)], {}),
    "allowed as booleans": ([np.arange(LENGTH) % every == 1 for every in (2, 1, 4000)], {}),
    "allowed_ids": ([IDS[0], IDS[1] + 7, IDS[0] + HUGE, IDS[0] * 0 - 1], {}),
    "allowed_ids in numbers": ([MANY_IDS[0], MANY_IDS[1] + 7, MANY_IDS[0] + HUGE], {}),
    "temperature": ([[0.0, 1.0], [1.0, 0.0], [-1.0, np.nan]], {}),
    "top_k": ([[1, 5000], [5000, 0], [50, 50]], {}),
    "top_p": ([[0.1, 1.0], [1.0, 0.99], [2.0, 0.0]], {}),
    "tokens": ([[1, 2], [HUGE, -HUGE], [-1, -100]], {}),
    "draft_tokens": ([[[1], [2]], [[HUGE], [-HUGE]], [[-1], [-1]]], PENALISED),
    "tree_tokens": ([[[0, 1], [0, 2]], [[0, HUGE], [0, -HUGE]]], PENALISED),
    "parents": ([[-1, 0], [1, 1], [0, HUGE], [-1, -1]], PENALISED),
    "draft_probs": (
        [np.full((ROWS, 1, LENGTH), q, np.float32) for q in (0, 1, 1e-4, np.nan, -1e30)],
        {},
    ),
}


@pytest.mark.parametrize("case", CHANGES)
def test_every_other_argument(where, racing, rng, case):
    versions, others = CHANGES[case]
    race_calls(where, racing, rng, case.split()[0], versions, others, SETTINGS[:4:3])


@pytest.mark.parametrize(
    ("where", "case"),
    [
        *((OnHost, case) for case in RARER_CHANGES),
        *(
            pytest.param(OnEmulator, case, marks=pytest.mark.slow)
            for case in ("history with repeats", "dry_breakers", "parents in a window")
        ),
    ],
    indirect=["where"],
)
def test_the_arguments_of_rarer_filters_and_edits(where, racing, rng, case):
    versions, others = RARER_CHANGES[case]
    race_calls(where, racing, rng, case.split()[0], versions, others, SETTINGS[3:4])

"""The lean path gives the CPU's bits in every shape, and hands on rows that it cannot finish."""

import emulator
import ml_dtypes
import numpy as np
import pytest

import sampler
from benchmarks import inputs

DTYPES = {"forward": np.float32, "reverse": ml_dtypes.bfloat16, 5: np.float16}
SHAPES = [("H100", 1), ("H100", 4), ("H100", 16), ("A100", 1), ("A100", 2), ("T4", 16)]
SETTINGS = [
    {"temperature": 0},
    {"temperature": 0.8},
    {"temperature": 3, "offset": 5},
    {"min_p": 1e-4},
    {"top_k": 50, "top_p": 0.9},
    {"top_k": 64, "top_p": 0.3, "order": "transformers", "keep_ties": True},
    {"top_k": 7, "top_p": 0.8, "min_p": 0.01, "temperature": 2, "order": "llama.cpp"},
    {"top_p": 0.95, "min_p": 1e-5, "order": "vllm"},
    {"top_p": 0.5},
]


def rows_of_every_kind(rng, length, dtype):
    """A model's, a flat one, ties, a masked one, one far from 0, and a bad one."""
    model = inputs.logits("stand-in", length, 2, "float32")
    flat = rng.standard_normal(length)
    masked = np.where(rng.random(length) < 0.002, flat, -np.inf)
    masked[-1] = 0
    return np.stack([model[1], flat, np.round(flat), masked, model[0] - 900, flat + np.nan]).astype(
        dtype
    )


def assert_cpu_tokens(gpu, logits, place=np.asarray, **settings):
    placed = {k: place(v) if isinstance(v, np.ndarray) else v for k, v in settings.items()}
    tokens = gpu.download(gpu.sampler.sample(gpu.upload(logits), **placed))
    assert np.array_equal(tokens, sampler.sample(logits, invalid_token=-1, **settings)), settings


@pytest.mark.parametrize("order", DTYPES)
@pytest.mark.parametrize(("card", "blocks"), SHAPES)
def test_every_shape_and_kind_of_row(gpu, card, blocks, order, rng):
    logits = rows_of_every_kind(rng, 3001, DTYPES[order])
    with gpu.configured(card=card, order=order, cluster_blocks=blocks):
        for settings in SETTINGS[:: 1 if blocks < 16 else 4]:
            assert_cpu_tokens(gpu, logits, seed=int(rng.integers(1000)), **settings)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 9, 17, 129, 257, 16_384, 16_391])
def test_rows_that_end_anywhere_in_a_vector(gpu, length, rng):
    logits = rng.standard_normal((3, length)).astype(np.float16)
    logits[0, 0] = logits[1, -1] = 3
    for settings in ({}, {"top_k": 2}, {"top_p": 0.9}):
        assert_cpu_tokens(gpu, logits, seed=1, **settings)


@pytest.mark.parametrize("settings", [{}, {"top_k": 50}, {"top_p": 0.9}], ids=str)
def test_rows_with_more_layers_than_one_batch_of_loads(gpu, settings):
    """And with more buckets than one round of a race."""
    with gpu.configured(find_races=False) if gpu.name == "emulated" else gpu.configured():
        assert_cpu_tokens(gpu, inputs.logits("flat", 300_001, 1, "float32"), seed=2, **settings)


@pytest.mark.parametrize(("card", "blocks"), [("H100", 1), ("H100", 4), ("A100", 4)])
@pytest.mark.parametrize("where", ["device", "pinned", "host"])
@pytest.mark.parametrize("slots", [None, [5, 0, 3, 3, 1, 2]], ids=["rows", "slots"])
@pytest.mark.parametrize("has_top_p", [False, True])
def test_settings_by_row(gpu, card, blocks, where, slots, has_top_p, rng):
    settings = {
        "temperature": np.float32([0, 0.7, 1, 1.3, 1e-35, 1]),
        "top_k": np.int32([0, 50, 0, 1000, 3, 0]),
        "min_p": np.float16([0, 0, 0.05, 0, 0, 0]),
        "seed": rng.integers(0, 2**63, 6).astype(np.uint64),
        "offset": np.arange(12)[::-2].copy(),
    }
    settings |= {"top_p": np.float64([1, 0.9, 0.5, 0.95, 1, 0.9])} if has_top_p else {}
    settings |= {"slots": np.array(slots)} if slots else {}
    logits = inputs.logits("stand-in", 5003, 6, "bfloat16")
    with gpu.configured(
        card=card, cluster_blocks=blocks, order=int(rng.integers(99)), rows_per_launch=4
    ):
        place = {"device": gpu.upload, "pinned": gpu.pin, "host": np.asarray}[where]
        assert_cpu_tokens(gpu, logits, place, **settings)


@pytest.mark.parametrize("blocks", [1, 4])
def test_a_setting_out_of_range_spoils_its_own_row(gpu, blocks):
    logits = inputs.logits("stand-in", 5003, 3, "float32")
    settings = {"top_p": gpu.upload(np.float32([0.5, 2])), "slots": gpu.upload(np.array([0, 1, 2]))}
    with gpu.configured(cluster_blocks=blocks):
        tokens = gpu.sampler.sample(gpu.upload(logits), seed=1, invalid_token=7, **settings)
    assert gpu.download(tokens).tolist() == [sampler.sample(logits[0], top_p=0.5, seed=1), 7, 7]


# ---- Counted in the emulator --------------------------------------------------------------------


@pytest.mark.parametrize(
    ("card", "batch", "blocks", "threads"),
    [
        ("H100", 1, 16, 256),
        ("H100", 8, 16, 256),
        ("H100", 32, 4, 256),
        ("H100", 64, 2, 512),
        ("H100", 128, 1, 512),
        ("H100", 256, 1, 256),
        ("A100", 1, 16, 256),
        ("A100", 32, 2, 512),
        ("T4", 64, 1, 512),
    ],
)
def test_the_launch_table_fills_the_card(card, batch, blocks, threads):
    with emulator.configured(card=card):
        rows = np.broadcast_to(np.zeros(128_256, np.float16), (batch, 128_256))
        logits, tokens = emulator.to_device(rows), emulator.to_device(np.zeros(batch, np.int64))
        with emulator.counting() as counted, emulator.Graph():  # which is never run
            emulator.load().sample(logits, temperature=0, out=tokens)
    assert (counted.launches, counted.blocks, counted.threads) == (1, batch * blocks, threads)


@pytest.mark.parametrize("settings", [{"top_k": 5}, {"top_k": 500}], ids=["lean", "general"])
def test_a_refused_cluster_is_tried_smaller(settings):
    logits = inputs.logits("stand-in", 9000, 1, "float32")
    with (
        emulator.configured(cluster_blocks=16, largest_launched_cluster=2),
        emulator.counting() as counted,
    ):
        tokens = emulator.load().sample(emulator.to_device(logits), seed=1, **settings)
    assert (counted.launches, counted.cluster_blocks) == (1, 2)
    assert tokens.numpy() == sampler.sample(logits, seed=1, **settings)


def test_streams_and_graphs_never_share_their_meetings():
    logits = inputs.logits("stand-in", 9000, 2, "float32")
    expected = sampler.masked_probs(logits, top_k=5)
    with emulator.configured(card="A100", cluster_blocks=4):
        on_gpu = emulator.to_device(logits)
        results = [emulator.to_device(logits) for _ in range(3)]
        with emulator.Graph() as graph:
            emulator.load().masked_probs(on_gpu, top_k=5, out=results[0])
        with emulator.counting() as counted:
            for stream, out in zip(
                [emulator.Stream(), emulator.Stream()], results[1:], strict=True
            ):
                with stream:
                    for _ in range(3):
                        emulator.load().masked_probs(on_gpu, top_k=5, out=out)
                        graph.replay()
    assert counted.allocations == 2  # one for each stream, which its later calls use again
    assert all(np.array_equal(result.numpy(), expected) for result in results)

"""Every launch shape gives the CPU's bits, on every card and in every order of threads, and the
common calls stay within their budgets of launches, reads and barriers."""

from random import Random

import backends
import emulator
import ml_dtypes
import numpy as np
import pytest
from safety.test_random_calls import CHECKS, RandomCall

import sampler
from benchmarks import inputs
from sampler._check import Call, example_calls

DTYPES = {"forward": np.float32, "reverse": ml_dtypes.bfloat16, 5: np.float16}
any_order = pytest.mark.parametrize("order", DTYPES)
CLUSTERS = [("H100", blocks) for blocks in (1, 2, 4, 8, 16)]
CLUSTERS += [("RTX 5090", 16), ("RTX 4090", 2), ("A100", 8), ("T4", 4)]
LARGEST_CLUSTER = {"H100": 16, "RTX 5090": 8}


def hard_calls(length, dtype):
    """Rows and settings that overflow what a block keeps on chip."""
    rng = np.random.default_rng(length)
    flat = rng.standard_normal((1, length)).astype(dtype)
    equal = np.zeros_like(flat)
    rising = np.linspace(-9, 9, length).astype(dtype)[None]
    banned = np.where(rng.random(length) < 0.001, flat, -np.inf).astype(dtype)
    banned[0, -1] = 0
    far_apart = (flat.astype(np.float32) * 1000).astype(dtype)
    history = {"history": rng.integers(0, length, (1, 2 * length)), "presence_penalty": 0.5}
    draws = {
        "all equal": (equal, {"top_k": length - 2, "top_p": 0.7}),
        "rising": (rising, {"top_k": 300, "top_p": 0.99, "order": "vllm", "min_p": 1e-4}),
        "nearly all banned": (banned, {"top_k": 50, "emit_dist": True}),
        "far apart": (far_apart, {"top_k": length // 2, "temperature": 900, "top_p": 0.5}),
        "many draws": (flat, {"top_k": 3, "num_samples": 1100}),
        "a long history": (flat, {"top_p": 0.3, "bias": rising[0], **history}),
    }
    for name, (logits, settings) in draws.items():
        yield Call(name, "sample", (logits,), {"seed": 4, **settings})
    yield Call("a list that overflows", "logprobs", (equal, [1]), {"top_n": 2100})
    yield Call("a sink alone", "softmax", (equal - np.inf,), {"sink": 0.0})


def assert_cpu_bits(gpu, calls):
    for call in calls:
        assert call.result_bytes(gpu.sampler, "cuda") == call.result_bytes(), call.name


@any_order
@pytest.mark.parametrize(("card", "blocks"), CLUSTERS)
def test_every_cluster_size(gpu, card, blocks, order):
    with gpu.configured(card=card, order=order, cluster_blocks=blocks, general_only=True):
        assert_cpu_bits(gpu, example_calls(1, 5003, DTYPES[order]))


@any_order
@pytest.mark.parametrize(("card", "blocks"), [("H100", 1), ("H100", 4), ("A100", 2)])
def test_rows_that_overflow_the_chip(gpu, card, blocks, order):
    with gpu.configured(card=card, order=order, cluster_blocks=blocks, general_only=True):
        assert_cpu_bits(gpu, hard_calls(20_011, DTYPES[order]))


@any_order
def test_patches_with_a_bitmap_of_two_levels(gpu, order, rng):
    logits = rng.standard_normal((1, 40_009)).astype(DTYPES[order])
    edits = {"history": rng.integers(0, logits.size, (1, 300)), "presence_penalty": 1}
    with gpu.configured(order=order, cluster_blocks=1):
        assert_cpu_bits(gpu, [Call("penalised", "masked_probs", (logits,), {"top_k": 5, **edits})])


def test_a_large_count_right_after_another_search(gpu):
    logits = inputs.logits("stand-in", 20_011, 2, "float32")
    settings = {"typical_p": 0.3, "min_keep": 1000, "seed": 1}
    assert_cpu_bits(gpu, [Call("min_keep", "sample", (logits,), settings)])


@pytest.mark.parametrize("card", emulator.CARDS)
def test_the_launch_table_at_a_real_vocabulary(gpu, card):
    with gpu.configured(card=card):
        assert_cpu_bits(gpu, example_calls(1, 151_936, ml_dtypes.bfloat16))


@any_order
@pytest.mark.parametrize(("card", "blocks"), [("H100", 1), ("H100", 2), ("T4", 2)])
def test_split_jobs_with_their_edits_in_global_memory(gpu, card, blocks, order):
    choices = {"cluster_blocks": blocks, "rows_per_launch": 2, "edits_in_global": True}
    with gpu.configured(card=card, order=order, **choices):
        assert_cpu_bits(gpu, example_calls(3, 1001, DTYPES[order]))


@any_order
@pytest.mark.parametrize("length", [1, 16, 17, 64, 255, 512, 513, 2047, 4096, 8185, 8192, 8193])
def test_every_team_size_for_short_rows(gpu, length, order, rng):
    rows = 2 + 9000 // (length + 16)
    scores = rng.normal(0, 3, (rows, length)).astype(DTYPES[order])
    settings = {"sink": rng.normal(size=rows), "temperature": np.arange(rows) % 3}
    with gpu.configured(order=order):
        functions = ["softmax", "log_softmax"]
        assert_cpu_bits(gpu, [Call(name, name, (scores,), settings) for name in functions])


@any_order
@pytest.mark.parametrize(("card", "blocks"), [("H100", 1), ("H100", 4), ("A100", 4)])
@pytest.mark.parametrize("settings", [{}, {"top_k": 5}, {"top_p": 0.9, "num_samples": 70}], ids=str)
def test_a_result_written_over_its_input(gpu, card, blocks, settings, order, rng):
    logits = rng.standard_normal((1, 9001)).astype(DTYPES[order])
    with gpu.configured(card=card, order=order, cluster_blocks=blocks):
        on_gpu = gpu.upload(logits)
        tokens, _ = gpu.sampler.sample(on_gpu, seed=3, out_dist=on_gpu, **settings)
    expected, _ = sampler.sample(logits, seed=3, out_dist=logits, **settings)
    assert np.array_equal(gpu.download(tokens), expected)
    assert gpu.download(on_gpu).tobytes() == logits.tobytes()


@any_order
def test_a_bad_short_row_written_over_its_input(gpu, order, rng):
    scores = rng.standard_normal((3, 201)).astype(DTYPES[order])
    scores[1, 7], scores[2] = np.nan, -np.inf
    on_gpu = gpu.upload(scores)
    with gpu.configured(order=order):
        gpu.sampler.softmax(on_gpu, sink=0.0, out=on_gpu)
    assert gpu.download(on_gpu).tobytes() == sampler.softmax(scores, sink=0.0).tobytes()


@any_order
def test_a_cluster_shares_settings_that_lie_on_the_gpu(gpu, order, rng):
    """The second row's are out of range, so its blocks pass no barrier but those for the task."""
    logits, top_p = rng.standard_normal((2, 5003)).astype(DTYPES[order]), np.float32([0.5, 2])
    with gpu.configured(order=order, cluster_blocks=4):
        dist = gpu.sampler.masked_probs(gpu.upload(logits), top_p=gpu.upload(top_p))
    good, bad = gpu.download(dist)
    assert good.tobytes() == sampler.masked_probs(logits[0], top_p=0.5).tobytes()
    assert np.isnan(bad.astype(np.float32)).all()


@any_order
def test_top_tokens_from_a_list_that_is_already_sorted(gpu, order, rng):
    """Their selection then has no barrier of its own."""
    logits = rng.standard_normal((1, 5003)).astype(DTYPES[order])
    with gpu.configured(order=order, cluster_blocks=1):
        call = Call("top tokens", "logprobs", (logits, [-1]), {"top_k": 50, "top_n": 40})
        assert_cpu_bits(gpu, [call])


def test_random_calls_on_random_launch_shapes(gpu, campaign_seeds):
    for seed in campaign_seeds:
        random = Random(f"launch {seed}")
        choices = {
            "card": random.choice(["H100", "A100"]) if gpu.name == "emulated" else None,
            "cluster_blocks": random.choice([1, 2, 2, 4, 8, 16]),
            "rows_per_launch": random.randrange(4),
            "general_only": random.random() < 0.5,
            "edits_in_global": random.random() < 0.5,
        }
        try:
            with gpu.configured(order=random.choice(["forward", "reverse", seed]), **choices):
                random.choice(CHECKS)(RandomCall(random, backends.load(gpu.name)))
        except Exception as error:
            error.add_note(f"Repeat with --campaign 1 --campaign-start {seed}")
            raise


# ---- Counted in the emulator --------------------------------------------------------------------


@pytest.mark.parametrize(("card", "blocks"), CLUSTERS)
def test_a_chosen_cluster_size_is_launched_where_the_card_has_it(card, blocks):
    with emulator.configured(card=card, cluster_blocks=blocks), emulator.counting() as counted:
        emulator.load().sample(np.zeros((2, 10), np.float32), device="cuda")
    assert counted.cluster_blocks == min(blocks, LARGEST_CLUSTER.get(card, 1))
    assert counted.blocks == 2 * min(blocks, LARGEST_CLUSTER.get(card, 16))


def model_rows(rng, rows, length, dtype):
    """Logits that fall off like a language model's, with likely tokens bunched at low ids."""
    ranks = np.argsort(np.argsort(np.arange(1, length + 1) * rng.lognormal(0, 2, (rows, length))))
    slopes = np.linspace(1.2, 2.6, rows)[:, None]
    return (20 - slopes * np.log(ranks + 1) + rng.normal(0, 0.1, ranks.shape)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("blocks", [0, 1], ids=["split rows", "whole rows"])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"min_p": 0.05},
        {"top_k": 50},
        {"top_k": 50, "top_p": 0.9},
        {"top_p": 0.9, "temperature": 0.6},
        {"top_k": 50, "top_p": 0.9, "order": "transformers"},
        {"top_k": 50, "top_p": 0.9, "min_p": 0.01, "order": "vllm", "temperature": [0.7, 1.1]},
    ],
    ids=str,
)
def test_common_calls_take_one_launch_one_read_and_no_cluster_barrier(settings, blocks, dtype, rng):
    logits = model_rows(rng, 2, 128_256, dtype)
    on_gpu = emulator.to_device(logits)
    emulator.load().sample(emulator.to_device(logits[:, :9]))  # the first call prepares the card
    with emulator.configured(cluster_blocks=blocks), emulator.counting() as counted:
        tokens = emulator.load().sample(on_gpu, seed=1, **settings)
    assert np.array_equal(tokens.numpy(), sampler.sample(logits, seed=1, **settings))
    assert (counted.launches, counted.copies, counted.waits, counted.mode_changes) == (1, 0, 0, 0)
    assert counted.cluster_barriers == 0
    assert counted.bytes_read <= 1.1 * logits.nbytes
    assert counted.bytes_read_16_at_a_time >= 0.99 * logits.nbytes


@pytest.mark.parametrize("shape", [(64, 128), (4, 4096)])
def test_softmax_of_short_rows_reads_once_and_writes_once(shape, rng):
    scores = rng.standard_normal(shape).astype(np.float16)
    on_gpu = emulator.to_device(scores)
    with emulator.counting() as counted:
        emulator.load().softmax(on_gpu)
    assert counted.launches == 1
    assert counted.bytes_read == counted.bytes_written == scores.nbytes

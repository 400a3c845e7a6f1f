"""The GPU's table of patches, whose bitmap has two levels where a long slice has few of them."""

import emulator
import numpy as np
import pytest
from backends import assert_same_bits
from inputs import BFLOAT16, rows

import sampler


@pytest.mark.parametrize(("ids", "fit"), [(600, True), (3000, False)])
@pytest.mark.skipif(emulator.SANITIZED, reason="a sanitizer replaces the count of plain writes")
def test_a_few_hundred_penalised_tokens_stay_on_a_t4_s_chip(rng, ids, fit):
    logits = rows("flat", rng, 1, 128_256, BFLOAT16)
    history = np.append(np.argsort(logits[0])[-9:], rng.integers(128_256, size=ids - 9))
    settings = {"top_k": 5, "presence_penalty": 3, "seed": 1, "offset": 0}
    with emulator.configured(card="T4", cluster_blocks=1):
        on_gpu, seen, out = map(emulator.to_device, (logits, history, np.zeros(1, int)))
        emulator.load().sample(on_gpu[:, :9])  # the first call prepares the card
        with emulator.counting() as counted:
            emulator.load().sample(on_gpu, history=seen, out=out, **settings)
    assert (counted.bytes_written == out.numpy().nbytes) == fit  # the token, and no table
    assert_same_bits(out.numpy(), sampler.sample(logits, history=history, **settings))


@pytest.mark.parametrize("listed", [False, True], ids=["all", "allowed_ids"])
@pytest.mark.parametrize("in_global", [False, True])
def test_two_levels_give_the_cpu_s_bits(gpu, rng, listed, in_global):
    length = 40_003
    logits = rows("flat", rng, 1, length)
    ids = np.concatenate([np.arange(70), rng.integers(length, size=40), [length - 1]])
    settings = {
        "history": np.tile(rng.permutation(ids)[:60], 2),
        "frequency_penalty": 0.5,
        "dry_multiplier": 1,
        "dry_breakers": ids[:2],
        "bias": dict.fromkeys(ids[::3].tolist(), 2.0),
        "allowed_ids": ids[5:] if listed else None,
    }
    with gpu.configured(cluster_blocks=1, edits_in_global=in_global):
        edited = gpu.download(gpu.sampler.mask_logits(gpu.upload(logits), **settings))
    assert_same_bits(edited, sampler.mask_logits(logits, **settings))

"""Seeds stay with their clips as Whisper drops finished ones and tries others again."""

import numpy as np
import pytest
import torch
import transformers

import sampler
from sampler.integrations.transformers import disable, enable

pytestmark = pytest.mark.slow

NAME = "openai/whisper-tiny"
SHORT = {"language": "en", "max_new_tokens": 4}


@pytest.fixture(scope="module")
def model():
    model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
    del model.model.encoder.layers[1:]  # most of the time, and the words do not matter here
    enable(model)
    return model


@pytest.fixture(scope="module")
def processor():
    return transformers.WhisperProcessor.from_pretrained(NAME)


def noise(*seconds):
    return [np.random.default_rng(n).normal(0, 0.1, 16_000 * n).astype("f") for n in seconds]


@pytest.fixture
def keys(monkeypatch):
    """The seed and offset of each row of each draw that is not greedy."""
    seen, sample = [], sampler.sample

    def noted(logits, seed, offset, **rest):
        if rest["temperature"]:
            seen.append(list(zip(seed.tolist(), offset.tolist(), strict=True)))
        return sample(logits, seed=seed, offset=offset, **rest)

    monkeypatch.setattr(sampler, "sample", noted)
    return seen


def test_greedy_output_is_stock_output(model, processor):
    features = processor(noise(1), sampling_rate=16_000, return_tensors="pt").input_features
    disable(model)
    stock = model.generate(features, **SHORT)
    enable(model)
    assert torch.equal(model.generate(features, **SHORT), stock)


def test_a_long_clip_keeps_its_seed_when_a_short_one_ends(model, processor, keys):
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
    both = processor(noise(2, 31), sampling_rate=16_000, return_tensors="pt", **whole)
    options = SHORT | {"temperature": 1.0, "return_timestamps": True}
    options |= {"no_speech_threshold": 1.0, "logprob_threshold": -1e9}
    together = model.generate(**both, seeds=iter([5, 6]), **options)
    drawn = [key for step in keys for key in step]
    assert [len(keys[0]), len(keys[-1])] == [2, 1]
    assert keys[-1][0][0] == 6
    assert len(set(drawn)) == len(drawn)
    alone = model.generate(**{k: v[1:] for k, v in both.items()}, seeds=6, **options)
    assert torch.equal(together[1, : alone.shape[1]], alone[0])


def test_a_clip_that_is_tried_again_keeps_its_seed(model, processor, keys, monkeypatch):
    failures = iter([False, True, False])
    monkeypatch.setattr(model, "_need_fallback", lambda *_: (next(failures), False))
    features = processor(noise(1, 2), sampling_rate=16_000, return_tensors="pt").input_features
    model.generate(features, temperature=(0.5, 1.0), seeds=[5, 6], **SHORT)
    assert keys[0] == [(5, 0), (6, 0)]
    [(seed, offset)] = keys[-1]
    assert seed == 6
    assert offset >= 2**24


def test_the_speech_pipeline_takes_seeds(model, processor, keys):
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    pipeline = transformers.pipeline("automatic-speech-recognition", model=model, **parts)
    pipeline(noise(1, 2), generate_kwargs=SHORT | {"temperature": 1.0, "seeds": [5, 6]})
    assert (keys[0], keys[-1][0][0]) == ([(5, 0)], 6)

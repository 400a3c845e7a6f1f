"""Bad arguments are refused by name, before anything is written."""

import re

import ml_dtypes
import numpy as np
import pytest

import sampler

X = np.zeros((4, 10), np.float32)
DRAFT = np.zeros((4, 3, 10), np.float32), np.zeros((4, 2), np.int64)

# Arguments of `sample` beside X, the error, and words of its message; "..." stands for anything.
REFUSALS = [
    ({"logits": None}, TypeError, "needs the argument 'logits'"),
    ({"logits": 1.0}, ValueError, "logits must have at least one axis, got shape ()"),
    ({"logits": "text"}, TypeError, "logits must hold real numbers ... got str"),
    ({"logits": {1: 2}}, TypeError, "logits must hold real numbers ... got dict"),
    ({"logits": [[1, 2], [3]]}, ValueError, "logits cannot be read as an array"),
    ({"logits": [1, None]}, TypeError, "logits ... got dtype object"),
    ({"logits": X.astype(bool)}, TypeError, "logits ... got dtype bool"),
    ({"logits": X.astype(np.complex64)}, TypeError, "logits ... got dtype complex64"),
    ({"logits": X.astype(ml_dtypes.float8_e5m2)}, TypeError, "logits ... float8_e5m2"),
    ({"logits": X.astype("m8[s]")}, TypeError, "logits ... timedelta64"),
    ({"logits": np.ma.masked_less(X, 0)}, TypeError, "logits ... mask would be ignored"),
    ({"logits": X[:, :0]}, ValueError, "logits must have rows of 1 to 2^24 ... (4, 0)"),
    ({"logits": np.broadcast_to(X[:, :1], (4, 2**24 + 1))}, ValueError, "2^24 ... 16777217"),
    ({"topk": 1}, TypeError, "sample() got an unexpected keyword argument 'topk'"),
    ({"sink": 1}, TypeError, "unexpected keyword argument 'sink'"),
    ({"temperature": "1"}, TypeError, "temperature must hold real numbers ... got str"),
    ({"temperature": True}, TypeError, "temperature ... got bool"),
    ({"temperature": 1j}, TypeError, "temperature ... got complex"),
    ({"temperature": -1}, ValueError, "temperature must be finite and at least 0, got -1.0"),
    ({"temperature": 1e39}, ValueError, "temperature must be finite ... got 1e+39"),
    ({"temperature": 10**400}, ValueError, "temperature must be a finite real number"),
    ({"top_p": [1, 1, np.nan, 1]}, ValueError, "top_p must be in [0, 1], got nan for row 2"),
    ({"top_p": [1, 1, 1]}, ValueError, "top_p must have shape (4,) ... got shape (3,)"),
    ({"top_p": np.ones((1, 4))}, ValueError, "top_p must have shape (4,) ... got shape (1, 4)"),
    ({"top_k": 2.0}, TypeError, "top_k must hold integers, got float"),
    ({"top_k": np.ones(4)}, TypeError, "top_k must hold integers, got dtype float64"),
    ({"top_k": np.timedelta64(1)}, TypeError, "top_k must hold integers"),
    ({"order": "hf"}, ValueError, "order must be 'joint', 'vllm', ... got 'hf'"),
    ({"order": 1}, TypeError, "order must be 'joint' ... got int"),
    ({"keep_ties": "no"}, TypeError, "keep_ties must be True or False, got str"),
    ({"seed": 1.5}, TypeError, "seed must hold integers or be a Generator, got float"),
    ({"seed": np.random.RandomState(0)}, TypeError, "seed ... got RandomState"),
    ({"seed": 2**64}, ValueError, "seed must fit in 64 bits"),
    ({"seed": [2**64] * 4}, ValueError, "seed ... must fit in 64 bits"),
    ({"seed": [1.5] * 4}, TypeError, "seed ... float"),
    ({"seed": [1]}, ValueError, "seed must have shape (4,), or be a scalar, got shape (1,)"),
    ({"offset": -(2**63) - 1}, ValueError, "offset must fit in 64 bits"),
    ({"uniform": 1}, ValueError, "uniform must be in [0, 1), got 1.0"),
    ({"uniform": 0.5, "num_samples": 2}, ValueError, "uniform ... num_samples"),
    ({"num_samples": 0}, ValueError, "num_samples must be in [1, 2147483647], got 0"),
    ({"num_samples": 2.0}, TypeError, "num_samples must be an integer, got float"),
    ({"invalid_token": 2**63}, ValueError, "invalid_token must fit in 64 bits"),
    ({"invalid_token": 2**31}, ValueError, "invalid_token ... got 2147483648"),
    ({"invalid_token": [0, 0, -(2**40), 0]}, ValueError, "invalid_token ... for row 2"),
    ({"indices": 0}, ValueError, "indices must be 1-D, got shape ()"),
    ({"indices": [0, 1, 2, 4]}, ValueError, "indices must be in [0, 4) ... got 4 for row 3"),
    ({"indices": [0], "logits": X[0]}, ValueError, "logits must be 2-D with indices"),
    ({"slots": [0]}, ValueError, "slots must have shape (4,), got shape (1,)"),
    ({"slots": [0, 1, 2, 3], "top_k": [1] * 9, "min_p": [0] * 3}, ValueError, "slots ... [0, 3)"),
    ({"slots": [0, 0, 0, 1], "seed": [1]}, ValueError, "slots must be in [0, 1)"),
    ({"slots": [0] * 4, "offset": [1] * 9}, ValueError, "offset must have shape (4,)"),
    ({"bias": 1.0}, ValueError, "bias must have shape (4, 10) ... got shape ()"),
    ({"bias": [1.0]}, ValueError, "bias must have shape (4, 10) ... got shape (1,)"),
    ({"bias_ids": [1]}, ValueError, "bias_ids needs bias"),
    ({"bias": [1, 2], "bias_ids": [1]}, ValueError, "bias_ids must have shape (4, 2)"),
    ({"bias": {1: 1}, "bias_ids": [1]}, ValueError, "bias_ids must be None"),
    ({"bias": {10: 1}}, ValueError, "bias's keys must be ... [0, 10), got 10"),
    ({"bias": {-1: 1}}, ValueError, "bias must have token ids as its keys, got -1"),
    ({"bias": {"1": 1}}, TypeError, "bias's keys must hold integers"),
    ({"bias": {1: [1, 2]}}, ValueError, "bias must ... one number"),
    ({"history": [[1, 10]]}, ValueError, "history must be ... got 10 at position 1"),
    ({"history": [[1]] * 3}, ValueError, "history must have shape (4, n)"),
    ({"history": np.broadcast_to(np.int8(0), 2**31)}, ValueError, "history ... 2^31"),
    ({"history": [1], "history_length": 2}, ValueError, "history_length must be in [0, 1]"),
    ({"allowed": np.ones((4, 10), bool)}, TypeError, "allowed must be a bitmask ... bool"),
    ({"allowed": [True] * 10}, TypeError, "allowed must be a bitmask ... bool"),
    ({"allowed": np.ones((4, 1), np.int64)}, TypeError, "allowed must be a bitmask ... int64"),
    ({"from_logits": False, "bias": {}}, ValueError, "bias ... from_logits=False"),
    ({"from_logits": False, "presence_penalty": 1}, ValueError, "presence_penalty ... from_logits"),
    ({"from_logits": False, "temperature": 0.5}, ValueError, "temperature must be 0 or 1"),
    ({"from_logits": False, "temperature": [1, 0, 2, 1]}, ValueError, "temperature ... row 2"),
    ({"device": "gpu"}, ValueError, "device must be 'cpu', 'cuda' or 'cuda:N', got 'gpu'"),
    ({"device": 0}, TypeError, "device must be 'cpu', 'cuda' or 'cuda:N', got 0"),
    ({"stream": 1}, ValueError, "stream must be None for work on the CPU"),
    ({"stream": "default"}, TypeError, "stream must be a CUDA stream or its integer handle"),
    ({"out": [0] * 4}, TypeError, "out must be an array that is written in place, got list"),
    ({"out": np.zeros(4, np.int16)}, TypeError, "out must be int32 or int64, got dtype int16"),
    ({"out": np.zeros(1, np.int64)}, ValueError, "out must have shape (4,), got shape (1,)"),
    ({"out": np.broadcast_to(np.arange(4), 4)}, ValueError, "out must be writable"),
    ({"out_dist": np.zeros((4, 10))}, TypeError, "out_dist must be float32, ... float64"),
    ({"out_dist": X[:, :, None].copy()}, ValueError, "out_dist must have shape (4, 10)"),
]


def pattern(words):
    return ".*".join(re.escape(part.strip()) for part in words.split("..."))


@pytest.mark.parametrize(("arguments", "error", "words"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_sample_refuses(arguments, error, words):
    out, out_dist = np.full(4, 77, np.int32), np.full((4, 10), 77, np.float32)
    with pytest.raises(error, match=pattern(words)):
        sampler.sample(**{"logits": X, "out": out, "out_dist": out_dist} | arguments)
    assert (out == 77).all()
    assert (out_dist == 77).all()


OTHER_REFUSALS = [
    (lambda: sampler.sample(X, 1.0), TypeError, "takes at most 1 positional argument, got 2"),
    (lambda: sampler.sample(X, logits=X), TypeError, "multiple values for argument 'logits'"),
    (lambda: sampler.sample(X[:0], top_p=2), ValueError, "top_p must be in [0, 1]"),
    (lambda: sampler.mask_logits(X, bias={}), TypeError, "mask_logits() ... argument 'bias'"),
    (lambda: sampler.softmax([]), ValueError, "x must have rows of 1 to 2^24"),
    (lambda: sampler.softmax(DRAFT[0], sink=[0, 0, 0]), ValueError, "sink must have shape (4, 3)"),
    (lambda: sampler.softmax(X, sink=np.inf), ValueError, "sink must be finite or -inf, got inf"),
    (lambda: sampler.logprobs(X), TypeError, "logprobs() needs the argument 'tokens'"),
    (lambda: sampler.logprobs(X, [0, 0, 10, 0]), ValueError, "tokens must be ... 10 for row 2"),
    (lambda: sampler.logprobs(X, 0, top_n=-1), ValueError, "top_n must be in [0, 2147483647]"),
    (lambda: sampler.verify_draft(X, [[0]]), ValueError, "target_logits ... (B, K + 1, V)"),
    (lambda: sampler.verify_draft(DRAFT[0], [0, 0]), ValueError, "draft_tokens ... (4, 2)"),
    (lambda: sampler.verify_draft(*DRAFT, DRAFT[0]), ValueError, "draft_probs ... (4, 2, 10)"),
    (lambda: sampler.verify_draft(*DRAFT, X.astype("f2")), TypeError, "draft_probs ... float16"),
    (lambda: sampler.verify_draft(*DRAFT, allowed=[[1]] * 4), ValueError, "allowed ... (4, 3, n)"),
    (lambda: sampler.verify_draft(*DRAFT, min_p=[0, 0, 2, 0]), ValueError, "2.0 for request 2"),
    (lambda: sampler.set_num_threads(0), ValueError, "n must be in [1, 1024], got 0"),
    (lambda: sampler.set_num_threads(1.0), TypeError, "n must be an integer, got float"),
]


@pytest.mark.parametrize(
    ("call", "error", "words"), OTHER_REFUSALS, ids=[r[2] for r in OTHER_REFUSALS]
)
def test_other_calls_are_refused(call, error, words):
    with pytest.raises(error, match=pattern(words)):
        call()


def test_a_bad_row_of_a_draft_is_named_by_request_and_position():
    logits = DRAFT[0].copy()
    logits[2, 1] = -np.inf
    with pytest.raises(ValueError, match=pattern("(request 2, position 1) has nothing to keep")):
        sampler.verify_draft(logits, DRAFT[1], temperature=0)


@pytest.mark.skipif(bool(sampler.info()["gpus"]), reason="there is a GPU")
def test_asking_for_a_gpu_says_why_there_is_none():
    advice = "driver|GPU" if sampler.info()["gpu_architectures"] else "SAMPLER_CUDA"
    with pytest.raises(RuntimeError, match=advice):
        sampler.sample(X, device="cuda")

"""Bad arguments are refused by name, before anything is written."""

import re
from collections import UserDict, deque

import ml_dtypes
import numpy as np
import pytest

import sampler
from sampler import reference

X = np.zeros((4, 10), np.float32)
MASKED = np.ma.masked_less(X[0], 0)
HALF, BRAIN = X.astype(np.float16), X.astype(ml_dtypes.bfloat16)
WIDE = np.zeros((4, 1000), np.float32)
DRAFT = np.zeros((4, 3, 10), np.float32), np.zeros((4, 2), np.int64)

# Arguments of `sample` beside X, the error, and words of its message; "..." stands for anything.
REFUSALS = [
    ({"logits": None}, TypeError, "needs the argument 'logits'"),
    ({"logits": 1.0}, ValueError, "logits must have at least one axis, got shape ()"),
    ({"logits": "text"}, TypeError, "logits must hold real numbers ... got str"),
    ({"logits": {1: 2}}, TypeError, "logits must hold real numbers ... got dict"),
    ({"logits": [[1, 2], [3]]}, ValueError, "logits ... differ in shape, as (1,) and (2,) do"),
    ({"logits": [1, None]}, TypeError, "logits ... holds None"),
    ({"logits": X.astype(bool)}, TypeError, "logits ... got dtype bool"),
    ({"logits": X.astype(np.complex64)}, TypeError, "logits ... got dtype complex64"),
    ({"logits": X.astype(ml_dtypes.float8_e5m2)}, TypeError, "logits ... float8_e5m2"),
    ({"logits": X.astype("m8[s]")}, TypeError, "logits ... timedelta64"),
    ({"logits": np.ma.masked_less(X, 0)}, TypeError, "logits ... mask would be ignored"),
    ({"logits": [MASKED] * 4}, TypeError, "logits ... mask would be ignored"),
    ({"top_p": [1, 1, np.ma.masked, 1]}, TypeError, "top_p ... mask would be ignored"),
    ({"history": ([1], deque([2, np.ma.masked]))}, TypeError, "history ... mask would be ignored"),
    ({"bias": [{1: np.ma.masked}]}, TypeError, "bias ... mask would be ignored"),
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
    ({"seed": 1.5}, TypeError, "seed must hold integers ... one generator, got float"),
    ({"seed": [np.random.default_rng(0)] * 4}, TypeError, "seed ... one generator"),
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
    ({"bias": {-1: 1}}, ValueError, "bias ... keys must be token ids, got -1"),
    ({"bias": {"the": 1}}, TypeError, "bias ... keys must be token ids ... got 'the'"),
    ({"bias": {1.0: 1}}, TypeError, "bias ... keys must be token ids ... got 1.0"),
    ({"bias": {True: 1}}, TypeError, "bias ... keys must be token ids ... got True"),
    ({"bias": {2**64: 1}}, ValueError, "bias cannot be read"),
    ({"bias": {1: [1, 2]}}, TypeError, "bias ... one number"),
    ({"bias": [{1: "2"}]}, TypeError, "bias ... one number"),
    ({"bias": [{1: False}]}, TypeError, "bias ... one number"),
    ({"bias": [{}, {}, {}, {10: 1}]}, ValueError, "bias's keys ... got 10 ... for row 3"),
    ({"bias": [{1: 1}] * 3}, ValueError, "bias must have shape (4, n) ... got shape (3, 1)"),
    ({"bias": [{}, X[0]]}, TypeError, "bias ... each row needs a dict or None, got ndarray"),
    ({"bias": [[{}], [{}, {}]]}, ValueError, "bias ... lists of dicts differ in length"),
    ({"bias": [(1, 0.5), (2, 0.5)]}, ValueError, "bias must ... pass a dict {id: value}"),
    ({"bias": X > 0}, TypeError, "bias must ... (pass a boolean mask as allowed)"),
    ({"bias": [[1], [1, 2]], "bias_ids": [[1, 2], [1]]}, ValueError, "bias ... list of dicts"),
    ({"bias": [1, 2], "bias_ids": [[1, 2], [1]]}, ValueError, "bias_ids ... list of dicts"),
    ({"bias": [1, 2], "bias_ids": {1, 2}}, TypeError, "bias_ids ... a set has no order"),
    ({"history": {1, 2}}, TypeError, "history ... a set has no order"),
    ({"history": UserDict({1: 2})}, TypeError, "history must hold integers, got UserDict"),
    ({"history": iter([1])}, TypeError, "history must hold integers, got list_iterator"),
    ({"history": [[1], 2]}, ValueError, "history ... only the innermost lists"),
    ({"history": [[1], [1.5, 2]]}, TypeError, "history must hold integers, got dtype float64"),
    ({"history": [[1], None]}, TypeError, "history ... pass [] for a row with no history"),
    ({"allowed_ids": [[1], None]}, TypeError, "allowed_ids ... pass range(V)"),
    ({"allowed_ids": [[1], [True] * 10]}, TypeError, "allowed_ids ... mixes booleans"),
    ({"allowed_ids": [[2**64 - 1], []] * 2}, ValueError, "allowed_ids must be ... [0, 10)"),
    ({"allowed_ids": X == 0}, TypeError, "allowed_ids ... (pass a boolean mask as allowed)"),
    ({"allowed_ids": [True] * 10}, TypeError, "allowed_ids ... as allowed), got dtype bool"),
    ({"allowed_ids": [0, 1] * 5}, ValueError, "allowed_ids holds a 0 or 1 ... as allowed"),
    ({"repetition_penalty": 5}, ValueError, "repetition_penalty ... history"),
    ({"presence_penalty": [0, 0, 1, 0]}, ValueError, "presence_penalty ... history"),
    (
        {"history": [[1, 10]], "presence_penalty": 1},
        ValueError,
        "history must be ... got 10 at position 1",
    ),
    ({"history": [[1]] * 3}, ValueError, "history must have shape (4, n)"),
    ({"history": np.broadcast_to(np.int8(0), 2**31)}, ValueError, "history ... 2^31"),
    ({"history": [1], "history_length": 2}, ValueError, "history_length must be in [0, 1]"),
    (
        {"allowed": [True] * 9},
        ValueError,
        "allowed must have one boolean for each ... 10 ... got 9",
    ),
    ({"allowed": np.ones((4, 1), bool)}, ValueError, "allowed must have one boolean ... got 1"),
    ({"allowed": [5]}, TypeError, "allowed ... must hold booleans; pass token ids as allowed_ids"),
    ({"allowed": [(np.int32(5),)] * 4}, TypeError, "allowed ... ids as allowed_ids"),
    ({"allowed": {5, 7}}, TypeError, "allowed ... pass token ids as allowed_ids"),
    ({"allowed": []}, TypeError, "allowed ... a list must hold booleans"),
    ({"allowed": np.ones((4, 1), np.int64)}, TypeError, "allowed must ... allowed_ids ... int64"),
    ({"allowed": np.ones(10, np.uint8)}, TypeError, "allowed must hold booleans ... uint8"),
    ({"allowed": X}, TypeError, "allowed must ... additive mask as bias), got dtype float32"),
    ({"allowed": np.ones(10, np.int32)}, ValueError, "allowed has 10 integers ... as booleans"),
    ({"allowed": np.int32([5, 7, 9])}, ValueError, "allowed has 3 integers ... as allowed_ids"),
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


each_library = pytest.mark.parametrize("library", [sampler, reference], ids=["ours", "reference"])


def pattern(words):
    return ".*".join(re.escape(part.strip()) for part in words.split("..."))


@pytest.mark.parametrize(("arguments", "error", "words"), REFUSALS, ids=[r[2] for r in REFUSALS])
@each_library
def test_sample_refuses(library, arguments, error, words):
    float64_out = "float64" in words and "out_dist" in arguments
    if library is reference and (float64_out or arguments.keys() & {"device", "stream"}):
        assert reference.sample(X, **arguments) is not None  # what the reference alone takes
        return
    out, out_dist = np.full(4, 77, np.int32), np.full((4, 10), 77, np.float32)
    with pytest.raises(error, match=pattern(words)):
        library.sample(**{"logits": X, "out": out, "out_dist": out_dist} | arguments)
    assert (out == 77).all()
    assert (out_dist == 77).all()


OTHER_REFUSALS = [
    (lambda m: m.sample(X, 1.0), TypeError, "takes at most 1 positional argument, got 2"),
    (lambda m: m.sample(X, logits=X), TypeError, "multiple values for argument 'logits'"),
    (lambda m: m.sample(X[:0], top_p=2), ValueError, "top_p must be in [0, 1]"),
    (lambda m: m.masked_probs(WIDE, allowed=np.int32([5] * 15)), ValueError, "1000 tokens has 32"),
    (lambda m: m.logprobs(WIDE, 0, allowed=np.int32([5] * 65)), ValueError, "allowed has 65"),
    (lambda m: m.mask_logits([0, 0], allowed=np.int32([1, 1])), ValueError, "allowed has 2"),
    (lambda m: m.verify_draft(*DRAFT, allowed=[5]), TypeError, "allowed ... as allowed_ids"),
    (lambda m: m.verify_draft(*DRAFT, allowed_ids=[[[1]], [[1], [2]]]), ValueError, "innermost"),
    (lambda m: m.mask_logits(X, frequency_penalty=1), ValueError, "frequency_penalty ... history"),
    (lambda m: m.mask_logits(X, out=HALF), TypeError, "narrower ... float32, got dtype float16"),
    (
        lambda m: m.mask_logits(BRAIN, out=HALF),
        TypeError,
        "narrower ... bfloat16, got dtype float16",
    ),
    (lambda m: m.mask_logits(HALF, out=BRAIN), TypeError, "narrower ... got dtype bfloat16"),
    (lambda m: m.mask_logits(X.astype("i2"), out=HALF), TypeError, "narrower ... int16"),
    (
        lambda m: m.mask_logits(HALF, bias={}, out=HALF),
        TypeError,
        "out must be float32 with a bias",
    ),
    (lambda m: m.sample(X, temp=1), TypeError, "argument 'temp'; did you mean 'temperature'?"),
    (lambda m: m.sample(X, temprature=1), TypeError, "'temprature'; did you mean 'temperature'?"),
    (lambda m: m.sample(X, topP=1), TypeError, "'topP'; did you mean 'top_p'?"),
    (lambda m: m.sample(X, generator=1), TypeError, "'generator'; did you mean 'seed'?"),
    (lambda m: m.sample(X, logit_bias=1), TypeError, "'logit_bias'; did you mean 'bias'?"),
    (lambda m: m.sample(X, n=1), TypeError, "'n'; did you mean 'num_samples'?"),
    (lambda m: m.logprobs(X, 0, n=1), TypeError, "'n'; did you mean 'top_n'?"),
    (lambda m: m.sample(X, do_sample=1), TypeError, "'do_sample'; temperature=0 is greedy"),
    (lambda m: m.softmax(X, dim=0), TypeError, "'dim'; a row is always the last axis"),
    (lambda m: m.softmax(logits=X), TypeError, "'logits'; did you mean 'x'?"),
    (lambda m: m.sample(X, top_n=1), TypeError, "'top_n' is an argument of logprobs()"),
    (lambda m: m.softmax(X, rng=1), TypeError, "'seed' is an argument of sample(), masked_probs()"),
    (lambda m: m.softmax(X, colour=1), TypeError, "'colour'; it takes x, temperature, sink, out"),
    (lambda m: m.softmax([]), ValueError, "x must have rows of 1 to 2^24"),
    (lambda m: m.softmax(DRAFT[0], sink=[0, 0, 0]), ValueError, "sink must have shape (4, 3)"),
    (lambda m: m.softmax(X, sink=np.inf), ValueError, "sink must be finite or -inf, got inf"),
    (lambda m: m.logprobs(X), TypeError, "logprobs() needs the argument 'tokens'"),
    (lambda m: m.logprobs(X, [0, 0, 10, 0]), ValueError, "tokens must be ... 10 for row 2"),
    (lambda m: m.logprobs(X, 0, top_n=-1), ValueError, "top_n must be in [0, 2147483647]"),
    (lambda m: m.verify_draft(X, [[0]]), ValueError, "target_logits ... (B, K + 1, V)"),
    (lambda m: m.verify_draft(DRAFT[0], [0, 0]), ValueError, "draft_tokens ... (4, 2)"),
    (lambda m: m.verify_draft(*DRAFT, DRAFT[0]), ValueError, "draft_probs ... (4, 2, 10)"),
    (lambda m: m.verify_draft(*DRAFT, X.astype("f2")), TypeError, "draft_probs ... float16"),
    (lambda m: m.verify_draft(*DRAFT, allowed=X == 0), ValueError, "allowed ... (4, 3, n)"),
    (lambda m: m.verify_draft(*DRAFT, min_p=[0, 0, 2, 0]), ValueError, "2.0 for request 2"),
    (lambda _: sampler.set_num_threads(0), ValueError, "n must be in [1, 1024], got 0"),
    (lambda _: sampler.set_num_threads(1.0), TypeError, "n must be an integer, got float"),
]


@pytest.mark.parametrize(
    ("call", "error", "words"), OTHER_REFUSALS, ids=[r[2] for r in OTHER_REFUSALS]
)
@each_library
def test_other_calls_are_refused(library, call, error, words):
    with pytest.raises(error, match=pattern(words)):
        call(library)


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

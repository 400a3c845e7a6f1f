"""The PyTorch operators: their fakes match them, and compiled code gives sampler's results."""

import pytest
import torch

import sampler
from sampler.integrations import torch as operators
from sampler.integrations._operators import OPERATORS

pytestmark = pytest.mark.slow

LOGITS = 3 * torch.randn(4, 3, 70, generator=torch.Generator().manual_seed(0))
ROWS = LOGITS[:, -1]
IDS = torch.tensor([[1, 2], [3, 3], [69, 0], [7, 5]])
PER_ROW = {"top_k": torch.tensor([0, 1, 5, 9]), "top_p": 0.9, "order": "vllm"}
CALLS = [
    ("sample", ROWS, {"seed": -1, "offset": 2, "keep_ties": True, **PER_ROW}),
    ("sample", LOGITS.bfloat16(), {"seed": 2**64 - 1, "num_samples": 5, "emit_dist": True}),
    ("sample", ROWS, {"seed": IDS[:, 0], "history": IDS, "presence_penalty": 2.0}),
    ("sample", ROWS[0], {"uniform": 0.7, "min_p": None}),
    ("masked_probs", ROWS.half(), {"indices": torch.tensor([3, 3]), "min_p": 0.1}),
    ("masked_probs", ROWS.exp(), {"from_logits": False, **PER_ROW}),
    ("mask_logits", ROWS.bfloat16(), PER_ROW),
    ("mask_logits", ROWS.half(), {"allowed": ROWS > 0, "history": IDS, "repetition_penalty": 1}),
    ("mask_logits", ROWS.half(), {"history": IDS, "presence_penalty": 0.5}),
    ("mask_logits", ROWS.half(), {"history": IDS, "frequency_penalty": torch.zeros(4)}),
    ("mask_logits", ROWS.bfloat16(), {"bias": ROWS[0], "allowed_ids": IDS}),
    ("mask_logits", ROWS.half(), {"softcap": 5.0, "xtc_probability": 0.5, "seed": 1}),
    ("mask_logits", ROWS.half(), {"history": IDS, "no_repeat_ngram": 1}),
    ("mask_logits", ROWS.double(), {"top_k": 3}),
    ("softmax", LOGITS.transpose(0, 2), {"temperature": 2, "sink": torch.zeros(1, 3)}),
    ("log_softmax", ROWS.clone().requires_grad_(), {}),
    ("logprobs", ROWS, {"tokens": IDS[:, 0], "top_n": 3, **PER_ROW}),
    ("logprobs", LOGITS, {"tokens": torch.zeros(4, 3, dtype=torch.int32)}),
    ("logprobs", ROWS.clone().requires_grad_(), {"tokens": IDS[:, 0], "emit_entropy": True}),
    ("step", ROWS, {"seed": 3, "top_n": 2, "raw": True, **PER_ROW}),
    ("verify_draft", LOGITS, {"draft_tokens": IDS, "seed": 4, "temperature": 5.0}),
    (
        "verify_draft",
        LOGITS,
        {"draft_tokens": IDS, "draft_probs": LOGITS[:, 1:].softmax(-1), "seed": 4},
    ),
    (
        "verify_tree",
        LOGITS,
        {
            "draft_tokens": LOGITS.argmax(-1).roll(1, 1),
            "parents": torch.tensor([-1, 0, 1]),
            "seed": 4,
        },
    ),
]
each_call = pytest.mark.parametrize(("name", "logits", "options"), CALLS, ids=[c[0] for c in CALLS])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@each_call
def test_opcheck_passes(name, logits, options):
    operator = getattr(torch.ops.sampler, name).default
    given = {key: value for key, value in options.items() if value is not None}
    arguments = OPERATORS[name].arguments({"logits": logits, **given})
    report = torch.library.opcheck(operator, tuple(arguments))
    assert set(report.values()) == {"SUCCESS"}


@each_call
def test_a_whole_graph_gives_samplers_own_result(name, logits, options):
    compiled = torch.compile(getattr(operators, name), fullgraph=True, backend="aot_eager")
    got, want = compiled(logits, **options), getattr(sampler, name)(logits, **options)
    assert type(got) is type(want)
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_a_schema_names_each_argument_with_its_type():
    assert str(torch.ops.sampler.softmax.default._schema) == (
        "sampler::softmax(Tensor x, Scalar?[] numbers, Tensor? temperature=None, "
        "Tensor? sink=None) -> Tensor dense"
    )
    got = torch.ops.sampler.masked_probs(ROWS, [], top_k=IDS[:, 0], allowed_ids=IDS, order="vllm")
    assert torch.equal(got, sampler.masked_probs(ROWS, top_k=IDS[:, 0], allowed_ids=IDS))


def test_a_decode_loop_stops_recompiling_as_offset_and_batch_change():
    def step(logits, offset):
        return operators.sample(logits * 2, top_p=0.9, temperature=4.0, seed=1, offset=offset)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for offset in range(2, 14):
        logits = LOGITS.reshape(-1, 70)[:offset].clone()
        with torch.compiler.set_stance("default" if offset < 4 else "fail_on_recompile"):
            got = compiled(logits, offset)
        want = sampler.sample(logits * 2, top_p=0.9, temperature=4.0, seed=1, offset=offset)
        assert torch.equal(got, want)


def test_inductor_keeps_unseeded_draws_apart_and_follows_manual_seed():
    @torch.compile(fullgraph=True)
    def twice(logits):
        return operators.sample(logits), operators.sample(logits)

    flat = torch.zeros(8, 1000)
    torch.manual_seed(0)
    draws = [tokens.tolist() for tokens in (*twice(flat), *twice(flat))]
    assert len({tuple(tokens) for tokens in draws}) == 4
    torch.manual_seed(0)
    assert twice(flat)[0].tolist() == draws[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out": torch.empty(4, dtype=torch.int64)}, TypeError, "takes no out"),
        ({"bias": {1: 2.0}}, TypeError, "bias must be a tensor, not dict"),
        ({"top_p": [0.5]}, TypeError, "top_p must be a tensor or a number, not list"),
        ({"topk": 3}, TypeError, "topk"),
        ({"top_p": 1.5}, ValueError, "top_p"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        operators.sample(ROWS, **options)

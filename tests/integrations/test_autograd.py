"""Gradients of every float result, eager and compiled, against PyTorch's autograd in float64."""

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch.autograd import forward_ad

import sampler
from sampler.integrations import torch as operators

V = 300
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device(request.param):
        yield request.param


@pytest.fixture(params=["eager", "operator", pytest.param("compiled", marks=pytest.mark.slow)])
def function_named(request):
    def find(name):
        if request.param == "eager":
            return getattr(sampler, name)
        operator = getattr(operators, name)
        if request.param == "operator":
            return operator
        return torch.compile(operator, fullgraph=True, backend="aot_eager")

    return find


def settings_of(kind):
    """For three output rows."""
    history = torch.randint(V, (3, 150))
    return {
        "plain": {},
        "filters": {"temperature": torch.tensor([0.5, 0, 2]), "top_k": 40, "top_p": 0.9},
        "allowed_ids": {"temperature": 0.7, "allowed_ids": history},
        "edits": {"bias": torch.randn(V), "history": history, "repetition_penalty": 1.5},
        "softcap-xtc": {"softcap": 2.0, "xtc_probability": 1, "xtc_threshold": 0.01},
        "maps": {
            "indices": torch.tensor([2, 0, 2]),
            "slots": torch.tensor([1, 1, 0]),
            "temperature": torch.tensor([[0.5], [3.0]]),
        },
    }[kind]


each_kind = pytest.mark.parametrize(
    "kind", ["plain", "filters", "allowed_ids", "edits", "softcap-xtc", "maps"]
)


def exact_logits(x, settings):
    """The kept logits in float64, before and after the temperature, and which they are."""
    kept = sampler.mask_logits(x.detach(), **settings).isfinite()
    y = x.double()[settings.get("indices", ...)]
    if "softcap" in settings:
        y = 2 * (y / 2).tanh()
    y = y + settings.get("bias", 0)
    if "history" in settings:
        seen = torch.zeros_like(kept).scatter(-1, settings["history"], True)
        y = torch.where(seen, torch.where(y > 0, y / 1.5, y * 1.5), y)
    temperature = torch.as_tensor(settings.get("temperature", 1.0), dtype=torch.float64)
    temperature = temperature[settings.get("slots", ...)]
    if temperature.ndim:
        temperature = temperature.reshape(-1, 1)
    scaled = y / temperature.where(temperature > 0, 1)
    return y.where(kept, -torch.inf), scaled.where(kept, -torch.inf), kept


def exact_scores(x, settings):
    _, scaled, kept = exact_logits(x, settings)
    log_p = scaled.log_softmax(-1)
    return log_p, -(log_p.exp() * log_p.where(kept, 0)).sum(-1)


def assert_same_gradients(results, exact, inputs, rtol=2e-5, atol=3e-6):
    upstream = [torch.randn_like(each).where(each.isfinite(), 0) for each in results]
    got = torch.autograd.grad(results, inputs, upstream)
    want = torch.autograd.grad(exact, inputs, [each.double() for each in upstream])
    assert all(each.abs().max() > 0.01 for each in want)
    torch.testing.assert_close(got, want, rtol=rtol, atol=atol)


def pick(values, ids):
    return values.gather(-1, ids.clamp(min=0))


@each_kind
def test_scores(device, function_named, kind):
    x, settings = torch.randn(3, V, requires_grad=True), settings_of(kind)
    step = function_named("step")(x, seed=1, top_n=4, **settings)
    log_p, entropy = exact_scores(x, settings)
    top = pick(log_p, step.top_ids).where(step.top_ids >= 0, 0)
    exact = pick(log_p, step.tokens[:, None])[:, 0], entropy, top
    assert_same_gradients((step.logprob, step.entropy, step.top_logprobs), exact, x)


@each_kind
@pytest.mark.parametrize("name", ["masked_probs", "mask_logits"])
def test_dense_results(device, function_named, name, kind):
    x, settings = torch.randn(3, V, requires_grad=True), settings_of(kind)
    edited, scaled, _ = exact_logits(x, settings)
    exact = edited if name == "mask_logits" else scaled.softmax(-1)
    assert_same_gradients([function_named(name)(x, **settings)], [exact], x)


def test_masks_of_the_lowest_float_leave_the_slopes_alone(device, function_named):
    lowest = torch.finfo(torch.float32).min
    x = torch.tensor([1, 2, lowest / 2, -1e30, 3], requires_grad=True)
    edits = {"history": torch.tensor([1]), "bias": torch.tensor([0, 0, 0, 0, lowest])}
    function_named("mask_logits")(x, repetition_penalty=2, **edits)[:4].backward(torch.ones(4))
    torch.testing.assert_close(x.grad, torch.tensor([1, 0.5, 1, 1, 0]))


def test_raw_scores_ignore_all_settings_but_softcap(device, function_named):
    x = torch.randn(3, V, requires_grad=True)
    step = function_named("step")(
        x, seed=1, raw=True, softcap=2.0, temperature=0.3, **settings_of("edits")
    )
    exact = pick(exact_scores(x, {"softcap": 2.0})[0], step.tokens[:, None])[:, 0]
    assert_same_gradients([step.logprob], [exact], x)


def test_the_distribution_of_weights(device, function_named):
    x = torch.rand(3, 20, requires_grad=True)
    _, dist = function_named("sample")(x, from_logits=False, top_k=5, emit_dist=True)
    kept = x.double() * (dist > 0)
    assert_same_gradients([dist], [kept / kept.sum(-1, keepdim=True)], x)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [(), (1, 3), (2, 3, 1)], ids=str)
def test_softmax_and_its_sink(device, function_named, name, shape):
    x, sink = torch.randn(2, 3, 5, requires_grad=True), torch.randn(shape, requires_grad=True)
    column = sink.reshape(*shape[:2], 1).expand(2, 3, 1)
    exact = getattr(torch, name)(torch.cat([x.double() / 2, column], -1), -1)[..., :-1]
    result = function_named(name)(x, temperature=2, sink=sink)
    assert_same_gradients([result], [exact], (x, sink))


@pytest.mark.parametrize("truncation", ["none", "filters", "allowed_ids"])
def test_a_trainers_slice_in_bfloat16(device, function_named, truncation):
    whole = (3 * torch.randn(2, 6, V + 20)).bfloat16().requires_grad_()
    x = whole[:, :-1, :V]
    settings = {"temperature": 0.8} | ({} if truncation == "none" else {"top_p": 0.9})
    with torch.inference_mode():
        rollout = sampler.step(x, seed=1, top_n=V, **settings)
        labels = rollout.tokens.where(torch.arange(5) != 2, -100)
    if truncation == "allowed_ids":
        settings = {"temperature": 0.8, "allowed_ids": rollout.top_ids.clone()}
    scores, entropy = function_named("logprobs")(x, labels.clone(), emit_entropy=True, **settings)
    assert torch.equal(scores.logprob, rollout.logprob.where(labels >= 0, 0))
    log_p, exact_entropy = exact_scores(x, settings)
    exact = pick(log_p, labels[..., None])[..., 0].where(labels >= 0, 0), exact_entropy
    assert_same_gradients((scores.logprob, entropy), exact, whole, rtol=2**-7, atol=1e-6)


@pytest.mark.parametrize("name", ["temperature", "bias"])
def test_backward_raises_for_a_gradient_that_it_cannot_give(device, function_named, name):
    learned = torch.ones(V if name == "bias" else 3, requires_grad=True)
    for x in (torch.randn(3, V), torch.randn(3, V, requires_grad=True)):
        result = function_named("masked_probs")(x, **{name: learned})
        with pytest.raises(RuntimeError, match=f"no gradient with respect to {name}"):
            result[:, 0].sum().backward()


def test_a_bad_row_that_the_loss_ignores_gets_zeros(device, function_named):
    x = torch.tensor([[0, 1.0], [torch.nan, 0]], requires_grad=True)
    scores = function_named("logprobs")(x, torch.tensor([0, -100]), top_n=1)
    for loss in (scores.logprob.sum(), function_named("softmax")(x)[0, 0]):
        assert torch.autograd.grad(loss, x)[0][1].tolist() == [0, 0]


@pytest.mark.slow
def test_inductor_trains_a_head(device):
    def loss(library, hidden, head, labels):
        scores, entropy = library.logprobs(
            hidden @ head, labels, temperature=0.7, emit_entropy=True
        )
        return (scores.logprob + 0.1 * entropy).sum()

    arguments = torch.randn(4, 8), torch.randn(8, V, requires_grad=True), torch.arange(4)
    compiled = torch.compile(loss, fullgraph=True)(operators, *arguments)
    got, want = (
        torch.autograd.grad(each, arguments[1]) for each in (compiled, loss(sampler, *arguments))
    )
    torch.testing.assert_close(got, want)


# ---- Eager code alone --------------------------------------------------------------------------


def gradient(x, tokens=1, **settings):
    return torch.autograd.grad(sampler.logprobs(x, tokens, **settings).logprob.sum(), x)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_gradient_is_written_over_the_logits_on_request(device, dtype):
    x = torch.randn(3, V, dtype=dtype, requires_grad=True) * 2
    want = gradient(x)
    assert want.data_ptr() != x.data_ptr()
    other_loss = x.square().sum()
    got = gradient(x, grad_in_place=True)
    assert got.data_ptr() == x.data_ptr()
    assert torch.equal(got, want)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        other_loss.backward()


def test_arguments_in_any_form_mean_what_they_did_in_the_forward_pass(device):
    x = torch.randn(2, V, dtype=torch.float64, requires_grad=True)
    with torch.inference_mode():
        tokens = torch.tensor([1, 2])
    temperature, ids, bias = np.array([0.5, 2]), [[1, 2, 3], {2, 7}], {"2": 1.0}
    settings = {"temperature": temperature, "allowed_ids": ids, "bias": bias}
    want = gradient(x, [1, 2], **settings)
    assert want.count_nonzero() == 5
    scores = sampler.logprobs(x, tokens=tokens, **settings)
    temperature[:], ids[0][2], bias["2"] = 1, 9, 5.0
    assert torch.equal(torch.autograd.grad(scores.logprob.sum(), x)[0], want)


def test_a_tensor_that_changed_since_the_forward_pass_is_noticed():
    x, tokens = torch.randn(2, V, requires_grad=True), torch.tensor([1, 2])
    scores = sampler.logprobs(x, tokens)
    tokens += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        scores.logprob.sum().backward()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"out": torch.empty(2, V)}, "^out .* takes part in autograd"),
        ({"bias": {-1: 1.0}}, "^bias cannot be read"),
        ({"bias": {1: 1.0}, "bias_ids": [1]}, "^bias_ids must be None"),
        ({"top_p": 2}, "^top_p must be"),
    ],
)
def test_bad_arguments_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        sampler.masked_probs(torch.zeros(2, V, requires_grad=True), **settings)


def test_second_derivatives_are_right_or_raise():
    x = torch.randn(5, requires_grad=True)
    hessians = [
        torch.autograd.functional.hessian(lambda x, f=f: f(x)[0], x)
        for f in (sampler.softmax, lambda x: x.softmax(-1))
    ]
    torch.testing.assert_close(*hessians)
    (first,) = torch.autograd.grad(sampler.logprobs(x, 0).logprob, x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        first[0].backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torch_func_checkpoints_and_forward_mode():
    def loss(x):
        return sampler.logprobs(x, torch.tensor([1, 1]), top_k=V - 1).logprob.sum()

    x = torch.randn(2, V, generator=torch.Generator().manual_seed(0), requires_grad=True)
    want = gradient(x, top_k=V - 1)
    assert torch.equal(torch.func.grad(loss)(x.detach()), want)
    recomputed = torch.utils.checkpoint.checkpoint(loss, x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(recomputed, x)[0], want)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        loss(forward_ad.make_dual(x.detach(), want))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_the_plain_functions_keep_their_gradient_across_a_graph_break():
    x = torch.randn(2, V, requires_grad=True)
    loss = torch.compile(lambda x: sampler.logprobs(x + 0, 1).logprob.sum(), backend="aot_eager")
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss(x), x)[0], gradient(x))
        with torch.no_grad():
            assert not loss(x).requires_grad

"""`jax.grad` of every float result, against the same maths in plain JAX and float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from traces import assert_same_trees, platform, quick_then_slow  # noqa: F401

import sampler

V = 60
LOGITS = np.random.default_rng(0).normal(0, 2, (3, V)).astype(np.float32)
LOGITS[:, 50:55], LOGITS[:, 55:] = np.finfo(np.float32).min, -np.inf
SETTINGS = {
    "edits": {
        "bias": np.linspace(-1, 1, V),
        "history": np.arange(0, 50, 2),
        "repetition_penalty": 1.5,
        "allowed_ids": np.arange(4, V),
    },
    "filters": {"temperature": np.array([0.5, 0, 2]), "top_k": 20, "top_p": 0.95},
    "rarer": {
        "softcap": 5,
        "history": np.arange(40) % 7,
        "repetition_penalty": 0.5,
        "dry_multiplier": 0.5,
        "dry_base": 1.01,
        "typical_p": 0.99,
        "xtc_probability": 0.6,
        "xtc_threshold": 0.03,
    },
    "maps": {"indices": [2, 0, 2, 2], "slots": [1, 1, 0, 1], "temperature": np.array([0.5, 2])},
}


def loss_of(*results):
    """Weighs every finite float differently."""
    flat = jnp.concatenate([each.ravel() for each in results])
    weights = np.round(8 * np.sin(np.arange(1, 1 + len(flat)))) / 8  # exact in bfloat16
    return (jnp.where(jnp.isfinite(flat), flat, 0) * weights).sum()


def assert_gradients_agree(ours, plain, *args, tolerance=1e-5):
    positions = tuple(range(len(args)))
    actual = jax.jit(jax.grad(ours, positions))(*args)
    with jax.enable_x64():
        expected = jax.jit(jax.grad(plain, positions))(*(np.float64(each) for each in args))
    for given, found, exact in zip(args, actual, map(np.asarray, expected), strict=True):
        assert found.dtype == given.dtype
        scale = abs(exact).max()
        assert 0 < scale < np.inf
        np.testing.assert_allclose(np.float64(found), exact, rtol=0, atol=tolerance * scale)


def in_plain_jax(x, options):
    """The kept logits after their edits, and the logprobs. Others hold 0, and `kept` tells."""
    kept = sampler.mask_logits(LOGITS, **options) > -np.inf
    x = jnp.where(kept, x[np.array(options.get("indices", range(3)))], 0)
    if "softcap" in options:
        x = options["softcap"] * jnp.tanh(x / options["softcap"])
    x += options.get("bias", 0)
    penalty = np.where(
        np.isin(range(V), options.get("history", [])), options.get("repetition_penalty", 1), 1
    )
    x = jnp.where(x > 0, x / penalty, x * penalty)
    if "dry_multiplier" in options:  # for this history, the token 5 would extend 33 that repeat
        x -= (np.arange(V) == 5) * options["dry_multiplier"] * options["dry_base"] ** (33 - 2)
    temperature = np.array(options.get("temperature", [1] * 3))[options.get("slots", ...)]
    scaled = x / np.where(temperature, temperature, 1)[:, None]
    return kept, jnp.where(kept, x, 0), jnp.where(kept, jax.nn.log_softmax(scaled, where=kept), 0)


@pytest.mark.parametrize("setting", quick_then_slow(*SETTINGS))
def test_scores(setting):
    options = SETTINGS[setting] | {"seed": 1, "offset": 0}
    drawn = sampler.step(LOGITS, top_n=3, **options)

    def of_logprobs(x):
        scores, entropy = sampler.logprobs(x, drawn.tokens, top_n=3, emit_entropy=True, **options)
        return loss_of(scores.logprob, entropy, scores.top_logprobs)

    def of_step(x):
        step = sampler.step(x, top_n=3, **options)
        return loss_of(step.logprob, step.entropy, step.top_logprobs)

    def plain(x):
        *_, logs = in_plain_jax(x, options)
        top = jnp.where(drawn.top_ids >= 0, jnp.take_along_axis(logs, drawn.top_ids, -1), 0)
        own = jnp.take_along_axis(logs, drawn.tokens[:, None], -1)
        return loss_of(own, -(jnp.exp(logs) * logs).sum(-1), top)

    assert_gradients_agree(lambda x: of_logprobs(x) + of_step(x), lambda x: 2 * plain(x), LOGITS)


@pytest.mark.parametrize("setting", quick_then_slow(*SETTINGS))
def test_dense_results(setting):
    options = SETTINGS[setting] | {"seed": 1, "offset": 0}

    def ours(x):
        _, dist = sampler.sample(x, emit_dist=True, **options)
        masked = sampler.mask_logits(x, **options)[:, :50]
        return loss_of(sampler.masked_probs(x, **options), dist, masked)

    def plain(x):
        kept, edited, logs = in_plain_jax(x, options)
        return loss_of(*[kept * jnp.exp(logs)] * 2, edited[:, :50])

    assert_gradients_agree(ours, plain, LOGITS)


def test_weights():
    weights = np.exp(LOGITS)
    kept = sampler.masked_probs(weights, top_k=9, from_logits=False) > 0
    assert_gradients_agree(
        lambda w: loss_of(sampler.masked_probs(w, top_k=9, from_logits=False)),
        lambda w: loss_of(w * kept / (w * kept).sum(-1, keepdims=True)),
        weights,
    )


@pytest.mark.parametrize("function", quick_then_slow("softmax", "log_softmax"))
@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2**-7)])
def test_softmaxes_and_their_sinks(function, dtype, tolerance):
    x, sinks = LOGITS[:, :48].reshape(2, 3, 24).astype(dtype), np.float32([[-2, 1, 6]])

    def ours(x, sinks):
        return loss_of(getattr(sampler, function)(x, temperature=0.7, sink=sinks))

    def plain(x, sinks):
        joined = jnp.concatenate([x / 0.7, jnp.broadcast_to(sinks[..., None], (2, 3, 1))], -1)
        return loss_of(getattr(jax.nn, function)(joined)[..., :-1])

    assert_gradients_agree(ours, plain, x, sinks, tolerance=tolerance)


@pytest.mark.slow
def test_raw_scores_ignore_all_settings_but_softcap():
    options = SETTINGS["edits"] | {"temperature": 0.5, "softcap": 3, "seed": 1}
    tokens = sampler.sample(LOGITS, **options)
    assert_same_trees(
        jax.grad(lambda x: loss_of(sampler.step(x, raw=True, **options).logprob))(LOGITS),
        jax.grad(lambda x: loss_of(sampler.logprobs(x, tokens, softcap=3).logprob))(LOGITS),
    )


@pytest.mark.parametrize("x64", quick_then_slow(False, True))
def test_a_logprob_gets_the_fused_backward_under_any_transformation(x64):
    logits, tokens = LOGITS.astype(jnp.bfloat16), np.int32([4, -100, 9])
    saved = np.empty((3, 7), np.int64)
    sampler.logprobs(logits, tokens, top_k=40, out_saved=saved)
    expected = sampler.logprobs_backward(logits, tokens, saved, grad_logprob=1)

    def loss(x, tokens):
        return sampler.logprobs(x, tokens, top_k=40).logprob.sum()

    def scanned(x, tokens):
        return jax.lax.map(lambda row: loss(*row), (x, tokens)).sum()

    with jax.enable_x64(x64):
        for gradient in [
            jax.grad(loss),
            jax.vmap(jax.grad(loss)),
            jax.grad(lambda *args: jax.vmap(loss)(*args).sum()),
            jax.grad(jax.checkpoint(loss)),
            jax.grad(scanned),
        ]:
            assert_same_trees(jax.jit(gradient)(logits, tokens), expected)


@pytest.mark.slow
def test_a_bad_row_that_the_loss_ignores_gets_0():
    def loss(x):
        scores = sampler.logprobs(x, jnp.array([1, -100, 2]), top_n=2)
        rest = sampler.log_softmax(x), sampler.masked_probs(x, top_k=3), scores.top_logprobs
        return loss_of(scores.logprob, *(each[::2] for each in rest))

    gradient = jax.jit(jax.grad(loss))(jnp.asarray(LOGITS).at[1].set(jnp.nan))
    assert jnp.isfinite(gradient).all()
    assert gradient.any(-1).tolist() == [True, False, True]


def test_a_draw_inside_a_loss_is_a_constant():
    def loss(x, temperature):
        return x[0, sampler.sample(x, temperature=temperature, seed=3)[0]]

    of_logits, of_temperature = jax.grad(loss, (0, 1))(LOGITS, 0.5)
    assert of_logits.sum() == of_logits[0, sampler.sample(LOGITS, temperature=0.5, seed=3)[0]] == 1
    assert of_temperature == 0


def test_no_gradient_is_dropped_in_silence():
    def score(x, **options):
        return sampler.logprobs(x, 1, **options).logprob.sum()

    for loss, words in [
        (lambda x: score(LOGITS, temperature=x[0, 0]), "respect to temperature; .*stop_gradient"),
        (lambda x: score(x, bias=x), "respect to bias"),
        (lambda x: jax.grad(score)(x).sum(), "no second derivative"),
        (lambda x: jax.grad(lambda y: sampler.softmax(y)[0, 0])(x).sum(), "no second derivative"),
        (lambda x: sampler.logprobs_backward(x, 1, np.ones((3, 7), int)).sum(), "to logits"),
    ]:
        with pytest.raises(TypeError, match=words):
            jax.eval_shape(jax.grad(loss), LOGITS)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(score, (LOGITS,), (LOGITS,))

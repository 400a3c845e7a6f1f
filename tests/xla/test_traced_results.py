"""Under jit, scan and vmap, the plain functions give their eager results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_arguments import each_setting, random_arguments
from traces import assert_same_trees, platform, quick_then_slow  # noqa: F401

import sampler

V = 300
LOGITS = np.random.default_rng(0).normal(0, 3, (3, 4, V)).astype(np.float32)
ROW_BY_ROW = ["sample", "step", "logprobs", "masked_probs", "mask_logits", "softmax", "log_softmax"]
each_key = pytest.mark.parametrize("key", quick_then_slow(jax.random.key, jax.random.PRNGKey))


def check_jit(function, *args, **kwargs):
    args, kwargs = jax.tree.map(jnp.asarray, (args, kwargs))
    assert_same_trees(jax.jit(function)(*args, **kwargs), function(*args, **kwargs))


def check_vmap(function, *args, in_axes=0):
    """Returns whether one call served all the slices."""
    args = jax.tree.map(jnp.asarray, args)
    axes = np.broadcast_to(np.array(in_axes, object), len(args))
    pairs = list(zip(args, axes, strict=True))
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    slices = [
        function(
            *(a if axis is None else jax.lax.index_in_dim(a, i, axis, False) for a, axis in pairs)
        )
        for i in range(size)
    ]
    mapped = jax.jit(jax.vmap(function, in_axes))
    assert_same_trees(mapped(*args), jax.tree.map(lambda *each: np.stack(each), *slices))
    return "while" not in mapped.lower(*args).as_text()


@pytest.mark.parametrize("function", ROW_BY_ROW)
@pytest.mark.parametrize("x64", quick_then_slow(False, True))
def test_random_calls(function, x64):
    """Each array is traced or a constant, and constants keep all their 64 bits."""
    for seed in range(100 * x64, 100 * x64 + 4):
        logits, options = random_arguments(function, seed)
        names = [name for name in options if isinstance(options[name], np.ndarray)][seed % 2 :: 2]
        with jax.enable_x64(x64):
            arrays = {name: jnp.asarray(options.pop(name)) for name in names}
            if "uniform" in arrays:  # rounding may have made it 1
                arrays["uniform"] /= 2
            check_jit(partial(getattr(sampler, function), **options), jnp.asarray(logits), **arrays)


@pytest.mark.slow
@pytest.mark.parametrize("function", ROW_BY_ROW)
def test_random_calls_under_vmap(function):
    for seed in range(200, 203):
        logits, options = random_arguments(function, seed)
        arrays = {name: each for name, each in options.items() if isinstance(each, np.ndarray)}
        names = [name for name in arrays if name != "uniform"][seed % 2 :: 2]

        def call(logits, *mapped, names=names, options=options):
            given = options | dict(zip(names, mapped, strict=True))
            return getattr(sampler, function)(logits, **given)

        stacks = [np.stack([each, np.flip(each)]) for each in (logits, *map(arrays.get, names))]
        check_vmap(call, *map(jnp.asarray, stacks))


def test_every_filter_and_edit_may_be_traced():
    logits, settings = np.where(np.arange(V) < 7, 5, LOGITS[:2]), each_setting(V)
    values = {name: value for name, (_, value) in settings.items() if not isinstance(value, dict)}

    def steps(values):
        draw = partial(sampler.step, logits, seed=1, offset=0)
        return {name: draw(**settings[name][0] | {name: values[name]}) for name in values}

    actual = jax.jit(steps)({name: jnp.asarray(value) for name, value in values.items()})
    assert_same_trees(actual, jax.tree.map(jnp.asarray, steps(values)))


def test_verifiers():
    draft = sampler.sample(LOGITS[:, :3], temperature=0)
    probs = sampler.softmax(LOGITS[:, :3], temperature=0.5)
    nodes = jnp.pad(draft, [(0, 0), (1, 0)])
    verify_tree = partial(sampler.verify_tree, parents=[-1, 0, 1, 1], top_k=2, seed=4)
    check_jit(sampler.verify_draft, LOGITS, draft, probs, seed=jax.random.key(1), offset=9)
    check_jit(verify_tree, LOGITS, nodes)
    check_vmap(verify_tree, jnp.stack([LOGITS, -LOGITS]), nodes, in_axes=(0, None))


def test_any_argument_may_be_the_only_traced_one():
    logits = jnp.asarray(LOGITS[0])
    check_jit(lambda key: sampler.sample(logits, seed=key), jax.random.key(3))
    check_jit(lambda p: sampler.masked_probs(logits, top_p=p), 0.9)
    check_jit(lambda p: sampler.masked_probs(logits, top_p=[p, 1, 0, p]), 0.9)
    check_jit(lambda ids: sampler.logprobs(logits=logits, tokens=ids), np.uint32([1, 2, 3, 4]))


def test_lists_and_dicts():
    def call(logits, p):
        options = {"bias": [None, {"9": 100}, {42: 100}], "history": [[], [9], [1, 2]]}
        options |= {"top_p": [p, 1, p], "presence_penalty": 2.5, "top_k": 2**70}
        return sampler.sample(logits, seed=[1, 2, 2**64 - 1], offset=2**63, **options)

    check_jit(call, LOGITS[:, 0], 0.5)


@each_key
@pytest.mark.parametrize("kind", quick_then_slow("threefry2x32", "rbg"))
def test_keys_are_seeds(key, kind):
    with jax.default_prng_impl(kind):
        for seed in (jax.random.fold_in(key(7), 1), jax.random.split(key(8), 64)):
            check_jit(sampler.sample, jnp.zeros((64, V)), seed=seed)


@each_key
def test_vmap_makes_one_call_where_that_draws_the_same(key):
    keys = jax.random.split(key(1), (3, 4))

    def draw(logits, seed, top_p=0.9):
        return sampler.sample(logits, seed=seed, top_p=top_p, offset=2)

    assert check_vmap(draw, LOGITS[0], keys[0], jnp.linspace(0.1, 1, 4))
    assert check_vmap(draw, LOGITS[0, 0], keys[0], in_axes=(None, 0))
    assert check_vmap(draw, LOGITS[0].T, keys[0, 0], in_axes=(1, None))
    assert check_vmap(draw, LOGITS, keys, jnp.linspace(0.1, 1, 3))
    assert check_vmap(draw, LOGITS, keys[0], in_axes=(0, None))
    assert check_vmap(jax.vmap(draw), LOGITS, keys)
    assert check_vmap(partial(draw, seed=2**63 + 1), LOGITS[0])
    # The rows of each slice share a seed, and draw by their numbers in that slice.
    assert not check_vmap(draw, LOGITS, keys[:, 0])


def test_a_decode_loop_under_scan_equals_one_in_python():
    table, steps = np.random.default_rng(1).normal(0, 3, (V, V)).astype(np.float32), 24
    seeds = jax.random.split(jax.random.key(2), 4)

    def draw(logits, history, position):
        options = {"top_p": [0.5, 0.9, 0.99, 1], "repetition_penalty": 1.5, "top_n": 2}
        return sampler.step(
            logits, history=history, history_length=position, seed=seeds, offset=position, **options
        )

    def advance(history, position):
        step = draw(jnp.asarray(table)[history[:, position - 1]], history, position)
        return history.at[:, position].set(step.tokens), step

    # On NumPy's arrays, and so on the CPU.
    prompt = np.zeros((4, steps + 1), np.int32)
    history, expected = prompt.copy(), []
    for position in range(1, steps + 1):
        step = draw(table[history[:, position - 1]], history, position)
        history[:, position] = step.tokens
        expected.append(step._make(each.astype(f"{each.dtype.kind}4") for each in step))
    decode = jax.jit(lambda prompt: jax.lax.scan(advance, prompt, jnp.arange(1, steps + 1)))
    assert_same_trees(decode(prompt), (history, jax.tree.map(lambda *s: np.stack(s), *expected)))
    assert len(np.unique(history)) > 30
    program = decode.lower(prompt).as_text()
    assert program.count("custom_call @") == program.count("custom_call @sampler_call") == 1


def test_a_bad_row_gives_its_bad_token():
    logits = jnp.asarray(LOGITS[0]).at[1, 7].set(jnp.nan).at[2].set(-jnp.inf)
    good = sampler.sample(LOGITS[0], seed=1).tolist()
    draw = jax.jit(partial(sampler.sample, seed=1))
    assert draw(logits).tolist() == [good[0], -1, -1, good[3]]
    assert draw(logits, invalid_token=V).tolist() == [good[0], V, V, good[3]]
    assert draw(LOGITS[0], top_p=jnp.array([1, 1, 1, 2.0])).tolist() == [*good[:3], -1]
    scores = jax.jit(sampler.logprobs)(LOGITS[0], jnp.array([0, V, -5, 1]))
    assert np.isnan(scores.logprob).tolist() == [False, True, True, False]


def test_a_malformed_tree_gives_its_bad_token():
    parents = jnp.array([[-1, 0, 1, 2], [-1, 0, 0, 3], [-1, 0, 0, 0]])
    nodes = jnp.array([[0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, V]])
    result = jax.jit(sampler.verify_tree)(LOGITS, nodes, parents, seed=1, invalid_token=-7)
    assert result.tokens[0, 0] >= 0
    assert result.tokens[1:].tolist() == [[-7, -1, -1, -1]] * 2


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: sampler.sample(x), TypeError, "needs a seed .*jax.random.key"),
        (
            lambda x: sampler.step(x, seed=np.random.default_rng()),
            TypeError,
            "cannot be a generator",
        ),
        (lambda x: sampler.mask_logits(x, xtc_probability=0.5), TypeError, "needs a seed"),
        (lambda x: sampler.mask_logits(x, no_repeat_ngram=x.argmax()), ValueError, "history"),
        (lambda x: sampler.softmax(x, out=x), TypeError, "out must be None"),
        (lambda x: sampler.step(x, out_saved=x), TypeError, "out_saved must be None"),
        (lambda x: sampler.mask_logits(x, bias={1: x[0, 0]}), TypeError, "bias and bias_ids"),
        (lambda x: sampler.reference.softmax(x), TypeError, "JAX is tracing"),
        (lambda x: sampler.softmax(x, device="cpu"), TypeError, "device must be None"),
        (lambda x: sampler.mask_logits(x, top_p=2), ValueError, r"top_p must be in \[0, 1\]"),
        (lambda x: sampler.mask_logits(x, top_p=[1, 1, 1, 2]), ValueError, "got 2.0 for row 3"),
        (lambda x: sampler.mask_logits(x, top_p=x[0]), ValueError, r"top_p must have shape \(4,\)"),
        (lambda x: sampler.mask_logits(x, top_k=x[0, 0]), TypeError, "top_k must hold integers"),
        (lambda x: sampler.mask_logits(x, presence_penalty=x[0, 0]), ValueError, "history"),
        (lambda x: sampler.mask_logits(x, topk=1), TypeError, "did you mean 'top_k'"),
        (lambda x: sampler.mask_logits(x, order=x), TypeError, "order must be"),
        (lambda x: sampler.logprobs(x, 0, top_n=x.argmax()), TypeError, "top_n .* static"),
        (lambda x: sampler.softmax(x, temperature=jax.random.key(0)), TypeError, "temperature"),
        (lambda x: sampler.softmax(x.astype(jnp.complex64)), TypeError, "x must hold real"),
    ],
)
def test_a_wrong_call_is_refused_as_it_is_traced(call, error, words):
    with pytest.raises(error, match=words):
        jax.eval_shape(call, LOGITS[0])


def test_a_greedy_draw_needs_no_seed():
    assert (jax.jit(partial(sampler.sample, temperature=0))(LOGITS) == LOGITS.argmax(-1)).all()

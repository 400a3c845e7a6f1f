"""Each form of a mask, a list or a seed gives the result of its plain array."""

import random
from collections import deque
from types import MappingProxyType

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from backends import assert_same_bits

import sampler
from sampler import reference

TARGET = np.random.default_rng(0).normal(size=(3, 3, 40)).astype(np.float32)
X = TARGET[:, 0]
DRAFT = np.array([[1, 2], [5, 7], [39, 0]])

CALLS = {
    "sample": lambda m, x, **edits: m.sample(x[:, 0], seed=1, emit_dist=True, **edits),
    "masked_probs": lambda m, x, **edits: m.masked_probs(x[:, 0], **edits),
    "mask_logits": lambda m, x, **edits: m.mask_logits(x[:, 0], **edits),
    "logprobs": lambda m, x, **edits: m.logprobs(x[:, 0], 5, top_n=40, **edits),
    "verify_draft": lambda m, x, **edits: m.verify_draft(x, DRAFT, temperature=0, **edits),
}
each_library = pytest.mark.parametrize("library", [sampler, reference], ids=["ours", "reference"])
each_function = pytest.mark.parametrize("function", CALLS)

IDS = [[5, 7, 39], [1], [0, 5]]
MASK = np.array([np.isin(np.arange(40), ids) for ids in IDS])
ROW_FORMS = {
    "lists": list,
    "tuples": tuple,
    "deques": deque,
    "keys": lambda ids: dict.fromkeys(ids).keys(),
    "NumPy": np.array,
    "unsigned": lambda ids: np.array(ids, np.uint64 if len(ids) > 1 else np.uint8),
    "NumPy scalars": lambda ids: list(np.int32(ids)),
    "torch": torch.tensor,
    "torch scalars": lambda ids: list(torch.tensor(ids)),
    "JAX": jnp.array,
}


@each_library
@each_function
@pytest.mark.parametrize("form", [np.array, torch.tensor, jnp.array, np.ndarray.tolist, list])
def test_a_boolean_mask_bans_the_rest(library, function, form):
    mask = MASK[:, None] if function == "verify_draft" else MASK
    assert_same_bits(
        CALLS[function](library, TARGET, allowed=form(mask)),
        CALLS[function](library, np.where(MASK[:, None], TARGET, -np.inf)),
    )


@each_library
@each_function
@pytest.mark.parametrize("form", [*ROW_FORMS.values(), set], ids=[*ROW_FORMS, "sets"])
def test_ragged_allowed_ids_ban_the_rest(library, function, form):
    ids, mask = list(map(form, IDS)), MASK[:, None]
    if function == "verify_draft":
        ids, mask = [ids, ids[::-1], ids], np.stack([MASK, MASK[::-1], MASK])
    assert_same_bits(
        CALLS[function](library, TARGET, allowed_ids=ids),
        CALLS[function](library, np.where(mask, TARGET, -np.inf)),
    )


@each_library
@pytest.mark.parametrize("ids", [range(2, 5), {4, 2, 3}, [range(2, 5), {2, 3, 4}, [2, -1, 3, 4]]])
def test_ranges_and_sets_of_ids(library, ids):
    kept = library.masked_probs(X, allowed_ids=ids).nonzero()[1]
    assert kept.tolist() == [2, 3, 4] * 3


@pytest.mark.parametrize(
    "row", [[1, 2.5, 3], [1.5, 2, 3], [0, 2**63, 1], [0.5, np.float32(1), 2.0]]
)
def test_a_list_may_mix_kinds_of_numbers(row):
    for rows in (row, [[0, 1, 2], row], [[0.0, 1.0, 2.0], tuple(row)]):
        assert_same_bits(sampler.mask_logits(rows), np.float32(rows))


@each_library
def test_no_ids_allow_nothing(library):
    assert library.sample(X, allowed_ids=[[], [3], []], invalid_token=9).tolist() == [9, 3, 9]
    assert library.sample(X, allowed_ids=[], invalid_token=9).tolist() == [9, 9, 9]


@each_library
@each_function
@pytest.mark.parametrize("form", ROW_FORMS.values(), ids=ROW_FORMS)
def test_a_ragged_history_is_padded(library, function, form):
    best = X.argmax(-1).tolist()
    ragged = [form([best[0], 3, 7]), form([]), form([best[2]])]
    padded = np.array([[best[0], 3, 7], [-1, -1, -1], [best[2], -1, -1]])
    penalties = {"repetition_penalty": 2, "frequency_penalty": 3}
    assert_same_bits(
        CALLS[function](library, TARGET, history=ragged, **penalties),
        CALLS[function](library, TARGET, history=padded, **penalties),
    )


@each_library
@pytest.mark.parametrize("empty", [np.array([]), torch.tensor([]), torch.empty(3, 0), [(), [], ()]])
def test_an_empty_history_may_be_of_any_dtype(library, empty):
    assert_same_bits(
        library.masked_probs(X, history=empty, repetition_penalty=2), library.masked_probs(X)
    )


@each_library
def test_ragged_drafts_end_early(library):
    best = TARGET.argmax(-1).tolist()
    tokens, count = library.verify_draft(TARGET, [best[0][:2], [], best[2][:1]], temperature=0)
    assert tokens.tolist() == [best[0], [best[1][0], -1, -1], [*best[2][:2], -1]]
    assert count.tolist() == [3, 1, 2]


@each_library
@each_function
@pytest.mark.parametrize(
    "dicts",
    [
        {"bias": [{5: 4, 7: -np.inf}, None, {39: 9.5}]},
        {"bias": ({"5": 4, np.int64(7): -np.inf}, {}, MappingProxyType({"39": torch.tensor(9.5)}))},
        {"bias": [None, {39: 9.5}, {0: 1}, {5: 4, 7: -np.inf}], "slots": [3, 0, 1]},
    ],
    ids=["plain", "other types", "slots"],
)
def test_a_dict_for_each_row_biases_that_row(library, function, dicts):
    bias = np.zeros((3, 1, 40), np.float32)
    bias[[0, 0, 2], 0, [5, 7, 39]] = 4, -np.inf, 9.5
    assert_same_bits(
        CALLS[function](library, TARGET, **dicts), CALLS[function](library, TARGET + bias)
    )


@each_library
def test_other_shapes_of_dicts(library):
    def greedy(logits, bias):
        return library.sample(logits, bias=bias, temperature=0).tolist()

    assert greedy(X, {"12": 100}) == [12] * 3
    assert greedy(X, [None] * 3) == X.argmax(-1).tolist()
    assert greedy(TARGET[:2, :2], [[{1: 99}, {2: 99}], [{3: 99}, {4: 99, 5: 0}]]) == [
        [1, 2],
        [3, 4],
    ]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_mask_logits_is_float32_where_an_edit_may_change_a_value(dtype):
    x = X.astype(dtype)
    for edits in ({"allowed": MASK}, {"allowed_ids": IDS}, {"history": IDS, "presence_penalty": 0}):
        assert sampler.mask_logits(x, **edits).dtype == dtype
        assert sampler.mask_logits(x, **edits, out=np.empty_like(x)).dtype == dtype
    expected = x.astype(np.float32)
    expected[:, 1] += np.float32(1e5 + 1)
    assert_same_bits(sampler.mask_logits(x, bias={1: 1e5 + 1}), expected)
    assert_same_bits(sampler.mask_logits(x, history=[1], presence_penalty=[-1e5 - 1]), expected)


def test_a_penalty_may_stay_at_its_default_without_a_history():
    off = {"repetition_penalty": [1, 1, 1], "frequency_penalty": 0.0, "presence_penalty": 0}
    assert_same_bits(sampler.masked_probs(X, **off), sampler.masked_probs(X))


@pytest.mark.parametrize("name", ["repetition_penalty", "frequency_penalty", "presence_penalty"])
def test_a_penalty_that_the_host_cannot_read_needs_a_history(gpu, name):
    logits, ones = gpu.upload(X), np.ones(3, np.float32)
    for arguments in (
        {name: gpu.upload(ones)},
        {name: gpu.pin(ones)},
        {name: ones, "slots": gpu.upload(np.arange(3))},
    ):
        with pytest.raises(ValueError, match=f"{name} needs history"):
            gpu.sampler.sample(logits, **arguments)
        tokens = gpu.sampler.sample(logits, temperature=0, history=[], **arguments)
        assert gpu.download(tokens).tolist() == X.argmax(-1).tolist()


# ---- Seeds -------------------------------------------------------------------------------------

FLAT = np.zeros((2, 5000), np.float32)
each_key = pytest.mark.parametrize("key", [jax.random.key, jax.random.PRNGKey])


def draws(library, seed):
    drafted = library.verify_draft(FLAT[:, None], [[], []], seed=seed).tokens
    return library.sample(FLAT, seed=seed).tolist(), drafted.tolist()


@each_library
@each_key
def test_a_jax_key_is_one_seed(library, key):
    assert [draws(library, key(n)) for n in range(3)] == [draws(library, n) for n in range(3)]


@each_library
@each_key
@pytest.mark.parametrize("form", [lambda keys: keys, list], ids=["array", "list"])
def test_split_keys_are_one_seed_a_row(library, key, form):
    keys = jax.random.split(key(4))
    seeds = [high << 32 | low for high, low in jax.random.key_data(keys).tolist()]
    assert draws(library, form(keys)) == draws(library, seeds)
    assert library.sample(FLAT[1], seed=keys[1]) == draws(library, seeds)[0][1]


def test_longer_keys_stay_apart():
    with jax.default_prng_impl("rbg"):
        raw = [draws(sampler, jax.random.PRNGKey(n)) for n in range(3)]
    assert raw == [draws(sampler, jax.random.key(n, impl="rbg")) for n in range(3)]
    assert len({tokens[0] for tokens, _ in raw}) == 3


def test_other_jax_arrays_are_seeds_themselves():
    assert draws(sampler, jnp.array([3, 4])) == draws(sampler, [3, 4])
    assert draws(sampler, jnp.uint32(3)) == draws(sampler, 3)
    by_row = sampler.sample(X, seed=jnp.arange(3, dtype=jnp.uint32))
    assert_same_bits(by_row, sampler.sample(X, seed=[0, 1, 2]))


@pytest.mark.parametrize(
    "make", [np.random.RandomState, np.random.PCG64, np.random.MT19937, random.Random]
)
def test_other_generators_give_fresh_and_repeatable_seeds(make):
    generator = make(1)
    first = draws(sampler, generator)
    assert draws(sampler, generator) != first
    assert draws(sampler, make(1)) == draws(reference, make(1)) == first


@each_library
def test_a_seed_sequence_is_a_seed_and_its_children_one_a_row(library):
    parent = np.random.SeedSequence(5)
    children = parent.spawn(2)
    seeds = [int(each.generate_state(1, np.uint64)[0]) for each in (parent, *children)]
    assert draws(library, parent) == draws(library, seeds[0])
    assert draws(library, children) == draws(library, seeds[1:])

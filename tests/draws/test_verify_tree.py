"""Trees of draft tokens give plain decoding's tokens."""

import numpy as np
import pytest
import torch
from backends import assert_same_bits
from inputs import FILTERS, bitmask, by_row, laid_out, rows
from oracle import NO_TOKEN

import sampler
from sampler import reference


def random_parents(rng, count, size):
    parents = (rng.random((count, size)) * np.arange(size)).astype(int)
    parents[rng.random(parents.shape) < 0.1] = -1
    parents[:, 0] = -1
    return parents


def decode_plainly(target, drafts, parents, history, allowed, offset, **settings):
    """One request's tokens and nodes, from `sample` alone."""
    tokens, nodes = [], [0]
    while True:
        own = {"history": [*history, *tokens], "allowed": allowed[nodes[-1]]}
        own["offset"] = None if offset is None else offset + len(tokens)
        tokens.append(int(sampler.sample(target[nodes[-1]], **own, **settings)))
        children = np.flatnonzero((parents == nodes[-1]) & (drafts == tokens[-1]))
        if not children.size:
            return tokens, nodes
        nodes.append(children[0])


@pytest.mark.parametrize("offset", [None, 2**32 - 2])
@pytest.mark.parametrize(("size", "length"), [(1, 5), (24, 6), (9, 4500)])
def test_trees_give_plain_decoding_s_tokens(backend, rng, size, length, offset):
    filters = backend.thin(FILTERS * 4, rng, emulated=3)
    count = len(filters)
    target = rows("flat", rng, count * size, length).reshape(count, size, length)
    likely = rng.choice(length, 2, replace=False)
    target[..., likely] += np.log(length) + 3
    drafts, parents = rng.choice(likely, (count, size)), random_parents(rng, count, size)
    drafts[parents == -1] = 10**9
    allowed = rng.random(target.shape) < 0.95
    allowed[..., likely[0]] = True
    history, seeds = rng.choice(likely, (count, 2)), rng.integers(2**63, size=count)
    penalties = {"frequency_penalty": 0.5, "repetition_penalty": 1.1, "prompt_length": 1}
    arrays = laid_out(target, shift=1), laid_out(drafts, step=2), parents.astype(np.int16)
    settings = {"history": history, "allowed": bitmask(allowed), "seed": seeds, "offset": offset}
    settings |= by_row(filters) | penalties

    result = backend.verify_tree(*arrays, **settings)
    assert_same_bits(tuple(reference.verify_tree(*arrays, **settings)), tuple(result))
    assert size == 1 or backend.on_gpu or result.count.max() > 2
    for b, own in enumerate(filters):
        request = target[b], drafts[b], parents[b], history[b], allowed[b], offset
        tokens, nodes = decode_plainly(*request, seed=seeds[b], **own, **penalties)
        padding = [-1] * (size - len(tokens))
        assert result.count[b] == len(tokens)
        assert result.tokens[b].tolist() == tokens + padding
        assert result.nodes[b].tolist() == nodes + padding


@pytest.mark.parametrize("offset", [None, 5])
def test_a_chain_is_a_draft(backend, rng, offset):
    count = backend.size(200, 5)
    target = rows("flat", rng, count * 5, 2).reshape(count, 5, 2)
    drafts = rng.integers(2, size=(count, 5))
    settings = {"seed": 3, "offset": offset, "history": [], "frequency_penalty": 0.3}
    tree = backend.verify_tree(target, drafts, np.arange(5) - 1, **settings)
    assert_same_bits(tuple(backend.verify_draft(target, drafts[:, 1:], **settings)), tree[:2])


ALWAYS_1 = np.float32([[[0, 9, 0]] * 4])


def test_the_path_takes_the_first_child_and_reads_no_other_node(backend):
    target = ALWAYS_1.copy()
    target[0, [1, 3]] = np.nan
    result = backend.verify_tree(target, [[7, 0, 1, 1]], [[-1, 0, 0, 0]], temperature=0)
    assert [each.tolist() for each in result] == [[[1, 1, -1, -1]], [2], [[0, 2, -1, -1]]]


def test_a_bad_node_that_is_reached_ends_its_request(backend):
    target = ALWAYS_1.copy()
    target[0, 2] = np.nan
    tree = target, np.array([[0, 0, 1, 1]]), np.array([[-1, 0, 0, 2]])
    result = backend.verify_tree(*tree, temperature=0, invalid_token=NO_TOKEN)
    assert [each.tolist() for each in result] == [[[1, NO_TOKEN, -1, -1]], [2], [[0, 2, -1, -1]]]
    with pytest.raises(ValueError, match=r"request 0, node 2\) holds NaN"):
        sampler.verify_tree(*tree, temperature=0)


@pytest.mark.parametrize(
    ("tokens", "parents", "message"),
    [
        ([0, 1, 1, 1], [-1, 0, 2, 0], "parents must be -1 or an earlier node, got 2 at position 2"),
        ([0, 1, 1, 1], [-1, 3, 0, 1], "parents .* got 3 at position 1"),
        ([0, 1, 1, 1], [-1, 0, 0, -2], "parents .* got -2 at position 3"),
        ([0, 1, 1, 1], [-1, 0, 0, 2**32], "parents .* got 4294967296"),
        ([0, 1, 1, 3], [-1, 0, 0, 2], "draft_tokens .* got 3 at position 3"),
        ([0, 1, -1, -5], [-1, 0, 0, 0], "draft_tokens .* got -5 at position 3"),
    ],
)
def test_a_malformed_tree(backend, tokens, parents, message):
    tree = ALWAYS_1.repeat(2, 0), np.array([[1] * 4, tokens]), np.array([[-1, 0, 1, 2], parents])
    settings = {"top_k": 1, "invalid_token": NO_TOKEN, "history": [], "presence_penalty": 0.1}
    if not backend.on_gpu:
        for library in (backend, reference):
            with pytest.raises(ValueError, match=f"{message}.* for request 1"):
                library.verify_tree(*tree, **settings)
        return
    result = backend.alone.verify_tree(*tree, **settings)
    assert result.tokens.tolist() == [[1] * 4, [NO_TOKEN, -1, -1, -1]]
    assert result.count.tolist() == [4, 1]


def test_ragged_trees_and_no_trees(backend):
    target = ALWAYS_1.repeat(2, 0)
    result = backend.verify_tree(target, [[0, 1], [0, 0, 1, 1]], [[-1, 0], [-1, 0, 0, 2]], top_k=1)
    assert result.nodes.tolist() == [[0, 1, -1, -1], [0, 2, 3, -1]]
    nothing = np.empty((0, 4), int)
    assert backend.verify_tree(target[:0], nothing, nothing).nodes.shape == (0, 4)


def test_shapes_are_named():
    with pytest.raises(ValueError, match=r"target_logits must have shape \(B, N, V\)"):
        sampler.verify_tree(ALWAYS_1[0], [0] * 4, [-1] * 4)
    with pytest.raises(ValueError, match=r"draft_tokens must have shape \(1, 4\)"):
        sampler.verify_tree(ALWAYS_1, [[0] * 3], [-1] * 4)


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, torch.from_numpy])
@pytest.mark.parametrize("size", [1, 2, 9, 64])
def test_parents_from_links(rng, convert, size):
    parents = random_parents(rng, 20, size)
    parents[0, 1:] = 0  # the longest run of siblings
    first_child, next_sibling = np.full((2, 20, size), -1)
    for request, node in np.argwhere(parents >= 0)[::-1]:
        next_sibling[request, node] = first_child[request, parents[request, node]]
        first_child[request, parents[request, node]] = node
    result = sampler.parents_from_links(convert(first_child), convert(next_sibling))
    assert isinstance(result, torch.Tensor if convert is torch.from_numpy else np.ndarray)
    assert result.tolist() == parents.tolist()


@pytest.mark.parametrize(
    ("first_child", "next_sibling"),
    [
        ([1, 2, -1], [-1, 2, -1]),  # two links to one node
        ([1, -1, -1], [2, -1, -1]),  # a sibling of the root
        ([-1, -1, -1], [-1, 2, 1]),
        ([1, 0, -1], [-1, -1, -1]),
        ([3, -1, -1], [-1, -1, -1]),
        ([2, -1, 1], [-1, -1, -1]),  # a child before its parent
    ],
)
def test_links_that_form_no_tree_are_refused(first_child, next_sibling):
    parents = sampler.parents_from_links(first_child, next_sibling)
    with pytest.raises(ValueError, match="parents must be -1 or an earlier node"):
        sampler.verify_tree(ALWAYS_1[:, :3], [[0] * 3], parents)

"""Converts another form of draft trees to the one that `verify_tree` takes."""

from typing import Any

import numpy as np


def parents_from_links(first_child: Any, next_sibling: Any) -> Any:
    """Return `verify_tree`'s `parents` for trees given as links, both [..., N] with -1 for none.

    These are SGLang's `retrive_next_token` and `retrive_next_sibling`. The result is of their
    library and on their device, and nothing waits for a GPU. Where links do not form a tree, every
    parent is N, which `verify_tree` refuses.
    """
    child, sibling = (
        each if hasattr(each, "shape") else np.asarray(each) for each in (first_child, next_sibling)
    )
    if child.shape != sibling.shape or not child.ndim:
        raise ValueError(
            "first_child and next_sibling must both have shape (..., N), "
            f"got {tuple(child.shape)} and {tuple(sibling.shape)}"
        )
    # Array libraries agree on operators, `sum` and `cumsum`, and on little else.
    size = child.shape[-1]
    nodes = (child == child).cumsum(-1) - 1

    def total(keys: Any, values: Any, wanted: Any) -> Any:
        return ((wanted[..., :, None] == keys[..., None, :]) * values[..., None, :]).sum(-1)

    ones = nodes * 0 + 1
    eldest = nodes + total(sibling, nodes - sibling, nodes)
    for _ in range(size.bit_length()):  # each round doubles the reach
        eldest = total(nodes, eldest, eldest)
    parents = total(child, nodes + 1, eldest) - 1

    claims = total(child, ones, nodes) + total(sibling, ones, nodes)
    wrong = (claims > 1) | (claims > 0) & (parents < 0)
    for links in (child, sibling):
        wrong = wrong | (links < -1) | (links == 0) | (links >= size)
    return parents + (wrong.sum(-1)[..., None] > 0) * (size - parents)

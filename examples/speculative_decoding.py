"""Speculative decoding: distilgpt2 drafts a tree of tokens, and GPT-2 checks it in one pass.

The text is the very one that GPT-2 would write alone, with the same seed.

    python examples/speculative_decoding.py "The lighthouse keeper" --seed 3
"""

import argparse
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
import transformers

import sampler


class Tree(NamedTuple):
    """Node 0 is the root, and holds the text's last token."""

    tokens: list[int]
    parents: list[int]


class Round(NamedTuple):
    tree: Tree
    nodes: list[int]  # the path that the target took
    tokens: list[int]  # the accepted ones, and one of the target's


class Model:
    """A language model, with the keys and values of a text that only grows."""

    def __init__(self, name: str) -> None:
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name)
        # Releases of transformers differ in this name, and ignore the other in silence.
        parameters = inspect.signature(self.network.forward).parameters
        self.cache_name = "cache" if "cache" in parameters else "past_key_values"
        self.start_text()

    def start_text(self) -> None:
        self.cache = transformers.DynamicCache()

    @torch.no_grad()
    def logits(self, text: list[int], tree: Tree) -> Any:
        """The logits after each node, `[N, vocabulary]`. A node sees the text and its own path."""
        cached, root, size = self.cache.get_seq_length(), len(text) - 1, len(tree.tokens)
        sees = torch.ones(root + size - cached, root + size, dtype=torch.bool).tril(cached)
        for node, parent in enumerate(tree.parents[1:], 1):
            sees[node - size] = sees[parent - size]
            sees[node - size, node - size] = True
        logits = self.network(
            torch.tensor([text[cached:root] + tree.tokens]),
            **{self.cache_name: self.cache},
            attention_mask=torch.where(sees, 0.0, -torch.inf)[None, None],
            position_ids=sees.sum(-1)[None] - 1,
            logits_to_keep=size,
        ).logits
        self.cache.crop(-size)
        return logits[0]


def draft(
    drafter: Model, text: list[int], branches: Sequence[int], seed: int, **filters: Any
) -> Tree:
    """With the target's seed and offset, the drafter's first few draws often hold the target's."""
    tree, first_leaf = Tree([text[-1]], [-1]), 0
    for depth, width in enumerate(branches):
        kept = sampler.mask_logits(drafter.logits(text, tree), **filters)
        draw = partial(sampler.sample, seed=seed, offset=len(text) + depth)
        for node in range(first_leaf, len(kept)):
            for _ in range(min(width, int(kept[node].isfinite().sum()))):
                tree.tokens.append(int(draw(kept[node], temperature=filters.get("temperature"))))
                tree.parents.append(node)
                kept[node, tree.tokens[-1]] = -torch.inf
        first_leaf = len(kept)
    return tree


def speculate(
    target: Model,
    drafter: Model,
    prompt: list[int],
    branches: Sequence[int] = (2, 2, 1, 1),
    seed: int = 0,
    **filters: Any,
) -> Iterator[Round]:
    """`branches` counts a node's children, by depth. A token's offset is its place in the text."""
    text = list(prompt)
    target.start_text()
    drafter.start_text()
    while True:
        tree = draft(drafter, text, branches, seed, **filters)
        tokens, count, nodes = sampler.verify_tree(
            target.logits(text, tree)[None],
            [tree.tokens],
            tree.parents,
            seed=seed,
            offset=len(text),
            **filters,
        )
        new = tokens[0, : count[0]].tolist()
        text += new
        yield Round(tree, nodes[0, : count[0]].tolist(), new)


def show(shown: Round, decode: Callable[[int], Any], node: int = 0, depth: int = 0) -> None:
    print(
        "* " if node in shown.nodes else "  ", "    " * depth, repr(decode(shown.tree.tokens[node]))
    )
    for child, parent in enumerate(shown.tree.parents):
        if parent == node:
            show(shown, decode, child, depth + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--branches", type=int, nargs="+", default=[2, 2, 1, 1], help="by depth")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    target, drafter = Model("openai-community/gpt2"), Model("distilbert/distilgpt2")
    text = tokenizer.encode(options.prompt) or [tokenizer.bos_token_id]
    every_round = speculate(
        target, drafter, text, options.branches, options.seed, temperature=0.8, top_p=0.95
    )
    rounds = list(islice(every_round, max(1, options.rounds)))
    new = [token for each in rounds for token in each.tokens]
    print(tokenizer.decode(text + new))

    print("\nThe first tree. GPT-2 took the path with the stars:")
    show(rounds[0], tokenizer.decode)
    accepted = len(new) - len(rounds)
    judged = sum(node in each.tree.parents for each in rounds for node in each.nodes)
    print(f"\nAccepted {accepted} of {judged} drafted steps ({accepted / judged:.0%})")
    print(f"{len(new)} tokens from {len(rounds)} passes of GPT-2")


if __name__ == "__main__":
    main()

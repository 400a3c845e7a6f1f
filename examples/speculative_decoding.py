"""Speculative decoding: distilgpt2 drafts a few tokens, and GPT-2 checks them in one pass.

The text is distributed exactly as if GPT-2 had written it alone.

    python examples/speculative_decoding.py "The lighthouse keeper" --seed 3
"""

import argparse
from collections.abc import Iterator
from typing import Any

import torch
import transformers

import sampler


class Model:
    """A language model whose cache follows a text that grows, and sometimes shrinks."""

    def __init__(self, name: str) -> None:
        self.network = transformers.AutoModelForCausalLM.from_pretrained(name)
        self.cache = transformers.DynamicCache()

    @torch.no_grad()
    def logits(self, text: list[int], count: int) -> Any:
        """The logits after each of the last `count` tokens, as `[1, count, vocabulary]`."""
        if (stale := self.cache.get_seq_length() - (len(text) - count)) > 0:
            self.cache.crop(-stale)
        unseen = torch.tensor([text[self.cache.get_seq_length() :]])
        return self.network(unseen, cache=self.cache, logits_to_keep=count).logits


def speculate(
    target: Model, drafter: Model, prompt: list[int], width: int = 4, **settings: Any
) -> Iterator[list[int]]:
    """Yield the tokens of each round: the accepted part of a draft, and one of the target's."""
    text = list(prompt)
    while True:
        # The offset is a token's position, for the drafter and the verifier alike.
        draft: list[int] = []
        draft_probs = []
        for offset in range(len(text), len(text) + width):
            logits = drafter.logits(text + draft, 1)
            token, dist = sampler.sample(logits, offset=offset, emit_dist=True, **settings)
            draft.append(int(token))
            draft_probs.append(dist)

        tokens, count = sampler.verify_draft(
            target.logits(text + draft, width + 1),
            [draft],
            torch.cat(draft_probs, dim=1),
            offset=len(text),
            **settings,
        )
        new = tokens[0, : count[0]].tolist()
        text += new
        yield new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    target, drafter = Model("openai-community/gpt2"), Model("distilbert/distilgpt2")
    text = tokenizer.encode(options.prompt) or [tokenizer.bos_token_id]
    rounds = speculate(target, drafter, text, temperature=0.8, top_p=0.95, seed=options.seed)
    new = [token for _ in range(options.rounds) for token in next(rounds)]
    print(tokenizer.decode(text + new))
    print(f"\n{len(new)} tokens from {options.rounds} passes of GPT-2")


if __name__ == "__main__":
    main()

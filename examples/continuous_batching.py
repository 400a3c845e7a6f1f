"""A server's decode loop: requests with OpenAI's parameters join and leave one running batch.

Each text is the one that its request gets when it runs alone.

    python examples/continuous_batching.py
"""

import argparse
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
import xgrammar

import sampler

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 12}, "retired": {"type": "boolean"}},
    "required": ["name", "retired"],
    "additionalProperties": False,
}
BODIES: list[dict[str, Any]] = [
    {"prompt": "The lighthouse keeper", "max_tokens": 12, "temperature": 0.8, "seed": 1, "n": 2},
    {"prompt": "One, two, three,", "max_tokens": 6, "temperature": 0, "logprobs": 2},
    {"prompt": "The keeper, as JSON: ", "max_tokens": 40, "seed": 2, "json_schema": PERSON},
    {"prompt": "It was very, very", "max_tokens": 9, "seed": 3, "frequency_penalty": 1.5},
    {"prompt": "The end", "top_p": 0.9, "seed": 4, "min_tokens": 4, "logit_bias": {"50256": 100}},
]
PASSED_ON = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed", "min_tokens")


@dataclass
class Choice:
    body: dict[str, Any]
    index: int
    prompt: list[int]
    grammar: Any
    tokens: list[int] = field(default_factory=list)
    top_logprobs: list[dict[int, float]] = field(default_factory=list)


class Server:
    def __init__(self, name: str, capacity: int) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name)
        size = self.model.config.vocab_size
        self.requests = sampler.Requests(size, capacity, like=self.model.lm_head.weight)
        vocabulary = xgrammar.TokenizerInfo.from_huggingface(self.tokenizer, vocab_size=size)
        self.grammars = xgrammar.GrammarCompiler(vocabulary)
        self.running: dict[int, Choice] = {}

    def admit(self, body: dict[str, Any]) -> None:
        prompt = self.tokenizer.encode(body["prompt"])
        slots = self.requests.add(
            prompt,
            n=body.get("n", 1),
            bias=body.get("logit_bias"),
            stop_token_ids=[self.tokenizer.eos_token_id],
            **{name: body.get(name) for name in PASSED_ON},
        )
        for index, slot in enumerate(slots):
            self.running[slot] = Choice(body, index, prompt, self.grammar(body.get("json_schema")))

    def grammar(self, schema: Any) -> Any:
        return schema and xgrammar.GrammarMatcher(
            self.grammars.compile_json_schema(schema, any_whitespace=False)
        )

    @torch.no_grad()
    def logits(self, choices: list[Choice]) -> torch.Tensor:
        """Stands in for an engine's forward pass, which would keep keys and values."""
        texts = [torch.tensor(choice.prompt + choice.tokens) for choice in choices]
        hidden = self.model.base_model(torch.nn.utils.rnn.pad_sequence(texts, batch_first=True))[0]
        last = hidden[range(len(texts)), [len(text) - 1 for text in texts]]
        logits: torch.Tensor = self.model.lm_head(last)
        return logits

    def step(self) -> Iterator[Choice]:
        """Gives every running request one more token, and yields those that have finished."""
        slots, choices = list(self.running), list(self.running.values())
        allowed = None
        if any(choice.grammar for choice in choices):
            allowed = xgrammar.allocate_token_bitmask(len(slots), self.requests.vocab_size)
            for row, choice in enumerate(choices):
                if choice.grammar:
                    choice.grammar.fill_next_token_bitmask(allowed, row)
        top_n = max(choice.body.get("logprobs", 0) for choice in choices)

        step = self.requests.step(
            self.logits(choices), slots, allowed=allowed, top_n=top_n, raw=True
        )

        rows = (step.tokens.tolist(), step.top_ids.tolist(), step.top_logprobs.tolist())
        for slot, choice, token, ids, logprobs in zip(slots, choices, *rows, strict=True):
            has_stopped = token in (self.tokenizer.eos_token_id, -1)  # -1: nothing could be drawn
            if not has_stopped:
                choice.tokens.append(token)
                wanted = choice.body.get("logprobs", 0)
                choice.top_logprobs.append(dict(zip(ids[:wanted], logprobs, strict=False)))
                if choice.grammar:
                    choice.grammar.accept_token(token)
            if has_stopped or len(choice.tokens) == choice.body.get("max_tokens", 16):
                self.requests.remove(slot)
                yield self.running.pop(slot)

    def serve(self, bodies: Iterable[dict[str, Any]]) -> Iterator[Choice]:
        waiting = deque(bodies)
        while waiting or self.running:
            room = self.requests.capacity - len(self.requests)
            if waiting and (waiting[0].get("n", 1) <= room or not self.running):
                self.admit(waiting.popleft())
            yield from self.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--capacity", type=int, default=4, help="the most rows in a batch")
    server = Server("openai-community/gpt2", parser.parse_args().capacity)
    for choice in server.serve(BODIES):
        print(f"{choice.body['prompt']!r} -> {server.tokenizer.decode(choice.tokens)!r}")


if __name__ == "__main__":
    main()

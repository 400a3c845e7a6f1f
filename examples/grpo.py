"""A few steps of GRPO with top-p, in which the trainer replays each rollout's kept sets.

GPT-2 is rewarded for commas. Before an update, the importance ratios are 1.

    python examples/grpo.py --steps 5
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

import sampler

TEMPERATURE = 0.8
TOP_P = 0.9
MOST_KEPT = 512  # as top_k too, so that no kept set outgrows its list
GROUP, LENGTH, EPOCHS, CLIP = 12, 6, 2, 0.2


class Rollout(NamedTuple):
    tokens: Tensor  # [GROUP, LENGTH]
    logprob: Tensor
    kept_ids: Tensor  # [GROUP, LENGTH, MOST_KEPT], padded with -1


class Report(NamedTuple):
    reward: float
    ratio_error: float  # the farthest from 1 of the first ratios
    entropy: float


@torch.no_grad()
def roll_out(model: Any, prompt: Tensor, seed: int) -> Rollout:
    cache, latest, steps = transformers.DynamicCache(), prompt, []
    for position in range(LENGTH):
        step = sampler.step(
            model(latest, cache, logits_to_keep=1).logits[:, -1],
            temperature=TEMPERATURE,
            top_p=TOP_P,
            top_k=MOST_KEPT,
            top_n=MOST_KEPT,
            seed=seed,
            offset=position,
        )
        steps.append((step.tokens, step.logprob, step.top_ids))
        latest = step.tokens[:, None]
    return Rollout(*(torch.stack(parts, 1) for parts in zip(*steps, strict=True)))


def train(name: str, steps: int) -> Iterator[Report]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)  # with dropout off
    # The last two blocks are enough, and keep this quick on a CPU.
    learning = model.requires_grad_(False).transformer.h[-2:].requires_grad_()
    optimiser = torch.optim.Adam(learning.parameters(), lr=3e-4)
    prompt = torch.tensor([tokenizer.encode("The harbour was quiet")] * GROUP)
    (comma,) = tokenizer.encode(",")

    for number in range(steps):
        rollout = roll_out(model, prompt, seed=number)
        rewards = (rollout.tokens == comma).sum(-1, keepdim=True).float()
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        text = torch.cat([prompt, rollout.tokens[:, :-1]], 1)
        for epoch in range(EPOCHS):
            scores, entropy = sampler.logprobs(
                model(text, logits_to_keep=LENGTH).logits,
                rollout.tokens,
                temperature=TEMPERATURE,
                allowed_ids=rollout.kept_ids,
                emit_entropy=True,
                grad_in_place=True,
            )
            ratios = (scores.logprob - rollout.logprob).exp()
            if epoch == 0:
                error = (ratios - 1).abs().max()
                yield Report(rewards.mean().item(), error.item(), entropy.mean().item())
            gains = torch.minimum(ratios * advantages, ratios.clip(1 - CLIP, 1 + CLIP) * advantages)
            optimiser.zero_grad()
            (-gains.mean() - 0.01 * entropy.mean()).backward()
            optimiser.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=5)
    for report in train("openai-community/gpt2", parser.parse_args().steps):
        print(
            f"reward {report.reward:.2f}, entropy {report.entropy:.2f}, "
            f"first ratios within {report.ratio_error:.0e} of 1"
        )


if __name__ == "__main__":
    main()

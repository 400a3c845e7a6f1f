"""PyTorch's default generators, through which `torch.manual_seed` governs an adapter's draws."""

import torch


def default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator

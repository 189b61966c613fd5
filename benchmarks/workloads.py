"""Training loops for the benchmarks. One takes a turn for each line of its input.

Usage: python benchmarks/workloads.py NAME [STEPS IN A TURN]
"""

from __future__ import annotations

import resource
import sys
from typing import Callable

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Step = Callable[[], float]


def training(
    model: torch.nn.Module, find_loss: Callable[[], torch.Tensor], rate: float = 1e-3
) -> Step:
    optimiser = torch.optim.AdamW(model.to(DEVICE).parameters(), rate)

    def step() -> float:
        loss = find_loss()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def transformer() -> Step:
    """Six layers of many small operators: the hard case for anything that is done for each."""
    width, shape = (512, (16, 256)) if DEVICE == "cuda" else (128, (4, 64))
    words = 8192
    block = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = torch.nn.Sequential()
    model.append(torch.nn.Embedding(words, width))
    model.append(torch.nn.TransformerEncoder(block, 6))
    model.append(torch.nn.Linear(width, words))
    text = torch.randint(words, shape, device=DEVICE)

    @torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")
    def find_loss() -> torch.Tensor:
        return F.cross_entropy(model(text).view(-1, words), text.view(-1))

    return training(model, find_loss)


def tiny() -> Step:
    model, inputs = torch.nn.Linear(8, 1), torch.randn(4, 8, device=DEVICE)
    return training(model, lambda: model(inputs).square().mean())


def gpt2() -> Step:
    """It needs the `transformers` package, which downloads the model."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").train()
    text = torch.randint(50257, (1, 64), device=DEVICE)
    return training(model, lambda: model(text, labels=text).loss)


def splats() -> Step:
    """It needs a GPU, and the `diff_gaussian_rasterization` package."""
    from watch import scene

    parameters, render = scene("inria", 1_000_000)
    model = torch.nn.Module()
    model.parameters = lambda: parameters
    return training(model, lambda: (render() - 0.5).abs().mean(), rate=1e-6)


def main(name: str, steps: str = "1") -> None:
    torch.manual_seed(0)
    step = {"transformer": transformer, "tiny": tiny, "gpt2": gpt2, "splats": splats}[name]()
    for _ in sys.stdin:
        for _ in range(int(steps)):
            loss = step()
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        if DEVICE == "cuda":
            megabytes = torch.cuda.max_memory_reserved() / 2**20
        print("DONE", loss, megabytes, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

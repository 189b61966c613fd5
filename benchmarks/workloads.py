"""Training loops for the benchmarks. One takes a turn for each line of its input.

Usage: python benchmarks/workloads.py NAME [STEPS IN A TURN]
"""

from __future__ import annotations

import os
import resource
import sys
from typing import Callable

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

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


def splats(rasterizer: str = "inria") -> Step:
    """It needs a GPU, and the package `diff_gaussian_rasterization` or `gsplat`."""
    from watch import scene

    parameters, render = scene(rasterizer, 1_000_000)
    model = torch.nn.Module()
    model.parameters = lambda: parameters
    return training(model, lambda: (render() - 0.5).abs().mean(), rate=1e-6)


def convolutions() -> Step:
    """It needs the `torchvision` package."""
    from torchvision.models import resnet18

    model = resnet18()
    images, labels = torch.randn(8, 3, 97, 97, device=DEVICE), torch.arange(8, device=DEVICE)
    return training(model, lambda: F.cross_entropy(model(images), labels))


WORKLOADS: dict[str, Callable[[], Step]] = {
    "transformer": transformer,
    "tiny": tiny,
    "gpt2": gpt2,
    "convolutions": convolutions,
    "splats": splats,
    "gsplat": lambda: splats("gsplat"),
}


class NanMode(TorchDispatchMode):
    """The usual way to look for NaN in Python, as a baseline."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        results = function(*arguments, **options or {})
        for result in results if isinstance(results, tuple) else [results]:
            is_computed = "empty" not in function.__name__ and not function.is_view
            if is_computed and torch.is_tensor(result) and result.is_floating_point():
                result.isnan().any().item()
        return results


def main(name: str, steps: str = "1") -> None:
    torch.manual_seed(0)
    step = WORKLOADS[name]()
    torch.set_anomaly_enabled(os.environ.get("WORKLOAD_MODE") == "anomaly")
    if os.environ.get("WORKLOAD_MODE") == "dispatch":
        NanMode().__enter__()
    for _ in sys.stdin:
        for _ in range(int(steps)):
            loss = step()
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        if DEVICE == "cuda":
            megabytes = torch.cuda.max_memory_reserved() / 2**20
        print("DONE", loss, megabytes, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Three training loops under `gdb-torch run`, beside the same with no debugger.

Usage: python benchmarks/training_loop.py [DEBUGGER [ROUNDS]]
"""

from __future__ import annotations

import os
import sys
from typing import Callable, ContextManager

from measuring import GDB_TORCH, paired, taking_turns

from gdb_torch.system import debuggers

PROGRAM = """
import sys, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
if sys.argv[1] == "small model":
    model = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1))
    inputs, steps = torch.randn(256, 128, device=device), 10
else:  # It has thousands of small operators, and the agent logs each.
    width, length = (64, 32) if sys.argv[1] == "narrow transformer" else (128, 64)
    layers = [torch.nn.TransformerEncoderLayer(width, 4, 4 * width) for _ in range(6)]
    model = torch.nn.Sequential(*layers)
    inputs, steps = torch.randn(length, 4, width, device=device), 1
model.to(device)
optimiser = torch.optim.Adam(model.parameters())
for _ in sys.stdin:
    for _ in range(steps):
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()
    print("DONE", flush=True)
"""


def started(model: str, *launcher: str) -> ContextManager[Callable[[], object]]:
    return taking_turns(*launcher, sys.executable, "-c", PROGRAM, model, CUDA_LAUNCH_BLOCKING="1")


def main(chosen: str | None = None, rounds: str = "300") -> None:
    debugger = debuggers.choose(chosen)
    launcher = [*GDB_TORCH, "run", "--batch", "--debugger", debugger, "--"]
    for model in ("small model", "narrow transformer", "transformer"):
        steps = "10 steps" if model == "small model" else "1 step"
        with started(model) as baseline, started(model, *launcher) as ours:
            title = f"{steps} of the {model} under {os.path.basename(debugger)}"
            paired(title, baseline, ours, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])

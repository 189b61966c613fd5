"""A training loop under `gdb-torch run`, beside the same with no debugger.

Usage: python benchmarks/training_loop.py [DEBUGGER [ROUNDS]]
"""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import contextmanager
from typing import Callable, Iterator

from measuring import GDB_TORCH, paired

from gdb_torch.system import debuggers

# Both loops live side by side and take turns, so that a busy machine slows both alike.
PROGRAM = """
import sys, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)]
model, inputs = torch.nn.Sequential(*layers).to(device), torch.randn(256, 128, device=device)
optimiser = torch.optim.Adam(model.parameters())
for _ in sys.stdin:
    for _ in range(10):
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()
    print("DONE", flush=True)
"""


@contextmanager
def started(*launcher: str) -> Iterator[Callable[[], None]]:
    environment = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
    process = subprocess.Popen([*launcher, sys.executable, "-c", PROGRAM], env=environment, **pipes)

    def turn() -> None:
        process.stdin.write("\n")
        next(line for line in process.stdout if "DONE" in line)

    yield turn
    process.communicate()


def main(chosen: str | None = None, rounds: str = "300") -> None:
    debugger = debuggers.choose(chosen)
    launcher = [*GDB_TORCH, "run", "--batch", "--debugger", debugger, "--"]
    with started() as baseline, started(*launcher) as ours:
        paired(f"10 steps under {os.path.basename(debugger)}", baseline, ours, int(rounds))


if __name__ == "__main__":
    main(*sys.argv[1:])

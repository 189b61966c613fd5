"""A training loop under `gdb-torch run`, beside the same with no debugger.

Usage: python benchmarks/training_loop.py [DEBUGGER [PAIRS]]
"""

from __future__ import annotations

import os
import re
import statistics
import subprocess
import sys

from measuring import GDB_TORCH

from gdb_torch.cli import debuggers

PROGRAM = """
import time, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 1)]
model, inputs = torch.nn.Sequential(*layers).to(device), torch.randn(256, 128, device=device)
optimiser, times = torch.optim.Adam(model.parameters()), []
while sum(times[1:]) < 3:
    started = time.perf_counter()
    optimiser.zero_grad()
    model(inputs).square().mean().backward()
    optimiser.step()
    times.append(time.perf_counter() - started)
kept = times[len(times) // 4 + 1 :]
print("STEP", 1000 * sum(kept) / len(kept))
"""


def milliseconds(*launcher: str) -> float:
    environment = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1", "OMP_NUM_THREADS": "1"}
    finished = subprocess.run(
        [*launcher, sys.executable, "-c", PROGRAM],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    return float(re.findall(r"STEP (\S+)", finished.stdout)[0])


def main(chosen: str | None = None, pairs: str = "5") -> None:
    debugger, ratios = debuggers.choose(chosen), []
    for _ in range(int(pairs)):
        before = milliseconds()
        after = milliseconds(*GDB_TORCH, "run", "--batch", "--debugger", debugger, "--")
        ratios.append(after / before)
        print(
            f"a step: {after:.3f} ms, baseline {before:.3f} ms, ratio {ratios[-1]:.2f}", flush=True
        )
    print(f"{debugger}: median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

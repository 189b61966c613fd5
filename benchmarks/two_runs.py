"""What `run --record` costs, and how long `diff` takes for large recordings.

Usage: python benchmarks/two_runs.py step [transformer|gpt2 [ROUNDS [PAIRS]]]
       python benchmarks/two_runs.py diff [CALLS]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import standby
from measuring import GDB_TORCH

# Each step makes a thousand calls. In the second run they differ after a tenth of the steps.
SMALL_CALLS = """
import sys, torch
steps, is_second = int(sys.argv[1]) // 1000, sys.argv[2] == "second"
optimiser = torch.optim.SGD([torch.zeros(1)], 0.1)
x = torch.zeros(4, dtype=torch.float64)
for step in range(steps):
    for _ in range(1000):
        x = x + (1.0001 if is_second and step == steps // 10 else 1)
    optimiser.step()
"""


def step(workload: str = "transformer", rounds: str = "60", pairs: str = "3") -> None:
    with tempfile.TemporaryDirectory() as folder:

        def launchers() -> dict[str, list[str]]:
            own = tempfile.mkdtemp(dir=folder)
            return {"--record": [*standby.STANDBY, "--record", own, "--"]}

        standby.compare_steps(launchers, workload, int(rounds), int(pairs))


def diff(calls: str = "10000000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [Path(folder, each) for each in ("first", "second")]
        for each in runs:
            program = [sys.executable, "-c", SMALL_CALLS, calls, each.name]
            subprocess.run([*standby.STANDBY, "--record", each, "--", *program], check=True)
        size = sum(each.stat().st_size for each in runs[0].glob("*/*"))
        started = time.perf_counter()
        _, _, usage = os.wait4(subprocess.Popen([*GDB_TORCH, "diff", *runs]).pid, 0)
        seconds, megabytes = time.perf_counter() - started, usage.ru_maxrss // 1024
        print(f"{size / int(calls):.0f} bytes a call; diff took {seconds:.1f} s and {megabytes} MB")


if __name__ == "__main__":
    {"step": step, "diff": diff}[sys.argv[1]](*sys.argv[2:])

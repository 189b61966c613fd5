"""What `gdb-torch run --standby` costs, beside the same program by itself.

Usage: python benchmarks/standby.py step [transformer|gpt2|splats [ROUNDS [PAIRS]]]
       python benchmarks/standby.py start | memory | failure
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Callable

from measuring import GDB_TORCH, paired, taking_turns

from gdb_torch.system import debuggers

STANDBY = [*GDB_TORCH, "run", "--standby", "--batch"]
WORKLOAD = [sys.executable, Path(__file__).with_name("workloads.py")]
FAILING = """
import time, torch
table, picks = torch.ones(9, 4, device="{device}"), torch.tensor([1, 9], device="{device}")
print(time.time(), flush=True)
{statement}
"""


def step(workload: str = "transformer", rounds: str = "60", pairs: str = "3") -> None:
    launchers = {"standby": [*STANDBY, "--"], "--no-log": [*STANDBY, "--no-log", "--"]}
    compare_steps(launchers.copy, workload, int(rounds), int(pairs))


def compare_steps(
    make_launchers: Callable[[], dict[str, list[str]]], workload: str, rounds: int, pairs: int
) -> None:
    """Two like processes can differ by a few percent, so there are several sets of them."""
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(pairs):
        launchers = {"plain": [], **make_launchers()}
        with ExitStack() as stack:
            turns = {
                name: stack.enter_context(taking_turns(*launcher, *WORKLOAD, workload))
                for name, launcher in launchers.items()
            }
            for number in range(rounds + 3):
                for name, turn in turns.items():
                    started = time.perf_counter()
                    turn()
                    if number >= 3:
                        times[name].append(time.perf_counter() - started)
    for name, seconds in times.items():
        ratio = statistics.median(ours / plain for ours, plain in zip(seconds, times["plain"]))
        print(f"{workload}, {name}: {1000 * statistics.median(seconds):.2f} ms, ratio {ratio:.3f}")


def start() -> None:
    program = [sys.executable, "-c", "import torch"]
    paired(
        "importing torch and ending",
        lambda: subprocess.run(program, check=True),
        lambda: subprocess.run([*STANDBY, "--", *program], check=True),
        rounds=9,
    )


def memory() -> None:
    for name, launcher in (("plain", []), ("standby", [*STANDBY, "--"])):
        with taking_turns(*launcher, *WORKLOAD, "tiny", 1000) as turn:
            peaks = [float(turn()[1]) for _ in range(100)]
        print(f"{name}: {peaks[0]:.1f} MB after 1,000 steps, {peaks[-1]:.1f} MB after 100,000")


def failure() -> None:
    """The time from the failing statement to the first line of its explanation, and to the end."""
    statements = {
        "bad index": "print(table.index_select(0, picks))",
        "null pointer": "picks.untyped_storage().resize_(0); print(picks + 1)",
    }
    device = "cuda" if debuggers.has_gpu() else "cpu"
    for name, statement in statements.items():
        code = FAILING.format(device=device, statement=statement)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([*STANDBY, "--", sys.executable, "-c", code], **pipes) as process:
            failed_at = float(process.stdout.readline())
            verdict = next(line for line in process.stdout if line.startswith("error:"))
            explained_in = time.time() - failed_at
            process.communicate()
        times = f"{explained_in:.1f} s, ended after {time.time() - failed_at:.1f} s"
        print(f"{name} on {device}: {times}, {verdict.strip()}")


if __name__ == "__main__":
    {"step": step, "start": start, "memory": memory, "failure": failure}[sys.argv[1]](*sys.argv[2:])

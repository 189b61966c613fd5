"""Whether standby and the checks grow faster than a job, as one of its sizes grows tenfold.

Usage: python benchmarks/scaling.py [ROUNDS [MODE...]]
The job with and without gdb-torch runs side by side, and the two take turns step by step.
"""

from __future__ import annotations

import os
import statistics
import sys
import time

from measuring import GDB_TORCH, peak_megabytes, taking_turns

MODES = {"standby": [], "nan": ["--check", "nan"], "memory": ["--check", "memory"]}
# Each has the number of layers, of the rows in a batch, and of other tensors that stay alive.
JOBS = {
    "the base": (20, 1_000, 20_000),
    "10 x the layers": (200, 1_000, 20_000),
    "10 x the rows": (20, 10_000, 20_000),
    "10 x the live tensors": (20, 1_000, 200_000),
}
WIDTH, WARM_UP = 64, 3


def train(layers: int, rows: int, live: int) -> None:
    import torch
    from torch import nn

    model = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))
    batch = torch.randn(rows, WIDTH)
    kept = [batch[0] + number for number in range(live)]
    for _ in sys.stdin:
        started = time.perf_counter()
        hidden = batch + kept[-1] / live
        for layer in model:
            hidden = hidden + layer(hidden).tanh() / layers
        model.zero_grad()
        hidden.square().mean().backward()
        print("DONE", time.perf_counter() - started, peak_megabytes(os.getpid()), flush=True)


def compare(mode: str, job: str, rounds: int) -> None:
    program = [sys.executable, __file__, "--train", *JOBS[job]]
    launcher = [*GDB_TORCH, "run", "--standby", "--batch", *MODES[mode], "--"]
    with taking_turns(*program) as plain, taking_turns(*launcher, *program) as ours:
        pairs = [(plain(), ours()) for _ in range(WARM_UP + rounds)][WARM_UP:]
    ratio = statistics.median(float(after[0]) / float(before[0]) for before, after in pairs)
    step = 1000 * statistics.median(float(before[0]) for before, _ in pairs)
    before, after = (int(each[1]) for each in pairs[-1])
    memory = f"memory {after - before:+} of {before} MB"
    print(f"{mode}, {job}: time {ratio:.2f} of {step:.1f} ms; {memory}")


def main(rounds: str = "15", *modes: str) -> None:
    for mode in modes or MODES:
        for job in JOBS:
            compare(mode, job, int(rounds))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(*map(int, sys.argv[2:]))
    else:
        main(*sys.argv[1:])

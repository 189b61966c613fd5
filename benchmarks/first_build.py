"""The wait for the compiler, as the agent and each check are built for the first time.

Usage: python benchmarks/first_build.py [ROUNDS]
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict

import torch

from gdb_torch.agent import building


def main(rounds: int = 3) -> None:
    seconds: dict[str, list[float]] = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["GDB_TORCH_CACHE"] = cache
            for part in ("agent", "nan", "memory", "watch"):
                started = time.perf_counter()
                if part == "agent":
                    building.library_for(torch)
                else:
                    building.library_of_check(torch, part)
                seconds[part].append(time.perf_counter() - started)
    for part, times in seconds.items():
        print(f"{part}: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

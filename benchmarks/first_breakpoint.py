"""Time to the first breakpoint in the example: `gdb-torch run` beside the stock debugger.

Usage: python benchmarks/first_breakpoint.py [DEBUGGER] [PAIRS]
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time

from gdb_torch.cli import demo
from gdb_torch.system import debuggers

LOCATION = "RasterizeGaussians"


def seconds_to_stop(command: list[str]) -> float:
    started = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd="/"
    ) as debugger:
        for line in debugger.stdout or ():
            if line.startswith("STOPPED"):
                elapsed = time.perf_counter() - started
                debugger.communicate()
                return elapsed
    raise SystemExit(f"it never stopped: {command}")


def main() -> None:
    debugger = debuggers.choose(sys.argv[1] if len(sys.argv) > 1 else None)
    program = [sys.executable, str(demo.build_example(sys.executable) / "render.py")]
    mark = ["-ex", r'printf "STOPPED %d\n", image_width']
    setup = ["-ex", "set breakpoint pending on", "-ex", f"break {LOCATION}", "-ex", "run"]
    stock = [debugger, "-nx", "-batch", *setup, *mark, "--args", *program]
    launcher = [sys.executable, "-m", "gdb_torch", "run", "--batch", "--debugger", debugger]
    ours = [*launcher, "-b", LOCATION, *mark, "--", *program]
    seconds_to_stop(ours)  # Warms the page cache and the layout.
    ratios = []
    for _ in range(int(sys.argv[2]) if len(sys.argv) > 2 else 5):
        before, after = seconds_to_stop(stock), seconds_to_stop(ours)
        ratios.append(after / before)
        print(f"stock {before:.2f} s, gdb-torch {after:.2f} s, ratio {ratios[-1]:.2f}", flush=True)
    print(f"{debugger}: median ratio {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()

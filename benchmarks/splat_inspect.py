"""splat-inspect on Gaussians with degree-3 SH, beside only reading their bytes.

Usage: python benchmarks/splat_inspect.py [COUNT [ROUNDS]]
"""

from __future__ import annotations

import os
import sys

from measuring import at_breakpoint, paired, peak_megabytes, without_context

from gdb_torch.cli import demo

PROGRAM = """
import torch
from tiny_rasterizer import WITH_CUDA, rasterize, scenes
rasterize(scenes.healthy("cuda" if WITH_CUDA else "cpu", count={count}, degree=3))
"""


def measure(count: int, rounds: int) -> None:
    import gdb

    from gdb_torch.debugger.data import operands
    from gdb_torch.debugger.inferior import memory, worker

    arrays = [
        operands.resolve(name).elements()
        for name in ("means3D", "opacity", "scales", "rotations", "sh")
    ]

    def inspect() -> None:
        gdb.execute("splat-inspect", to_string=True)

    paired(
        f"splat-inspect, {count:,} Gaussians on {arrays[0].device}",
        lambda: [len(memory.read(array.space, array.address, array.span)) for array in arrays],
        inspect,
        rounds,
    )
    if arrays[0].device != "cpu":
        paired("the first at a stop", inspect, inspect, rounds, around_ours=without_context)
    print(f"the worker's peak: {peak_megabytes(worker.pid())} MB")


def main(count: int = 1_000_000, rounds: int = 3) -> None:
    os.chdir(demo.build_example(sys.executable))
    at_breakpoint("RasterizeGaussians", PROGRAM.format(count=count), measure, count, rounds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

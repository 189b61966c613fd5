"""splat-inspect on Gaussians with degree-3 SH, beside only reading their bytes.

Usage: python benchmarks/splat_inspect.py [COUNT]
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

from gdb_torch.cli import demo

PROGRAM = """
import torch
from tiny_rasterizer import WITH_CUDA, rasterize, scenes
rasterize(scenes.healthy("cuda" if WITH_CUDA else "cpu", count={count}, degree=3))
"""
MEASURE = """
import time
from gdb_torch.debugger import memory, operands

def read_bytes():
    for name in ("means3D", "opacity", "scales", "rotations", "sh"):
        array = operands.resolve(name).elements()
        memory.read(array.space, array.address, array.span)

def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started

for _ in range(3):
    reading = seconds(read_bytes)
    whole = seconds(lambda: gdb.execute("splat-inspect", to_string=True))
    print(f"reading {reading:.2f} s, splat-inspect {whole:.2f} s, ratio {whole / reading:.1f}")
"""


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    os.chdir(demo.build_example(sys.executable))
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write(MEASURE)
        script.flush()
        options = ["--batch", "-b", "RasterizeGaussians", "-ex", f"source {script.name}"]
        program = [sys.executable, "-c", PROGRAM.format(count=count)]
        subprocess.run([sys.executable, "-m", "gdb_torch", "run", *options, "--", *program])


if __name__ == "__main__":
    main()

"""print, torch-tensor-repr and torch-tensor-stats, each beside its baseline.

Usage: python benchmarks/tensor_commands.py [DEVICE [SCALE]]
"""

from __future__ import annotations

import os
import sys

from measuring import at_breakpoint, paired, peak_megabytes, without_context

from gdb_torch.cli import demo

# The example's entry point is only a place to stop, with four tensors of these sizes.
PROGRAM = """
import torch
from tiny_rasterizer import rasterize, scenes
with torch.device({device!r}):
    sized = dict(
        opacity=torch.randn(16, 16),
        colors=torch.randn(10_000, 3),
        scales=torch.empty({scale} << 14, 1 << 14),
        rotations=torch.randn({scale} << 13, 1 << 13),
    )
rasterize(scenes.healthy()._replace(**sized))
"""


def measure(device: str, scale: int) -> None:
    import os
    import subprocess

    import gdb

    from gdb_torch.debugger.data import operands
    from gdb_torch.debugger.gdbapi import caches
    from gdb_torch.debugger.inferior import worker

    def command(text: str) -> object:
        """Nothing that the last round read is kept, as at a new stop."""
        return lambda: (caches.forget_stop(), gdb.execute(text, to_string=True))

    paired(f"print, {scale} GB on {device}", command("print opacity"), command("print scales"), 30)

    gdb.execute("sharedlibrary libtorch_python", to_string=True)
    call = "print ((char*(*)(void*))'torch::gdb::tensor_repr(at::Tensor const&)')(&{})"
    small_tensors = ["opacity", "colors"] if device == "cpu" else []
    for name in small_tensors:
        ours = command(f"torch-tensor-repr {name}")
        shape = list(operands.resolve(name).elements().shape)
        paired(f"torch-tensor-repr, {shape}", command(call.format(name)), ours, 30)

    array = operands.resolve("rotations").elements()
    reduce = (
        "import numpy as np\n"
        f"x = np.random.default_rng(0).standard_normal({array.numel}, np.float32)\n"
        "while input() == 'go':\n"
        "    x.min(), x.max(), x.mean(), x.std(), np.count_nonzero(x), np.isfinite(x).all()\n"
        "    print(flush=True)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    numpy = subprocess.Popen([worker.launcher_python, "-c", reduce], **pipes)

    read = gdb.selected_inferior().read_memory if device == "cpu" else gdb.cuda.read_global_memory

    def read_and_reduce() -> None:
        step = 16 << 20
        for at in range(array.address, array.address + array.span, step):
            read(at, step)
        numpy.stdin.write(b"go\n")
        numpy.stdout.readline()

    name = f"torch-tensor-stats, {array.span >> 20} MB on {device}"
    paired(
        name, read_and_reduce, command("torch-tensor-stats rotations"), 15 if device == "cpu" else 3
    )
    if device != "cpu":
        stats = command("torch-tensor-stats rotations")
        paired("the first at a stop", stats, stats, 3, around_ours=without_context)
    numpy.communicate(b"end\n")
    print(f"peaks of debugger and worker: {[*map(peak_megabytes, (os.getpid(), worker.pid()))]} MB")


def main(device: str = "cpu", scale: str = "1") -> None:
    os.chdir(demo.build_example(sys.executable))
    program = PROGRAM.format(device=device, scale=int(scale))
    at_breakpoint("RasterizeGaussians", program, measure, device, int(scale))


if __name__ == "__main__":
    main(*sys.argv[1:])

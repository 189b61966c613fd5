"""`gdb-torch inspect` on a PLY with degree-3 SH, beside only reading the file.

Usage: python benchmarks/inspect_file.py [COUNT]
"""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from measuring import GDB_TORCH, paired

from gdb_torch.formats import ply

NUMBERED = {"f_dc": 3, "f_rest": 45, "scale": 3, "rot": 4}
BLOCK = 100_000


def main(count: int = 6_000_000) -> None:
    names = [*"xyz", "nx", "ny", "nz", "opacity"]
    names += [f"{name}_{n}" for name, size in NUMBERED.items() for n in range(size)]
    rows = np.random.default_rng(0).standard_normal((BLOCK, len(names)), np.float32)
    rows[:, names.index("scale_0") : names.index("rot_0")] -= 5
    with tempfile.NamedTemporaryFile(suffix=".ply") as file:
        file.write(ply.header(count, names))
        for start in range(0, count, BLOCK):
            file.write(rows[: count - start].data)
        file.flush()
        run = partial(subprocess.run, stdout=subprocess.DEVNULL, check=True)
        name = f"inspect, {count:,} Gaussians in {file.tell() / 1e6:,.0f} MB"
        paired(
            name,
            lambda: run(["cat", file.name]),
            lambda: run([*GDB_TORCH, "inspect", file.name]),
            3,
        )
    print(f"peak: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

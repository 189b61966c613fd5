"""Has large tensors on a GPU at each kind of stop, and saves what `big` should hold at each.

Usage: shared_tensors.py CASE LIBRARY FOLDER, where the library is marking.cu's.
"""

import ctypes
import math
import sys
import time
from pathlib import Path

import numpy as np
import torch

import gdb_torch

COUNT = 12_000_000  # As int32, that lies across three pieces of an expandable segment.


def samples(device, rows=COUNT // 4000):
    """With all their rows, each is large enough for the GPU to go through it."""
    normal = torch.randn(rows * 4000, generator=torch.Generator().manual_seed(0)).to(device)
    flawed = (normal + 1000).reshape(rows, 4000)
    flawed[7, 3001], flawed[-2, 5], flawed[-1, 9] = math.nan, math.inf, -math.inf
    whole = (normal * 30).round()
    return [
        *(normal, flawed, flawed.t(), flawed[5:, 1::2], normal.relu().half(), normal.bfloat16()),
        *(normal.double(), normal.double() * 1e200, (normal * 1e-6).half(), flawed.half()),
        *(whole.long() * 2**55 + 1, whole.int(), whole.short()),
        *(whole.clamp(-99, 99).char().expand(2, -1), whole.clamp(0, 255).byte().expand(2, -1)),
        *((normal > 1).expand(2, -1), normal * 0 + 0.1, normal * math.nan),
    ]


def new_values(name, seed):
    values = np.random.default_rng(seed).integers(1 << 31, size=COUNT, dtype=np.int32)
    np.save(folder / f"{name}.npy", values)
    return torch.from_numpy(values).cuda()


def each_stop():
    big = new_values("host", 1)
    gdb_torch.breakpoint()

    address = big.data_ptr()
    del big
    torch.cuda.empty_cache()
    big = new_values("again", 2)
    print("the same address:", big.data_ptr() == address, flush=True)
    gdb_torch.breakpoint()

    marked = np.load(folder / "again.npy")
    marked[:32] = 42
    np.save(folder / "kernel.npy", marked)
    np.save(folder / "fault.npy", marked)
    library.mark(ctypes.c_void_p(big.data_ptr()), 42)
    library.mark(ctypes.c_void_p(16), 0)
    gdb_torch.breakpoint()  # Plain gdb does not stop at the fault.


def each_sample():
    tensors = samples("cuda")  # noqa: F841
    gdb_torch.breakpoint()


def full_gpu():
    big = new_values("full", 3)  # noqa: F841
    free, _ = torch.cuda.mem_get_info()
    gdb_torch.breakpoint()
    time.sleep(1)
    print("the bytes that the stop has cost:", free - torch.cuda.mem_get_info()[0], flush=True)
    filling = torch.empty(free - (64 << 20), dtype=torch.uint8, device="cuda")  # noqa: F841
    gdb_torch.breakpoint()


if __name__ == "__main__":
    library, folder = ctypes.CDLL(sys.argv[2]), Path(sys.argv[3])
    globals()[sys.argv[1]]()

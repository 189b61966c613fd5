"""Stops twice, with other values in the stand-in GPU's memory at each.

Usage: stand_in_segments.py DRIVER SEGMENTS, which are libraries of tests/support/driver.
"""

# ruff: noqa: E402
import ctypes
import os
import resource
import sys
from ctypes import c_size_t, c_void_p

driver, allocator = map(ctypes.CDLL, sys.argv[1:])  # The agent must find them.
allocator.new_segment.restype = c_void_p
driver.set_device(0)

import torch  # noqa: F401

import gdb_torch

SIZE, PIECE = 16 << 20, 8 << 20
LIMITS = (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
resource.setrlimit(resource.RLIMIT_NOFILE, LIMITS)


def fill(start, size, value):
    driver.cuMemsetD32Async(c_void_p(start), value, c_size_t(size // 4), None)
    driver.cuCtxSynchronize()


def map_piece(number, value):
    allocator.map_piece(c_void_p(pieces + number * PIECE), c_size_t(PIECE))
    fill(pieces + number * PIECE, PIECE, value)


def descriptors_above_the_limit():
    return sum(int(name) >= LIMITS[0] for name in os.listdir("/proc/self/fd"))


segment, reserved = allocator.new_segment(c_size_t(SIZE)), c_void_p()
fill(segment, SIZE, 7)
driver.cuMemAddressReserve(ctypes.byref(reserved), c_size_t(SIZE), None, None, None)
pieces = reserved.value
map_piece(0, 1)
map_piece(1, 2)
gdb_torch.breakpoint()

allocator.unmap_piece(c_void_p(pieces + PIECE), c_size_t(PIECE))
map_piece(1, 5)
allocator.free_segment(c_void_p(segment))
gdb_torch.breakpoint()

if not os.fork():
    os._exit(descriptors_above_the_limit())
print("descriptors:", descriptors_above_the_limit(), "and in a child:", os.wait()[1])
print("the limit is as it was:", resource.getrlimit(resource.RLIMIT_NOFILE) == LIMITS)

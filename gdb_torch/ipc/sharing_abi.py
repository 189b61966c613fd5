"""`make bindings` writes this from these files in csrc/agent.

abi/sharing.h
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar, Sequence

from ..system.native import Exports, Structure

NO_DESCRIPTOR = -1


class SharedMemory(Structure):
    start: int
    size: int
    descriptor: int
    handle: Sequence[int]
    bus_id: bytes

    SIZE = 120
    _fields_: ClassVar[Any] = (
        ("start", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("descriptor", ctypes.c_int64),
        ("handle", ctypes.c_ubyte * 64),
        ("bus_id", ctypes.c_char * 32),
    )


class Shares(Structure):
    entries: int
    count: int

    SIZE = 16
    _fields_: ClassVar[Any] = (
        ("entries", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
    )


SYMBOL = "gdb_torch_shares"

EXPORTS: Exports = {
    "gdb_torch_share_all": [None],
}

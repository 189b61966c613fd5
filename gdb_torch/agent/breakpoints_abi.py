"""`make bindings` writes this from these files in csrc/agent.

abi/breakpoints.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar, Sequence

from ..system.native import Exports, Structure

MOST_BREAKPOINTS = 64
PLACE_BYTES = 1024


class PlaceKind(IntEnum):
    NONE = 0
    LINE = 1
    NEXT_LINE = 2
    MODULE = 3
    CALL = 4
    EXTENSION = 5
    RESULT = 6


class StopReason(IntEnum):
    AT_PLACE = 0
    NO_SUCH_MODULE = 1
    THROWN = 2


class Breakpoint(Structure):
    kind: int
    first_line: int
    last_line: int
    first_step: int
    thread: int
    depth: int
    text: bytes

    SIZE = 1072
    _fields_: ClassVar[Any] = (
        ("kind", ctypes.c_uint64),
        ("first_line", ctypes.c_uint64),
        ("last_line", ctypes.c_uint64),
        ("first_step", ctypes.c_uint64),
        ("thread", ctypes.c_uint64),
        ("depth", ctypes.c_uint64),
        ("text", ctypes.c_char * 1024),
    )


class Breakpoints(Structure):
    is_in_use: int
    python_version: int
    each: Sequence[Breakpoint]

    SIZE = 68624
    _fields_: ClassVar[Any] = (
        ("is_in_use", ctypes.c_uint64),
        ("python_version", ctypes.c_uint64),
        ("each", Breakpoint * 64),
    )


SYMBOL = "gdb_torch_breakpoints"

EXPORTS: Exports = {
    "gdb_torch_at_breakpoints": [None, ctypes.c_uint64, ctypes.c_uint64],
}

"""`make bindings` writes this from these files in csrc/agent.

abi/standby.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar

from ..system.native import Exports, Structure

AS_IT_WOULD = -1
END_SIGNAL = 61
PAGE = 4096
LARGEST_COPY = 1 << 20


class Reason(IntEnum):
    SIGNAL = 1
    EXCEPTION = 2
    DEVICE_FAULT = 3
    HANG = 4
    TERMINATED = 5
    EXIT = 6


class Notice(Structure):
    reason: int
    signal: int
    status: int
    pthread: int
    address: int
    instruction: int
    stack_pointer: int
    trap: int
    trap_code: int
    abort_message: int
    device_assert: int
    release: int

    SIZE = 96
    _fields_: ClassVar[Any] = (
        ("reason", ctypes.c_uint64),
        ("signal", ctypes.c_uint64),
        ("status", ctypes.c_uint64),
        ("pthread", ctypes.c_uint64),
        ("address", ctypes.c_uint64),
        ("instruction", ctypes.c_uint64),
        ("stack_pointer", ctypes.c_uint64),
        ("trap", ctypes.c_uint64),
        ("trap_code", ctypes.c_uint64),
        ("abort_message", ctypes.c_uint64),
        ("device_assert", ctypes.c_uint64),
        ("release", ctypes.c_uint64),
    )


class Wish(IntEnum):
    READ = 1
    END_WITH = 2
    MAPS = 3
    SHARE = 4
    COPY = 5
    PARK = 6
    SHARE_ALL = 7


class Request(Structure):
    wish: int
    first: int
    second: int

    SIZE = 24
    _fields_: ClassVar[Any] = (
        ("wish", ctypes.c_uint64),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


Flush = ctypes.CFUNCTYPE(None)

EXPORTS: Exports = {
    "gdb_torch_stand_by": [None, ctypes.c_char_p, ctypes.c_void_p],
    "gdb_torch_share_through": [None, ctypes.c_void_p],
    "gdb_torch_catch_device_faults": [ctypes.c_bool],
    "gdb_torch_has_device_failed": [ctypes.c_bool],
    "gdb_torch_on_new_thread": [None],
    "gdb_torch_hold_for_exception": [None],
    "gdb_torch_on_python_exit": [None],
}

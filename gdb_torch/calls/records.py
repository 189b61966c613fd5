"""`make bindings` writes this from these files in csrc/agent.

checks/watch/records.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar, Sequence

from ..agent import abi
from ..system.native import Exports, Structure


class CallResult(Structure):
    view: abi.View
    is_on_gpu: int

    SIZE = 232
    _fields_: ClassVar[Any] = (
        ("view", abi.View),
        ("is_on_gpu", ctypes.c_uint64),
    )


class BadCall(Structure):
    record: int
    number: int
    argument: int
    is_nan: int
    count: int
    is_complex: int
    given: int
    copies: int
    copy_count: int
    results: int
    result_count: int
    random_states: Sequence[abi.Bytes]
    gpu: int
    effects: int

    SIZE = 136
    _fields_: ClassVar[Any] = (
        ("record", ctypes.c_uint64),
        ("number", ctypes.c_uint64),
        ("argument", ctypes.c_int64),
        ("is_nan", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("is_complex", ctypes.c_uint64),
        ("given", ctypes.c_int64),
        ("copies", ctypes.c_uint64),
        ("copy_count", ctypes.c_uint64),
        ("results", ctypes.c_uint64),
        ("result_count", ctypes.c_uint64),
        ("random_states", abi.Bytes * 2),
        ("gpu", ctypes.c_int64),
        ("effects", ctypes.c_uint64),
    )


class Filler(IntEnum):
    NONE = 0
    ZEROS = 1
    OTHER = 2


EXPORTS: Exports = {
    "gdb_torch_watch_calls": [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_uint64],
    "gdb_torch_hear_only_first_calls": [None, ctypes.c_void_p],
    "gdb_torch_undo_side_effects": [ctypes.c_bool, ctypes.c_void_p],
    "gdb_torch_is_address": [ctypes.c_bool, ctypes.c_uint64],
    "gdb_torch_fill_fresh_memory": [None, ctypes.c_uint64],
    "gdb_torch_mark_at_call": [None, ctypes.c_void_p, ctypes.c_void_p],
    "gdb_torch_end_watch": [None, ctypes.c_void_p],
}

"""`make bindings` writes this from these files in csrc/agent.

checks/memory/records.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar, Sequence

from ...agent import abi
from ...system.native import Exports, Structure

MEMORY_FORMAT = 2
MOST_BLOCKS = 1 << 18
MOST_HOPS = 4


class BlockState(IntEnum):
    UNUSED = 0
    LIVE = 1
    CACHED = 2
    CLOSED = 3


class Allocation(Structure):
    state: int
    memory: abi.Bytes
    guard: int
    tensor: abi.Bytes
    gpu: int
    sequence: int
    is_maker_running: int
    view: abi.View
    made: abi.Site
    freed: abi.Site

    SIZE = 680
    _fields_: ClassVar[Any] = (
        ("state", ctypes.c_uint64),
        ("memory", abi.Bytes),
        ("guard", ctypes.c_uint64),
        ("tensor", abi.Bytes),
        ("gpu", ctypes.c_int64),
        ("sequence", ctypes.c_uint64),
        ("is_maker_running", ctypes.c_uint64),
        ("view", abi.View),
        ("made", abi.Site),
        ("freed", abi.Site),
    )


class MistakeKind(IntEnum):
    NONE = 0
    WRITE_OUTSIDE = 1
    READ_OUTSIDE = 2
    UNWRITTEN = 3
    CHANGED_INPUT = 4
    WRITE_PAST_SHARED_MEMORY = 5
    RESULT_IN_FREED_MEMORY = 6
    RESULT_ON_STACK = 7


class Mistake(Structure):
    kind: int
    is_by_running_call: int
    address: int
    count: int
    argument: int
    is_result: int
    allocation: Allocation
    view: abi.View
    kernel: abi.OnlyKernel
    record: int
    was_input: int
    sink: int
    sink_storage: int
    hop_count: int
    hops: Sequence[int]

    SIZE = 1080
    _fields_: ClassVar[Any] = (
        ("kind", ctypes.c_uint64),
        ("is_by_running_call", ctypes.c_uint64),
        ("address", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("argument", ctypes.c_int64),
        ("is_result", ctypes.c_uint64),
        ("allocation", Allocation),
        ("view", abi.View),
        ("kernel", abi.OnlyKernel),
        ("record", ctypes.c_uint64),
        ("was_input", ctypes.c_uint64),
        ("sink", ctypes.c_uint64),
        ("sink_storage", ctypes.c_uint64),
        ("hop_count", ctypes.c_uint64),
        ("hops", ctypes.c_uint64 * 4),
    )


class CheckedMemory(Structure):
    format: int
    block_words: int
    block_count: int
    blocks: int
    mistake: int

    SIZE = 40
    _fields_: ClassVar[Any] = (
        ("format", ctypes.c_uint64),
        ("block_words", ctypes.c_uint64),
        ("block_count", ctypes.c_uint64),
        ("blocks", ctypes.c_uint64),
        ("mistake", ctypes.c_uint64),
    )


class Totals(Structure):
    in_use: int
    peak_in_use: int
    held: int
    peak_held: int

    SIZE = 32
    _fields_: ClassVar[Any] = (
        ("in_use", ctypes.c_uint64),
        ("peak_in_use", ctypes.c_uint64),
        ("held", ctypes.c_uint64),
        ("peak_held", ctypes.c_uint64),
    )


class Suspects(Structure):
    maker_of_nan: int
    lost_in: int
    maker_of_lost: int

    SIZE = 24
    _fields_: ClassVar[Any] = (
        ("maker_of_nan", ctypes.c_uint64),
        ("lost_in", ctypes.c_uint64),
        ("maker_of_lost", ctypes.c_uint64),
    )


SYMBOL = "gdb_torch_memory"

EXPORTS: Exports = {
    "gdb_torch_memory_coverage": [ctypes.c_void_p],
    "gdb_torch_check_memory": [None, ctypes.c_uint64, ctypes.c_bool, ctypes.c_bool],
    "gdb_torch_check_gpu_memory": [ctypes.c_bool],
    "gdb_torch_listen_to_lists": [None, ctypes.py_object],
    "gdb_torch_note_saving": [None, ctypes.c_void_p],
    "gdb_torch_count_pools": [None, ctypes.c_int],
    "gdb_torch_memory_totals": [None, ctypes.c_int, ctypes.c_void_p, ctypes.c_bool],
    "gdb_torch_empty_cache": [None],
    "gdb_torch_finish_memory_check": [None, ctypes.c_bool, ctypes.c_void_p],
}

"""`make bindings` writes this from these files in csrc/agent.

checks/nan/records.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar, Sequence

from ...agent import abi
from ...system.native import Exports, Structure

NAN_FORMAT = 7
MOST_RIVALS = 3
CAPTURED_INPUTS = 3
MOST_LINKS = 3
LONGEST_TRAIL = 256
MOST_FATES = 64
MOST_CARRIERS = 256
MOST_GROWTHS = 4096
LEVELS = 160
LEVEL_OF_ONE = 32


class Making(IntEnum):
    COMPUTED = 0
    FROM_A_CONSTANT = 1
    IN_THE_DATA = 2
    FROM_A_NUMBER = 3
    UNWRITTEN = 4
    RECEIVED = 5
    UNSEEN = 6


class Captured(Structure):
    argument: int
    dtype: int
    offset: int
    bits: int

    SIZE = 32
    _fields_: ClassVar[Any] = (
        ("argument", ctypes.c_int64),
        ("dtype", ctypes.c_uint64),
        ("offset", ctypes.c_uint64),
        ("bits", ctypes.c_uint64),
    )


class Sighting(Structure):
    record: int
    node: int
    forward: abi.Site
    backward: abi.Site
    made: abi.Site
    making: int
    argument: int
    storage: int
    view: abi.View
    is_nan: int
    count: int
    first: int
    last: int
    is_negative: int
    has_every_value: int
    values: Sequence[Captured]
    moment: int

    SIZE = 992
    _fields_: ClassVar[Any] = (
        ("record", ctypes.c_uint64),
        ("node", ctypes.c_uint64),
        ("forward", abi.Site),
        ("backward", abi.Site),
        ("made", abi.Site),
        ("making", ctypes.c_uint64),
        ("argument", ctypes.c_int64),
        ("storage", ctypes.c_uint64),
        ("view", abi.View),
        ("is_nan", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("first", ctypes.c_uint64),
        ("last", ctypes.c_uint64),
        ("is_negative", ctypes.c_uint64),
        ("has_every_value", ctypes.c_uint64),
        ("values", Captured * 3),
        ("moment", ctypes.c_uint64),
    )


class Fate(IntEnum):
    UNKNOWN = 0
    UNCHANGED = 1
    OPEN = 2
    GONE = 3


class ArgumentFate(Structure):
    storage: int
    fate: int

    SIZE = 16
    _fields_: ClassVar[Any] = (
        ("storage", ctypes.c_uint64),
        ("fate", ctypes.c_uint64),
    )


class Link(Structure):
    storage: int
    data: int
    gpu: int
    argument: int
    is_number: int
    bits: int
    source: int
    fate: int
    copy_number: int
    copy: int
    view: abi.View

    SIZE = 304
    _fields_: ClassVar[Any] = (
        ("storage", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("gpu", ctypes.c_int64),
        ("argument", ctypes.c_int64),
        ("is_number", ctypes.c_uint64),
        ("bits", ctypes.c_uint64),
        ("source", ctypes.c_uint64),
        ("fate", ctypes.c_uint64),
        ("copy_number", ctypes.c_uint64),
        ("copy", ctypes.c_uint64),
        ("view", abi.View),
    )


class Derivation(Structure):
    number: int
    record: int
    result: abi.View
    input_count: int
    inputs: Sequence[Link]

    SIZE = 1160
    _fields_: ClassVar[Any] = (
        ("number", ctypes.c_uint64),
        ("record", ctypes.c_uint64),
        ("result", abi.View),
        ("input_count", ctypes.c_uint64),
        ("inputs", Link * 3),
    )


class Moment(Structure):
    passes: int
    step: int

    SIZE = 8
    _fields_: ClassVar[Any] = (
        ("passes", ctypes.c_uint),
        ("step", ctypes.c_uint),
    )


class Growth(Structure):
    event: abi.Event
    is_loss: int
    has_gaps: int
    first: Moment
    level_count: int
    reached: Sequence[Moment]

    SIZE = 1320
    _fields_: ClassVar[Any] = (
        ("event", abi.Event),
        ("is_loss", ctypes.c_uint64),
        ("has_gaps", ctypes.c_uint64),
        ("first", Moment),
        ("level_count", ctypes.c_uint64),
        ("reached", Moment * 160),
    )


class NanAccount(Structure):
    format: int
    sink: int
    sink_storage: int
    is_nan_at_sink: int
    skipped_steps: int
    has_unread_input: int
    may_be_filler: int
    is_ordinary: int
    senders: int
    rival_count: int
    origin: Sighting
    in_backward: Sighting
    mask: Sighting
    rivals: Sequence[Sighting]
    trail: int
    trail_length: int
    growths: int
    growth_count: int
    passes: int
    is_scaled: int
    argument_count: int
    arguments: Sequence[ArgumentFate]
    carriers: int
    carrier_count: int

    SIZE = 7128
    _fields_: ClassVar[Any] = (
        ("format", ctypes.c_uint64),
        ("sink", ctypes.c_uint64),
        ("sink_storage", ctypes.c_uint64),
        ("is_nan_at_sink", ctypes.c_uint64),
        ("skipped_steps", ctypes.c_uint64),
        ("has_unread_input", ctypes.c_uint64),
        ("may_be_filler", ctypes.c_uint64),
        ("is_ordinary", ctypes.c_uint64),
        ("senders", ctypes.c_uint64),
        ("rival_count", ctypes.c_uint64),
        ("origin", Sighting),
        ("in_backward", Sighting),
        ("mask", Sighting),
        ("rivals", Sighting * 3),
        ("trail", ctypes.c_uint64),
        ("trail_length", ctypes.c_uint64),
        ("growths", ctypes.c_uint64),
        ("growth_count", ctypes.c_uint64),
        ("passes", ctypes.c_uint64),
        ("is_scaled", ctypes.c_uint64),
        ("argument_count", ctypes.c_uint64),
        ("arguments", ArgumentFate * 64),
        ("carriers", ctypes.c_uint64),
        ("carrier_count", ctypes.c_uint64),
    )


Leave = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint64)
Fetch = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_bool, ctypes.c_void_p)


class Courier(Structure):
    leave: int
    fetch: int
    is_in_child: int

    SIZE = 24
    _fields_: ClassVar[Any] = (
        ("leave", ctypes.c_uint64),
        ("fetch", ctypes.c_uint64),
        ("is_in_child", ctypes.c_uint64),
    )


SYMBOL = "gdb_torch_nan"

EXPORTS: Exports = {
    "gdb_torch_nan_coverage": [ctypes.c_void_p],
    "gdb_torch_serve_nan_check": [None, ctypes.c_void_p],
    "gdb_torch_check_nan": [None, ctypes.c_void_p],
    "gdb_torch_stop_checking_nan": [None],
    "gdb_torch_latest_nan": [ctypes.c_void_p],
    "gdb_torch_finish_nan_check": [None, ctypes.c_void_p],
}

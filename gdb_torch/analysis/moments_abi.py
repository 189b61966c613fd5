"""`make bindings` writes this from these files in csrc/agent.

abi/moments.h
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any, ClassVar, Sequence

from ..system.native import Exports, Structure

MOST_MOMENT_AXES = 8
MOST_EDGES = 11


class Stored(IntEnum):
    FLOAT64 = 0
    FLOAT32 = 1
    FLOAT16 = 2
    BFLOAT16 = 3
    INT64 = 4
    INT32 = 5
    INT16 = 6
    INT8 = 7
    UINT8 = 8


class MomentAxis(Structure):
    size: int
    stride: int
    step: int

    SIZE = 24
    _fields_: ClassVar[Any] = (
        ("size", ctypes.c_uint64),
        ("stride", ctypes.c_uint64),
        ("step", ctypes.c_uint64),
    )


class Moments(Structure):
    nan: int
    posinf: int
    neginf: int
    first_bad: int
    count: int
    zeros: int
    low: float
    high: float
    low_integer: int
    high_integer: int
    sum: float
    squares: float
    above: Sequence[int]

    SIZE = 184
    _fields_: ClassVar[Any] = (
        ("nan", ctypes.c_uint64),
        ("posinf", ctypes.c_uint64),
        ("neginf", ctypes.c_uint64),
        ("first_bad", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("zeros", ctypes.c_uint64),
        ("low", ctypes.c_double),
        ("high", ctypes.c_double),
        ("low_integer", ctypes.c_int64),
        ("high_integer", ctypes.c_int64),
        ("sum", ctypes.c_double),
        ("squares", ctypes.c_double),
        ("above", ctypes.c_uint64 * 11),
    )


class MomentsJob(Structure):
    results: int
    start: int
    count: int
    stored: int
    axis_count: int
    axes: Sequence[MomentAxis]
    centre: float
    edges: Sequence[float]

    SIZE = 328
    _fields_: ClassVar[Any] = (
        ("results", ctypes.c_uint64),
        ("start", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("stored", ctypes.c_uint64),
        ("axis_count", ctypes.c_uint64),
        ("axes", MomentAxis * 8),
        ("centre", ctypes.c_double),
        ("edges", ctypes.c_double * 11),
    )


EXPORTS: Exports = {}

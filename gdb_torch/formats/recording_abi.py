"""`make bindings` writes this from these files in csrc/agent.

checks/record/records.h
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar

from ..agent import abi
from ..system.native import Exports, Structure

RECORDING_FORMAT = 1
NO_STEP = 0xFFFFFFFF
NO_POSITION = 0xFFFF


class RecordedCall(Structure):
    scalars: int
    given: int
    results: int
    solid: int
    random: int
    details: int
    place: int
    step: int

    SIZE = 56
    _fields_: ClassVar[Any] = (
        ("scalars", ctypes.c_uint64),
        ("given", ctypes.c_uint64),
        ("results", ctypes.c_uint64),
        ("solid", ctypes.c_uint64),
        ("random", ctypes.c_uint64),
        ("details", ctypes.c_uint64),
        ("place", ctypes.c_uint),
        ("step", ctypes.c_uint),
    )


class CallSettings(Structure):
    threads: int
    matmul_precision: int
    convolution_precision: int
    autocast: int
    deterministic_algorithms: int
    mkldnn: int
    flush_denormal: int
    grad_mode: int
    is_on_gpu: int
    cudnn: int
    cudnn_benchmark: int
    cudnn_deterministic: int

    SIZE = 8
    _fields_: ClassVar[Any] = (
        ("threads", ctypes.c_uint64, 16),
        ("matmul_precision", ctypes.c_uint64, 2),
        ("convolution_precision", ctypes.c_uint64, 2),
        ("autocast", ctypes.c_uint64, 1),
        ("deterministic_algorithms", ctypes.c_uint64, 1),
        ("mkldnn", ctypes.c_uint64, 1),
        ("flush_denormal", ctypes.c_uint64, 1),
        ("grad_mode", ctypes.c_uint64, 1),
        ("is_on_gpu", ctypes.c_uint64, 1),
        ("cudnn", ctypes.c_uint64, 1),
        ("cudnn_benchmark", ctypes.c_uint64, 1),
        ("cudnn_deterministic", ctypes.c_uint64, 1),
    )


class CallDetails(Structure):
    ordinal: int
    seed: int
    settings: CallSettings
    input_count: int
    result_count: int
    scalar_count: int
    makes_empty: int
    adopts_data: int
    is_collective: int
    is_foreign: int
    is_compiled: int
    has_own_generator: int
    has_unseen_input: int

    SIZE = 40
    _fields_: ClassVar[Any] = (
        ("ordinal", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("settings", CallSettings),
        ("input_count", ctypes.c_uint),
        ("result_count", ctypes.c_uint),
        ("scalar_count", ctypes.c_uint),
        ("makes_empty", ctypes.c_uint, 1),
        ("adopts_data", ctypes.c_uint, 1),
        ("is_collective", ctypes.c_uint, 1),
        ("is_foreign", ctypes.c_uint, 1),
        ("is_compiled", ctypes.c_uint, 1),
        ("has_own_generator", ctypes.c_uint, 1),
        ("has_unseen_input", ctypes.c_uint, 1),
    )


class RecordedTensor(Structure):
    fingerprint: int
    writer: int
    offset: int
    strides: int
    argument: int
    item: int
    dtype: int
    dims: int
    has_fingerprint: int
    is_read: int
    is_whole: int
    is_lent: int
    may_be_unwritten: int

    SIZE = 32
    _fields_: ClassVar[Any] = (
        ("fingerprint", ctypes.c_uint64),
        ("writer", ctypes.c_uint64),
        ("offset", ctypes.c_uint),
        ("strides", ctypes.c_uint),
        ("argument", ctypes.c_ushort),
        ("item", ctypes.c_ushort),
        ("dtype", ctypes.c_uint, 8),
        ("dims", ctypes.c_uint, 8),
        ("has_fingerprint", ctypes.c_uint, 1),
        ("is_read", ctypes.c_uint, 1),
        ("is_whole", ctypes.c_uint, 1),
        ("is_lent", ctypes.c_uint, 1),
        ("may_be_unwritten", ctypes.c_uint, 1),
    )


class RecordedScalar(Structure):
    value: int
    tag: int
    argument: int
    item: int

    SIZE = 16
    _fields_: ClassVar[Any] = (
        ("value", ctypes.c_uint64),
        ("tag", ctypes.c_uint),
        ("argument", ctypes.c_ushort),
        ("item", ctypes.c_ushort),
    )


class SavedTensor(Structure):
    view: abi.View
    is_result: int
    argument: int
    item: int

    SIZE = 240
    _fields_: ClassVar[Any] = (
        ("view", abi.View),
        ("is_result", ctypes.c_uint64),
        ("argument", ctypes.c_ushort),
        ("item", ctypes.c_ushort),
    )


class RecorderRequest(Structure):
    first_step: int
    last_step: int
    saved_call: int

    SIZE = 24
    _fields_: ClassVar[Any] = (
        ("first_step", ctypes.c_uint64),
        ("last_step", ctypes.c_uint64),
        ("saved_call", ctypes.c_uint64),
    )


class RecorderState(Structure):
    calls: int
    captured_calls: int
    obstacle: int
    saved_signature: int
    saved: int
    saved_count: int
    folder: bytes

    SIZE = 4144
    _fields_: ClassVar[Any] = (
        ("calls", ctypes.c_uint64),
        ("captured_calls", ctypes.c_uint64),
        ("obstacle", ctypes.c_uint64),
        ("saved_signature", ctypes.c_uint64),
        ("saved", ctypes.c_uint64),
        ("saved_count", ctypes.c_uint64),
        ("folder", ctypes.c_char * 4096),
    )


EXPORTS: Exports = {
    "gdb_torch_record": [
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.py_object,
    ],
    "gdb_torch_take_new_place": [ctypes.c_uint64],
    "gdb_torch_end_recording": [None, ctypes.c_uint64],
}

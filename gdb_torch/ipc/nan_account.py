"""The NaN check's account, from the program's memory. csrc/agent/nan_causes.h writes it."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import Iterator, NamedTuple

from ..errors import Unavailable
from ..tensors.objects import Objects
from .checked_memory import SITE_WORDS, VIEW_WORDS, Sink, Site, View, take, take_site, take_view

SYMBOL = "gdb_torch_nan"
FORMAT = 1

_MOST_CAPTURED = 3
_SIGHTING_WORDS = 2 + 2 * SITE_WORDS + 3 + VIEW_WORDS + 8 + 4 * _MOST_CAPTURED
_LAST_POSITION = 2**31 - 1  # It stands for any later one too.


class Making(IntEnum):
    COMPUTED = 0
    FROM_A_CONSTANT = 1
    IN_THE_DATA = 2


class Captured(NamedTuple):
    """An input's value at the result's first bad element."""

    argument: int
    dtype: int
    offset: int  # In elements, from the input's first.
    bits: int  # For a float64, only the upper half.


class Sighting(NamedTuple):
    record: int
    node: int  # The address of its signature, or 0 outside the backward pass.
    forward: Site
    backward: Site
    making: Making
    argument: int  # Its position among the call's arguments, or -1 for a result.
    storage: int
    view: View | None
    nan_count: int
    inf_count: int
    first: int | None  # This and the next are offsets in elements.
    last_nan: int
    bits: int
    captured: list[Captured]


class NanAccount(NamedTuple):
    sink: Sink
    sink_storage: int
    skipped_steps: int
    is_certain: bool
    origin: Sighting
    in_backward: Sighting | None
    mask: Sighting | None


def _sighting(words: Iterator[int]) -> Sighting | None:
    record, node = take(words, 2)
    forward, backward = take_site(words), take_site(words)
    making, argument, storage = take(words, 3)
    view = take_view(words)
    nan_count, inf_count, last_nan, first = take(words, 4)
    values, _ = take(words, _MOST_CAPTURED), next(words)
    sources = zip(*(take(words, _MOST_CAPTURED) for _ in range(4)), values)
    if not record:
        return None
    position = ~first >> 32 & _LAST_POSITION
    captured = [
        Captured(at, dtype, position // repeats % count, ~value & 0xFFFFFFFF)
        for at, dtype, repeats, count, value in sources
        if at >= 0 and position < _LAST_POSITION
    ]
    return Sighting(
        *(record, node, forward, backward, Making(making), argument, storage, view),
        *(nan_count, inf_count, position if position < _LAST_POSITION else None, last_nan),
        ~first & 0xFFFFFFFF,
        captured,
    )


def read(memory: Objects, symbol: int) -> NanAccount | None:
    """None if the check has not stopped the program. Raises Unavailable if it cannot be read."""
    address, count = memory.pointer(symbol), 5 + 3 * _SIGHTING_WORDS
    if not address:
        return None
    words = iter(struct.unpack(f"<{count}q", memory.read(address, 8 * count)))
    version, sink, storage, skipped_steps, is_certain = take(words, 5)
    try:
        origin, in_backward, mask = (_sighting(words) for _ in range(3))
        if version == FORMAT and origin:
            return NanAccount(
                Sink(sink), storage, skipped_steps, bool(is_certain), origin, in_backward, mask
            )
    except (ValueError, ZeroDivisionError):
        pass
    raise Unavailable("the NaN check's account is damaged, or of another release")

"""The arithmetic that can have led from a tensor to an address far outside it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..errors import Unavailable
from ..system import log
from ..tensors.array import DEVICE, Array, Reader
from . import arrays

_LARGEST_SEARCH = {DEVICE: 64 << 20}  # In bytes of indices.
_LARGEST_HOST_SEARCH = 1 << 30
_STEP = 1 << 20


class Wrap(NamedTuple):
    offset: int  # The offset that was meant.
    unit: str  # "element" or "byte".


def wrapped_offset(array: Array, address: int) -> Wrap | None:
    """The offset inside the array that gives the address once it is cut to 32 signed bits."""
    distance = address - array.address
    for unit, size in (("element", array.dtype.size), ("byte", 1)):
        meant = distance // size + 2**32
        if distance < 0 and not distance % size and 2**31 <= meant < array.span // size:
            return Wrap(meant, unit)
    return None


def first_wrapping_element(array: Array, unit: str) -> int:
    return 2**31 if unit == "element" else 2**31 // array.dtype.size


def index_at(array: Array, offset: int) -> list[int] | None:
    """The index of the element at this offset, if the array is contiguous."""
    if not array.is_contiguous:
        return None
    return [int(each) for each in np.unravel_index(offset, array.shape)]


def with_power(value: int) -> str:
    """The number, and the power of two that it is, if it is a large one."""
    if abs(value) >> 24 and abs(value) & (abs(value) - 1) == 0:
        sign = "-" if value < 0 else ""
        return f"{value} ({sign}2^{abs(value).bit_length() - 1})"
    return str(value)


class Stray(NamedTuple):
    address: int
    table: Array
    position: list[int]  # Where the value is among the indices.
    value: int
    limit: str  # What the table has, such as "5000 rows".


class _Suspect(NamedTuple):
    """The value that an index would have, had it led from this table to this address."""

    value: int
    address: int
    table: Array
    limit: str


def index_behind(
    addresses: list[int], tables: list[Array], indices: Array, read: Reader
) -> Stray | None:
    """The first of the indices that leads from one of the tables to one of the addresses.

    It may count elements or rows. Only a value that is out of the table's range is accepted.
    """
    largest = _LARGEST_SEARCH.get(indices.space, _LARGEST_HOST_SEARCH)
    if indices.dtype.kind != "int" or indices.numel * indices.dtype.size > largest:
        return None
    suspects: dict[int, _Suspect] = {}
    for table in tables:
        for address in addresses:
            for suspect in _suspects(table, address):
                suspects.setdefault(suspect.value, suspect)
    wanted = np.array(list(suspects), np.int64)
    with log.expected(Unavailable):
        for start in range(0, indices.numel if suspects else 0, _STEP):
            values = arrays.load_run(indices, read, start, start + _STEP).astype(np.int64)
            matches = np.flatnonzero(np.isin(values, wanted))
            if len(matches):
                found = suspects[int(values[matches[0]])]
                index = np.unravel_index(start + matches[0], indices.shape)
                return Stray(
                    found.address, found.table, list(map(int, index)), found.value, found.limit
                )
    return None


def _suspects(table: Array, address: int) -> list[_Suspect]:
    distance = (address - table.address + 2**63) % 2**64 - 2**63
    element = distance // table.dtype.size
    span = table.span // table.dtype.size
    if 0 <= element < span:
        return []
    found = []
    for axis, (size, stride) in enumerate(zip(table.shape, table.strides)):
        if stride > 1 and not 0 <= element // stride < size:
            limit = f"{size} rows" if axis == 0 else f"size {size} in dimension {axis}"
            found.append(_Suspect(element // stride, address, table, limit))
    return [*found, _Suspect(element, address, table, f"{table.numel} elements")]

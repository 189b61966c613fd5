"""The indices that can have led from a tensor to an address far outside it."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import Unavailable
from ..failures.faults import Access
from ..system import log
from ..tensors.array import DEVICE, Array, Reader
from . import arrays

_DEVICE_BYTES, _HOST_BYTES = 64 << 20, 1 << 30  # Larger tensors of indices are not searched.
_STEP = 1 << 20
_MOST_OUTLIERS = 256
_WIDEST_ROW = 4096  # With wider rows, half an address would match some index by chance.


class Axis(NamedTuple):
    """One way to index a table: along a dimension, or through its memory element by element."""

    table: Array
    size: int
    step: int  # The bytes from one index to the next.
    extent: str  # What the table has, such as "5000 rows".

    def address_of(self, index: int) -> int:
        return (self.table.address + index * self.step) % 2**64


class Stray(NamedTuple):
    axis: Axis
    position: list[int]  # Where the value is among the indices.
    value: int
    access: Access | None  # The access that it explains, or None if none is known to be its own.


def axes_of(table: Array) -> list[Axis]:
    size, found = table.dtype.size, []
    for axis, (length, stride) in enumerate(zip(table.shape, table.strides)):
        if stride > 1:
            extent = f"{length} rows" if axis == 0 else f"size {length} in dimension {axis}"
            found.append(Axis(table, length, stride * size, extent))
    return [*found, Axis(table, table.span // size, size, f"{table.numel} elements")]


def can_be_indices(array: Array) -> bool:
    largest = _DEVICE_BYTES if array.space == DEVICE else _HOST_BYTES
    is_integer = array.dtype.kind == "int" and array.dtype.size >= 4
    return is_integer and array.numel * array.dtype.size <= largest


def behind_addresses(
    accesses: list[Access], axes: list[Axis], indices: Array, read: Reader
) -> Stray | None:
    """The first of the indices that is out of an axis's range and leads to one of the addresses."""
    suspects: dict[int, tuple[Axis, Access]] = {}
    for axis in axes:
        for access in accesses:
            distance = (access.address - axis.table.address + 2**63) % 2**64 - 2**63
            if not 0 <= distance < axis.table.span and not 0 <= distance // axis.step < axis.size:
                suspects.setdefault(distance // axis.step, (axis, access))
    wanted = np.array(list(suspects), np.int64)
    found = _find(indices, read, lambda values: np.isin(values, wanted)) if suspects else []
    if not found:
        return None
    flat, value = found[0]
    axis, access = suspects[value]
    return Stray(axis, _position(flat, indices), value, access)


def behind_lanes(
    lanes: dict[int, Access], axes: list[Axis], indices: Array, read: Reader
) -> Stray | None:
    """As `behind_addresses`, for a warp whose addresses are lost in part or in whole.

    `lanes` has each access by its thread's number in the grid. The suspects are the few indices
    that lead to memory that is not mapped. One is tied to an access if what is left of the address
    agrees or, when nothing is left, if it is that thread's own element.
    """
    first = None
    for axis in axes:
        outliers = _find(indices, read, _is_outside(axis))
        if len(outliers) > min(_MOST_OUTLIERS, max(1, indices.numel // 2)):
            continue  # These numbers are not meant for this table.
        for flat, value in outliers:
            if is_mapped(axis.address_of(value), read, axis.table.space):
                continue
            stray = Stray(axis, _position(flat, indices), value, _tie(lanes, axis, flat, value))
            if stray.access:
                return stray
            first = first or stray
    return first


def _is_outside(axis: Axis) -> Callable[[NDArray[np.int64]], NDArray[np.bool_]]:
    return lambda values: (values < 0) | (values >= axis.size)


def _tie(lanes: dict[int, Access], axis: Axis, flat: int, value: int) -> Access | None:
    own = lanes.get(flat)
    for access in [own, *lanes.values()] if own else lanes.values():
        within_row = (access.address - axis.address_of(value)) % 2**32
        if access.known_bits == 32 and within_row < axis.step <= _WIDEST_ROW:
            return access
    return own if own and not own.known_bits else None


def is_mapped(address: int, read: Reader, space: str = DEVICE) -> bool:
    try:
        read(space, address, 1)
    except Unavailable:
        return False
    return True


def _find(
    indices: Array, read: Reader, test: Callable[[NDArray[np.int64]], NDArray[np.bool_]]
) -> list[tuple[int, int]]:
    """The position and value of those that pass the test. It stops once there are too many."""
    found: list[tuple[int, int]] = []
    with log.expected(Unavailable):
        for start in range(0, indices.numel, _STEP):
            values = arrays.load_run(indices, read, start, start + _STEP).astype(np.int64)
            matches = np.flatnonzero(test(values))[: _MOST_OUTLIERS + 1 - len(found)]
            found += [(start + int(at), int(values[at])) for at in matches]
            if len(found) > _MOST_OUTLIERS:
                break
    return found


def _position(flat: int, array: Array) -> list[int]:
    return [int(each) for each in np.unravel_index(flat, array.shape)]

"""Keeps the bytes that lie between a view's elements out of a file. They may be anyone's data.

It needs no NumPy, because the debugger writes such files too. A mask is one large integer, with a
byte of 0xFF for each byte that is kept.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ..tensors.array import Array, Reader

_LARGEST_MASK = 4 << 20  # In bytes. A longer view is halved until its parts fit.


class _Runs(NamedTuple):
    """Runs of neighbouring bytes, repeated along some axes."""

    address: int
    width: int
    axes: list[tuple[int, int]]  # The stride in bytes and the size of each, by rising stride.

    @property
    def end(self) -> int:
        return self.address + self.width + sum(stride * (size - 1) for stride, size in self.axes)


def only_elements(arrays: Sequence[Array], read: Reader) -> Reader:
    """A reader that gives 0 for each byte that belongs to no element of these arrays."""
    known = [(array.space, _runs_of(array)) for array in arrays if array.numel]

    def read_elements(space: str, address: int, size: int) -> bytes:
        end, mask = address + size, 0
        own = [runs for other, runs in known if other == space]
        if any(not runs.axes and runs.address <= address and end <= runs.end for runs in own):
            return read(space, address, size)
        for runs in own:
            mask |= _mask(runs, address, end)
        if not mask:
            return bytes(size)
        kept = int.from_bytes(read(space, address, size), "little") & mask
        return kept.to_bytes(size, "little")

    return read_elements


def _runs_of(array: Array) -> _Runs:
    array, _ = array.forwards()
    width, axes = array.dtype.size, []
    for step, size in sorted(zip(array.strides, array.shape)):
        stride = step * array.dtype.size
        if stride <= width:
            width += stride * (size - 1)
        elif size > 1:
            axes.append((stride, size))
    return _Runs(array.address, width, axes)


def _mask(runs: _Runs, start: int, end: int) -> int:
    """Its lowest byte stands for the address `start`. It may go on past `end`."""
    if runs.end <= start or end <= runs.address:
        return 0
    if not runs.axes:
        first = max(start, runs.address)
        return _ones(min(end, runs.end) - first) << 8 * (first - start)
    if runs.end - runs.address > _LARGEST_MASK:
        before, after = _halves(runs)
        return _mask(before, start, end) | _mask(after, start, end)
    mask = _ones(runs.width)
    for stride, size in runs.axes:
        done = 1
        while done < size:
            more = min(done, size - done)
            mask |= mask << 8 * stride * more
            done += more
    shift = 8 * (runs.address - start)
    return mask << shift if shift >= 0 else mask >> -shift


def _ones(count: int) -> int:
    return (1 << 8 * count) - 1


def _halves(runs: _Runs) -> tuple[_Runs, _Runs]:
    """Splits the axis that reaches furthest."""
    stride, size = longest = max(runs.axes, key=lambda axis: axis[0] * (axis[1] - 1))
    others = runs.axes.copy()
    others.remove(longest)

    def part(first: int, count: int) -> _Runs:
        axes = sorted([*others, (stride, count)]) if count > 1 else others
        return _Runs(runs.address + first * stride, runs.width, axes)

    return part(0, size // 2), part(size // 2, size - size // 2)

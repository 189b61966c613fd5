"""Layouts that strides cannot describe: CuTe's nested modes and its swizzles.

An array with such a layout gets a memory space of its own, in which its elements are in row-major
order. The space's name spells out the layout, so that a descriptor can carry it.
"""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Sequence

from .array import Array, Reader, contiguous_strides

SPACE = "nested "
_NO_SWIZZLE = (0, 0, 0)


@dataclass(frozen=True)
class NestedLayout:
    modes: list[list[tuple[int, int]]]  # Each dimension's sizes and strides, fastest first.
    start: int = 0  # It is added to each offset, before the swizzle.
    swizzle: Sequence[int] = _NO_SWIZZLE  # Of an element's offset.
    address_swizzle: Sequence[int] = _NO_SWIZZLE  # Of its address in bytes.

    def offset(self, position: int) -> int:
        """The offset of the element at this place in row-major order."""
        offset = self.start
        for mode in reversed(self.modes):
            for size, stride in mode:
                position, index = divmod(position, size)
                offset += index * stride
        return _swizzled(offset, *self.swizzle)


def _swizzled(offset: int, bits: int, base: int, shift: int) -> int:
    """`bits` bits of the offset flip those that are `shift` places lower, down to bit `base`."""
    mask = (1 << bits) - 1 << base + max(0, shift)
    return offset ^ ((offset & mask) >> shift if shift >= 0 else (offset & mask) << -shift)


def _single_stride(mode: list[tuple[int, int]]) -> int | None:
    """The one stride that steps through the whole mode, if there is one."""
    parts = [(size, stride) for size, stride in mode if size != 1]
    if any(size * stride != after for (size, stride), (_, after) in zip(parts, parts[1:])):
        return None
    return parts[0][1] if parts else 0


def view(first: Array, layout: NestedLayout) -> Array:
    """The elements that the layout reaches from the address of `first`."""
    shape = tuple(math.prod(size for size, _ in mode) for mode in layout.modes)
    strides = tuple(step for step in map(_single_stride, layout.modes) if step is not None)
    if len(strides) == len(shape) and not (layout.swizzle[0] or layout.address_swizzle[0]):
        address = first.address + layout.start * first.dtype.size
        return replace(first, address=address, shape=shape, strides=strides)
    space = SPACE + json.dumps([first.to_json(), asdict(layout)])
    return replace(first, address=0, space=space, shape=shape, strides=contiguous_strides(shape))


def read(space: str, address: int, size: int, underlying: Reader) -> bytes:
    """Read from a space that `view` has made."""
    described, fields = json.loads(space[len(SPACE) :])
    first, layout = Array.from_json(described), NestedLayout(**fields)
    width = first.dtype.size
    positions = range(address // width, -(-(address + size) // width))
    addresses = (first.address + layout.offset(position) * width for position in positions)
    offsets = [
        (_swizzled(at, *layout.address_swizzle) - first.address) // width for at in addresses
    ]
    return first.gather_bytes(underlying, offsets)[address % width :][:size]

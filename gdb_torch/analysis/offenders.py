"""Finding the elements that break a rule, in arrays of any size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Callable, Union

import numpy as np
from numpy.typing import NDArray

from ..tensors import dtypes
from ..tensors.array import ZEROS, Array, Reader
from ..tensors.slicing import index
from .arrays import load, tiles

Values = NDArray[Any]
Operand = Union[Array, Values]  # The program's memory, or numbers that are here already.


@dataclass(frozen=True)
class Offenders:
    """The elements that break a rule."""

    index: tuple[int, ...]  # That of the first, in row-major order.
    values: tuple[Any, ...]  # What each operand holds there, as NumPy scalars.
    count: int
    total: int  # How many elements were examined.


def search(read: Reader, is_bad: Callable[..., Values], *operands: Operand) -> Offenders | None:
    """The places at which `is_bad` is true, or None if there are none.

    The operands are broadcast together. `is_bad` gets a bounded piece of each at a time.
    """
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    total = math.prod(shape)
    if not total:
        return None
    parts = _without_repeats([_broadcast(operand, shape) for operand in operands])
    stored = [part for part in parts if isinstance(part, Array)]
    first: tuple[int, ...] | None = None
    values: tuple[Any, ...] = ()
    count = 0
    for tile in tiles(*stored or [_stand_in(parts[0].shape)]):
        pieces = [_piece(part, tile, read) for part in parts]
        with np.errstate(all="ignore"):
            bad = np.asarray(is_bad(*pieces))
        if not bad.any():
            continue
        count += int(np.count_nonzero(bad))
        inside = np.unravel_index(int(bad.argmax()), bad.shape)
        place = tuple(side.start + int(step) for side, step in zip(tile, inside))
        if first is None or place < first:  # Tiles come in the order of memory, not of rows.
            first, values = place, tuple(piece[inside] for piece in pieces)
    if first is None:
        return None
    repeats = total // math.prod(parts[0].shape)
    return Offenders(first, values, count * repeats, total)


def outside(read: Reader, operand: Operand, low: int, stop: int | None) -> Offenders | None:
    """The elements that are not in `range(low, stop)`. With no `stop`, those below `low`."""
    if stop is None:
        return search(read, lambda values: values < low, operand)
    return search(read, lambda values: (values < low) | (values >= stop), operand)


def sums(read: Reader, array: Array) -> Values:
    """The sums along the last axis, in int64 or float64."""
    totals = np.zeros(array.shape[:-1], np.float64 if array.dtype.kind == "float" else np.int64)
    for tile in tiles(array):
        totals[tile[:-1]] += load(index(array, tile), read).sum(axis=-1, dtype=totals.dtype)
    return totals


def can_broadcast(left: tuple[int, ...], right: tuple[int, ...]) -> bool:
    """Whether arrays of these shapes can be searched together."""
    pairs = zip(reversed(left), reversed(right))
    return all(one == other or 1 in (one, other) for one, other in pairs)


def _broadcast(operand: Operand, shape: tuple[int, ...]) -> Operand:
    if not isinstance(operand, Array):
        return np.broadcast_to(operand, shape)
    added = len(shape) - len(operand.shape)
    kept = [stride if size > 1 else 0 for size, stride in zip(operand.shape, operand.strides)]
    return replace(operand, shape=shape, strides=(0,) * added + tuple(kept))


def _without_repeats(operands: list[Operand]) -> list[Operand]:
    """Keep one element of each axis along which every operand is only expanded."""
    steps = zip(*(operand.strides for operand in operands))
    kept = tuple(slice(None) if any(strides) else slice(0, 1) for strides in steps)
    return [_cut(operand, kept) for operand in operands]


def _cut(operand: Operand, sides: tuple[slice, ...]) -> Operand:
    return index(operand, sides) if isinstance(operand, Array) else np.asarray(operand[sides])


def _piece(operand: Operand, tile: tuple[slice, ...], read: Reader) -> Values:
    part = _cut(operand, tile)
    return np.asarray(load(part, read)) if isinstance(part, Array) else part


def _stand_in(shape: tuple[int, ...]) -> Array:
    """A descriptor that serves only to be cut into tiles."""
    return Array(0, ZEROS, dtypes.named("bool"), shape, (0,) * len(shape))

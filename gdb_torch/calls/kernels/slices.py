"""Tells for which layout a kernel is written, by where a change to one slice of an input shows.

One channel or one row of an input mostly decides the same channel or row of the result. If the
kernel takes the memory for another layout, that slice is strewn all over it.
"""

from __future__ import annotations

from typing import Any

from ..references.copying import span_of
from ..references.judging import Disagreement


def dims_to_alter(tensor: Any) -> list[int]:
    """There are none for integers, which may be indices, or for a view with gaps or repeats."""
    if not tensor.is_floating_point() or span_of(tensor) != tensor.numel():
        return []
    return [dim for dim, size in enumerate(tensor.shape) if size > 1]


def alter_the_middle(tensor: Any, dim: int) -> None:
    """That slice gets its neighbour's values, so the kernel meets none that it may not expect."""
    middle = tensor.shape[dim] // 2
    tensor.select(dim, middle).copy_(tensor.select(dim, middle - 1).clone())


def is_in_the_middle(change: Disagreement, size: int) -> bool:
    """Whether it is so along some dimension of that size. A filter may spread it a little."""
    if change.is_wrong is None:
        return False
    indices = change.is_wrong.nonzero().unbind(1)
    return any(
        length == size and int((along - size // 2).abs().max()) <= size // 4
        for length, along in zip(change.is_wrong.shape, indices)
    )

"""A tensor in one line, for `print`, `info locals` and backtraces."""

from __future__ import annotations

from typing import Sequence

from ..errors import Unavailable
from .array import Array, Reader
from .dtypes import PACKED_FLOAT4, DType, Number, float4_pair
from .tensor import DENSE, Tensor

FIRST_VALUES = 6


def describe(tensor: Tensor) -> str:
    """Everything about a tensor but its values: `Tensor float32[4, 3] cuda:0 requires_grad`."""
    words = [tensor.python_type or "Tensor"]
    if tensor.kind != DENSE:
        words.append(f"({tensor.kind})")
    words.append(tensor.dtype.name + ("" if tensor.shape is None else str(list(tensor.shape))))
    words.append(tensor.device)
    if tensor.grad_fn:
        words.append(f"grad_fn=<{tensor.grad_fn}>")
    elif tensor.requires_grad:
        words.append("requires_grad")
    return " ".join(words)


def summary(tensor: Tensor, read: Reader, most: int = FIRST_VALUES) -> str:
    """`describe`, followed by the first `most` values or the reason why they cannot be read."""
    if tensor.device == "meta":
        return describe(tensor)
    try:
        values = first_values(tensor.elements(), read, most)
    except Unavailable as error:
        values = unavailable_values(error)
    return f"{describe(tensor)} {values}"


def unavailable_values(error: Unavailable) -> str:
    """What is shown in place of values that cannot be read."""
    return f"<values unavailable: {error}>"


def first_values(array: Array, read: Reader, most: int) -> str:
    """The first `most` elements in row-major order, in braces, as in "{1, 2, ...}"."""
    count = min(most, array.numel)
    values = array.gather(read, [array.offset(position) for position in range(count)])
    shown = [element_text(value, array.dtype) for value in values]
    if count < array.numel:
        shown.append("...")
    return "{" + ", ".join(shown) + "}"


def element_text(value: Number, dtype: DType) -> str:
    """One element in few digits. That of a packed type is a pair of numbers."""
    if dtype.name == PACKED_FLOAT4:
        return "({:g}, {:g})".format(*float4_pair(int(value.real)))
    return short(value)


def short(value: Number) -> str:
    """An integer in full, and any other number to five significant digits."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.5g}"


def autograd_label(grad_fn: str | None, requires_grad: bool) -> str:
    """A table's cell: the name of the grad_fn, "requires_grad" for a leaf, or nothing."""
    if grad_fn:
        return grad_fn
    return "requires_grad" if requires_grad else ""


def table(rows: Sequence[Sequence[str]]) -> str:
    """The rows as indented lines, with their columns aligned on the left."""
    widths = [max(map(len, cells)) for cells in zip(*rows)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def in_units(size: int) -> str:
    """A number of bytes for people to read, such as "12 B" or "1.5 MiB"."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if abs(size) >= 1024**power:
            return f"{size / 1024**power:.1f} {unit}"
    return f"{size} B"

"""The text of Python's `repr(tensor)` under torch's default print options."""

from __future__ import annotations

import math
from typing import Callable, Iterator

from ..errors import Unavailable
from .array import Array, Reader
from .dtypes import DType, Number
from .tensor import Tensor

_WIDTH = 80
_SUMMARISE_ABOVE = 1000
_EDGE = 3
_MOST_SHOWN = 6**8  # All that torch shows of eight long dimensions.
IMPLIED_DTYPES = ("float32", "complex64", "int64", "bool")


def tensor_repr(tensor: Tensor, read: Reader) -> str:
    """The text that Python prints for a dense tensor. It reads only the elements that it shows."""
    opening = opening_of(tensor, "tensor")
    notes = []
    shows_values = False
    if tensor.device == "meta" and tensor.shape is not None:
        text = "..."
        notes.append(f"size={tensor.shape}")
    else:
        array = tensor.elements()
        text = body(array, read, len(opening))
        shows_values = array.numel > 0
        if not shows_values and len(array.shape) != 1:
            notes.append(f"size={array.shape}")
    if tensor.dtype.name not in (IMPLIED_DTYPES if shows_values else ("float32",)):
        notes.append(f"dtype=torch.{tensor.dtype.name}")
    return finish(tensor, opening, text, notes)


def opening_of(tensor: Tensor, plain: str) -> str:
    """The start of the text, such as "tensor(". A subclass's name takes the place of `plain`."""
    is_plain = tensor.python_type in (None, "Tensor", "Parameter")
    return f"{plain if is_plain else tensor.python_type}("


def finish(tensor: Tensor, opening: str, text: str, notes: list[str], wrap: bool = False) -> str:
    """Close the text with the device, `notes` and the autograd state; `wrap` starts a new line."""
    notes = list(notes)
    if tensor.device != "cpu":
        notes.insert(0, f"device='{tensor.device}'")
    if tensor.grad_fn:
        notes.append(f"grad_fn=<{tensor.grad_fn}>")
    elif tensor.requires_grad:
        notes.append("requires_grad=True")
    text = opening + text
    used = _WIDTH if wrap else len(text.rpartition("\n")[2]) + 2
    for note in notes:
        used += len(note) + 2
        if used > _WIDTH:
            text += ",\n" + " " * len(opening) + note
            used = len(opening) + len(note)
        else:
            text += ", " + note
    heading = "Parameter containing:\n" if tensor.python_type == "Parameter" else ""
    return f"{heading}{text})"


def body(array: Array, read: Reader, indent: int) -> str:
    """The bracketed values, for a text whose first line is `indent` characters in."""
    if not array.numel:
        return "[]"
    cut = [array.numel > _SUMMARISE_ABOVE and size > 2 * _EDGE for size in array.shape]
    indices = [
        [*range(_EDGE), *range(size - _EDGE, size)] if is_cut else range(size)
        for size, is_cut in zip(array.shape, cut)
    ]
    shown = math.prod(map(len, indices))
    if shown > _MOST_SHOWN or len(indices) > 64:
        raise Unavailable(f"its {len(indices)} dimensions would print {shown:,} values")
    cells, width = _cells(array.gather(read, array.offsets(indices)), array.dtype)
    remaining = iter(cells)

    def block(axis: int) -> str:
        depth = len(indices) - axis
        if not depth:
            return next(remaining)
        items = [block(axis + 1) for _ in indices[axis]]
        if cut[axis]:
            items.insert(_EDGE, " ..." if depth == 1 else "...")
        if depth == 1:
            items = list(_lines(items, max(1, (_WIDTH - indent - axis) // (width + 2))))
        separator = "," + "\n" * max(1, depth - 1) + " " * (indent + axis + 1)
        return f"[{separator.join(items)}]"

    return block(0)


def _lines(cells: list[str], per_line: int) -> Iterator[str]:
    for start in range(0, len(cells), per_line):
        yield ", ".join(cells[start : start + per_line])


def _cells(values: list[Number], dtype: DType) -> tuple[list[str], int]:
    """Each value's text, and the column width that decides where lines break."""
    if dtype.kind in ("bool", "int"):
        width = max(len(str(value)) for value in values)
        return [str(value).rjust(width) for value in values], width
    real, width = _float_style([value.real for value in values], dtype)
    cells = [real(value.real).rjust(width) for value in values]
    if dtype.kind == "float":
        return cells, width
    imaginary, extra = _float_style([value.imag for value in values], dtype)
    for position, value in enumerate(values):
        part = imaginary(value.imag)
        sign = "" if part.startswith("-") else "+"
        cells[position] += f"{sign}{part}j"
    return cells, width + extra + 1


def _float_style(values: list[float], dtype: DType) -> tuple[Callable[[float], str], int]:
    """Choose one notation for all of `values`, and return it with the width that it needs.

    Zeros, NaN and Inf affect neither.
    """
    ordinary = [value for value in values if value and math.isfinite(value)]
    if dtype.name == "float8_e8m0fnu":  # torch takes its least value for zero, and NaN for finite.
        ordinary = [value for value in values if value != 2.0**-127]
    smallest = min(map(abs, ordinary), default=1.0)
    largest = max(map(abs, ordinary), default=1.0)
    style: Callable[[float], str]
    if any(map(math.isnan, ordinary)):
        style = "{:.4f}".format
    elif largest / smallest > 1000 or largest > 1e8 or smallest < 1e-4:
        style = "{:.4e}".format
    elif all(value == math.floor(value) for value in ordinary):
        style = "{:#.0f}".format
    else:
        style = "{:.4f}".format
    return style, max((len(style(value)) for value in ordinary), default=1)

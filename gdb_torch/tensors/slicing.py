"""NumPy's basic indexing and reshaping, on descriptors."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any, Iterator, Sequence

from ..errors import Error
from .array import Array, contiguous_strides
from .dtypes import DType

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def _top_level(text: str) -> Iterator[tuple[int, str]]:
    """The positions and characters outside brackets and quotes, with the outermost brackets."""
    closers: list[str] = []
    for at, character in enumerate(text):
        is_quoted = closers[-1:] in (['"'], ["'"])
        if closers and character == closers[-1]:
            closers.pop()
        elif not is_quoted and character in "([{\"'":
            if not closers:
                yield at, character
            closers.append(_CLOSERS.get(character, character))
        if not closers:
            yield at, character


def split(text: str, separators: str) -> list[str]:
    """Split at each of the separators that is outside brackets and quotes, and strip the parts."""
    parts = []
    start = 0
    for at, character in _top_level(text):
        if character in separators:
            parts.append(text[start:at].strip())
            start = at + 1
    return [*parts, text[start:].strip()]


def tuple_items(text: str) -> list[str]:
    """The items of an index or a shape. As in Python, `0, 1` and `(0, 1)` and `0, 1,` are alike."""
    text = text.strip()
    while text.startswith("(") and [character for _, character in _top_level(text)] == ["(", ")"]:
        text = text[1:-1].strip()
        if not text:
            return []
    items = split(text, ",")
    if len(items) > 1 and not items[-1]:
        items.pop()
    return items


def has_comma_operator(expression: str) -> bool:
    """Whether C++ would drop the left side of a comma, where the user surely meant a list."""
    # Remove strings, braces, template arguments and calls, innermost first: their commas are fine.
    other_lists = re.compile(
        r""" "[^"]*" | '[^']*' | \{[^{}]*\} | (?<=\w)<[^<>()]*> | (?<=\w)\s*\([^()]*\)
           | \([^(),]*\) """,
        re.VERBOSE,
    )
    while (shorter := other_lists.sub("_", expression)) != expression:
        expression = shorter
    return "," in expression


def subscript(text: str) -> tuple[str, str] | None:
    """The two parts of `BASE[INDEX]`. None for other text, such as `*p[0]` or `a + b[0]`."""
    marks = list(_top_level(text))
    characters = "".join(character for _, character in marks)
    if not characters.endswith("[]"):
        return None
    opening = marks[-2][0]
    outside = characters[:-2].replace("->", "").replace("::", "")
    has_operator = any(character in "*&+-/?@,=" for character in outside)
    if opening == 0 or has_operator:
        return None
    return text[:opening].strip(), text[opening + 1 : -1]


def end_of_brackets(text: str) -> int | None:
    """The length of the `[...]` that the text begins with, if it does."""
    if not text.startswith("["):
        return None
    return next((at + 1 for at, character in _top_level(text) if character == "]"), None)


def index(array: Array, items: Sequence[Any]) -> Array:
    """`array[items]`, for integers, slices, None and Ellipsis."""
    used = sum(item is not None and item is not ... for item in items)
    if used > len(array.shape):
        raise Error(f"too many indices: {used}, for the shape {list(array.shape)}")
    if items.count(...) > 1:
        raise Error("an index can have only one ...")
    at = items.index(...) if ... in items else len(items)
    whole = [slice(None)] * (len(array.shape) - used)
    shape, strides, offset, axis = [], [], 0, 0
    for item in [*items[:at], *whole, *items[at + 1 :]]:
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        size, stride = array.shape[axis], array.strides[axis]
        if isinstance(item, slice):
            if item.step == 0:
                raise Error("a slice's step cannot be zero")
            taken = range(size)[item]
            offset += taken.start * stride if taken else 0
            shape.append(len(taken))
            strides.append(stride * taken.step)
        elif -size <= item < size:
            offset += item % size * stride
        else:
            raise Error(f"index {item} is out of range for dimension {axis}, of size {size}")
        axis += 1
    address = array.address + offset * array.dtype.size
    return replace(array, address=address, shape=tuple(shape), strides=tuple(strides))


def view(array: Array, shape: Sequence[int] | None, dtype: DType | None) -> Array:
    """The same bytes, or the first of them, with another shape or dtype. One size may be -1."""
    if not array.is_contiguous or array.conjugate or array.negative:
        raise Error("--shape and --dtype need contiguous memory, which this view is not")
    dtype = dtype or array.dtype
    count = array.span // dtype.size
    if shape is None:
        shape = [*array.shape[:-1], -1] if dtype.size != array.dtype.size else array.shape
    sizes = list(shape)
    if sizes.count(-1) == 1:
        others = -math.prod(sizes)
        if others <= 0 or array.span % (others * dtype.size):
            raise Error(f"{array.span:,} bytes of {dtype.name} do not make the shape {sizes}")
        sizes[sizes.index(-1)] = count // others
    if min(sizes, default=0) < 0 or math.prod(sizes) > count:
        raise Error(f"the shape {sizes} does not fit in its {count:,} elements of {dtype.name}")
    return replace(array, dtype=dtype, shape=tuple(sizes), strides=contiguous_strides(sizes))

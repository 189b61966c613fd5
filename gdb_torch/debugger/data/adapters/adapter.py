"""What an adapter is, and what several of them need."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Sequence

import gdb

from ....errors import Unavailable
from ....tensors.array import Array
from ....tensors.dtypes import DType
from ....tensors.tensor import Tensor, UnusableTensor
from ...gdbapi import values
from .. import numbers

MOST_DIMENSIONS = 64
_LARGEST = 1 << 48


@dataclass(frozen=True)
class Adapter:
    """One kind of tensor: the types that it takes, and how it reads a value of one of them."""

    title: str  # The first word of what `print` shows.
    accepts: Callable[[gdb.Type], bool]
    read: Callable[[gdb.Value], Tensor]


def corrupt(detail: str) -> UnusableTensor:
    return UnusableTensor(f"uninitialised or destroyed tensor ({detail})")


def check_sizes(shape: Sequence[int], strides: Sequence[int]) -> None:
    """Raise UnusableTensor unless some real array could have them."""
    if min(shape, default=0) < 0 or math.prod(max(1, size) for size in shape) >= _LARGEST:
        raise corrupt(f"its sizes are {list(shape)}")
    if any(abs(stride) >= _LARGEST for size, stride in zip(shape, strides) if size > 1):
        raise corrupt(f"its strides are {list(strides)}")


def field_names(kind: gdb.Type) -> set[str | None]:
    kind = values.plain_type(kind)
    return {field.name for field in kind.fields()} if kind.code == gdb.TYPE_CODE_STRUCT else set()


def integers(found: Sequence[gdb.Value]) -> list[int]:
    """The integers among these leaves, with those inside arrays."""
    result = []
    for leaf in found:
        kind = values.plain_type(leaf.type)
        if kind.code == gdb.TYPE_CODE_ARRAY:
            result += integers([leaf[n] for n in range(numbers.shape_of(kind)[0])])
        elif kind.code == gdb.TYPE_CODE_INT:
            result.append(int(values.present(leaf)))
    return result


def element_type(kind: gdb.Type) -> DType:
    """The dtype of an element. A class that is not known may keep its value in any way."""
    is_class = values.plain_type(kind).code in values.RECORDS
    dtype = numbers.class_dtype(kind) if is_class else numbers.scalar(kind)
    if dtype is None or numbers.shape_of(kind):
        raise Unavailable(f"its elements are of type {values.plain_type(kind)}, which is no dtype")
    return dtype


def behind_pointer(pointer: gdb.Value, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The array that begins where a typed pointer points."""
    check_sizes(shape, strides)
    element = values.plain_type(pointer.type).target()
    dtype = element_type(element)
    address, space, device = numbers.place(values.address(values.present(pointer)), element)
    return Array(address, space, dtype, tuple(shape), tuple(strides), device)

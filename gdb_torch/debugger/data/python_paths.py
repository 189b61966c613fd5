"""Python's paths, such as `model.fc.weight` and `batch["ids"]`, as operands."""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Callable, NamedTuple

from ...cpython.pycontainers import PyRef
from ...cpython.pypaths import Follower, Path, Value
from ...diagnosis import python_values
from ...errors import Error, Unavailable
from ...tensors import dtypes
from ...tensors.array import dense
from ...tensors.tensor import Tensor, UndefinedTensor, from_array
from ..inferior import debugged, memory, python

# The dtype and the `struct` code for each kind of Python number.
_NUMBERS = {"bool": ("bool", "?"), "int": ("int64", "q"), "float": ("float64", "d")}
_PLAIN_TYPES = (
    *("str", "complex", "dtype", "device", "Size", "ndarray"),
    *("list", "tuple", "set", "frozenset", "deque", "dict", "OrderedDict", "defaultdict"),
)


class PlainValue(Error):
    """The path leads to no tensor, but to something that can be printed."""


class Found(NamedTuple):
    """The value of a path."""

    name: str
    value: Value
    follower: Follower

    @property
    def is_tensor(self) -> bool:
        return self.follower.is_tensor(self.value)

    @property
    def is_module(self) -> bool:
        """Whether it is an nn.Module."""
        value, classes = self.value, self.follower.classes
        return isinstance(value, PyRef) and "_modules" in classes.stored(value.address)

    @property
    def number(self) -> float | None:
        """The value, if it is a number."""
        plain = self.follower.plain(self.value)
        return plain if isinstance(plain, (int, float)) else None

    @property
    def type_name(self) -> str:
        return self.follower.type_name(self.value)

    def tensor(self) -> Tensor:
        """The value as a tensor. A number is one with no dimensions. Raises Error otherwise."""
        tensor, number = self.follower.tensor(self.value), self.number
        if tensor:
            return tensor
        if number is not None:
            return from_number(number, self.name)
        if self.type_name == "NoneType":
            raise UndefinedTensor(f"{self.name} is None")
        kind = PlainValue if self.type_name in _PLAIN_TYPES else Error
        raise kind(f"{self.name} is of type {self.type_name}, not a tensor")


def lookup(path: Path, key: Callable[[str], object]) -> Found | None:
    """What the stopped Python code means by the path. None if it has no such variable."""
    root = python.variable(path.root, is_path=bool(path.steps))
    if root is None:
        return None
    walker = python_values.follower(debugged.current(), key)
    return Found(str(path), walker.follow(root, path), walker)


def is_number(tensor: Tensor) -> bool:
    """Whether the tensor stands for a plain Python number."""
    return not tensor.address and not tensor.storage and tensor.python_type in _NUMBERS


def from_number(number: float, name: str) -> Tensor:
    """The number as a tensor with no dimensions."""
    kind = type(number).__name__
    dtype, code = _NUMBERS[kind]
    try:
        content = struct.pack(f"<{code}", number)
    except struct.error:
        raise Unavailable(f"{name} is {number}, which does not fit in 64 bits") from None
    array = dense(0, memory.space_holding(content), dtypes.named(dtype), (), "cpu")
    return replace(from_array(array), python_type=kind)

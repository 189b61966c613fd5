"""How a module declares a file format, and how the declarations are found.

To add a format, add a module to this package with a `FormatReader`, a `FormatWriter` or both at
its top level. The debugger imports every module here and has no NumPy, so import NumPy only inside
the functions that use it.
"""

from __future__ import annotations

import importlib
import pkgutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, TypeVar

from ..tensors.array import Array
from ..tensors.dtypes import DType
from .source import Source

T = TypeVar("T")


@dataclass(frozen=True)
class Contents:
    """What a file holds: plain values and containers, with an `Array` for each tensor."""

    root: Any
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FormatReader:
    """How to recognise the files of one format, and read their tensors."""

    name: str  # As messages list it. Several readers may share a name.
    recognises: Callable[[Source], bool]
    load: Callable[[Source], Contents] | None  # None if its files hold no tensors.
    order: int = 100  # Readers are tried, and listed in messages, from the lowest number up.


@dataclass(frozen=True)
class FormatWriter:
    """How to save one tensor in a format, which the suffix of the file's name chooses."""

    suffix: str
    can_hold: Callable[[DType], bool]
    write: Callable[[Path, Array, Iterable[bytes]], None]  # It gets the bytes in row-major order.
    other_suffixes: tuple[str, ...] = ()  # These are accepted, but messages do not list them.


def declared_in(package: str, kind: type[T]) -> list[T]:
    """The objects of this type at the top level of a package's modules, by module name."""
    found: list[T] = []
    for listed in pkgutil.iter_modules(importlib.import_module(package).__path__):
        module = importlib.import_module(f"{package}.{listed.name}")
        found += [value for value in vars(module).values() if isinstance(value, kind)]
    return found


def readers() -> list[FormatReader]:
    return sorted(declared_in(__package__, FormatReader), key=lambda reader: reader.order)


def writers() -> list[FormatWriter]:
    return declared_in(__package__, FormatWriter)


def alternatives(names: Iterable[str]) -> str:
    """Two or more names as "a, b or c", without repeats."""
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}"

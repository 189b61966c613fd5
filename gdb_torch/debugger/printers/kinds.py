"""What a printer is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator

import gdb

from ..gdbapi import values


@dataclass(frozen=True)
class View:
    text: str | None
    children: Callable[[], Iterator[tuple[str, Any]]] | None = None
    is_array: bool = False


@dataclass(frozen=True)
class Kind:
    name: str  # For "disable pretty-printer global gdb-torch;NAME".
    accepts: Callable[[gdb.Type], bool]
    show: Callable[[gdb.Value], View | str | None]  # None leaves the value to the debugger.


def called(*names: str) -> Callable[[gdb.Type], bool]:
    return lambda kind: values.template_name(kind) in names


def most_elements(most: int) -> int:
    """`most`, or fewer if `print elements` says so."""
    if hasattr(gdb, "print_options"):  # From gdb 13; it knows of `print -elements` too.
        limit = gdb.print_options()["max_elements"]
    else:
        limit = gdb.parameter("print elements")
    return min(most, limit) if isinstance(limit, int) and limit else most

"""What a printer is. Any module of this package may list printers in its `KINDS`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Iterator

import gdb


@dataclass(frozen=True)
class View:
    """What is shown for a value: its text, and a function that gives its named children."""

    text: str | None
    children: Callable[[], Iterator[tuple[str, Any]]] | None = None
    is_array: bool = False


@dataclass(frozen=True)
class Kind:
    """One printer: the types that it takes, and how it shows a value of one of them."""

    name: str  # For "disable pretty-printer global gdb-torch;NAME".
    accepts: Callable[[gdb.Type], bool]
    show: Callable[[gdb.Value], View | str | None]  # None leaves the value to the debugger.
    is_fallback: bool = False  # Whether it gives way to any other printer that accepts the type.


def most_elements(most: int) -> int:
    """`most`, or fewer if `print elements` says so."""
    if hasattr(gdb, "print_options"):  # From gdb 13; it knows of `print -elements` too.
        limit = gdb.print_options()["max_elements"]
    else:
        limit = gdb.parameter("print elements")
    return min(most, limit) if isinstance(limit, int) and limit else most

"""The debugger's own settings. In gdb 12, `gdb.with_parameter` fails for a switch or no limit."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

import gdb


def _set(name: str, value: object) -> None:
    if isinstance(value, bool):
        value = "on" if value else "off"
    gdb.execute(f"set {name} {'unlimited' if value is None else value}", to_string=True)


@contextmanager
def changed(name: str, value: object) -> Iterator[None]:
    """Give one of the debugger's settings a value during the block. None means unlimited."""
    before = gdb.parameter(name)
    _set(name, value)
    try:
        yield
    finally:
        _set(name, before)

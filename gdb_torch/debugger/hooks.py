"""Runs a function before one of the debugger's own commands."""

from __future__ import annotations

from typing import Callable

import gdb


def before(command: str, function: Callable[[], None]) -> None:
    """The function must be at the top of its module."""
    call = f"python __import__('sys').modules['{function.__module__}'].{function.__name__}()"
    gdb.execute(f"define hook-{command}\n{call}\nend")

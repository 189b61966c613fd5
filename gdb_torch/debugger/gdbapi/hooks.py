"""Runs a function before one of the debugger's own commands."""

from __future__ import annotations

from typing import Callable

import gdb


def before(command: str, function: Callable[[], None]) -> None:
    """Run `function` before the debugger's `command`, and before the user's own hook for it.

    The hook finds the function by name, so it must be defined at the top level of its module.
    """
    call = f"python __import__('sys').modules['{function.__module__}'].{function.__name__}()"
    hook = f"hook-{command}"
    existing = []
    if hook in gdb.execute(f"complete {hook}", to_string=True).splitlines():
        existing = gdb.execute(f"show user {hook}", to_string=True).rstrip().splitlines()[1:]
    if call not in map(str.strip, existing):
        gdb.execute("\n".join([f"define {hook}", call, *existing, "end"]))

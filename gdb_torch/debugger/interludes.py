"""Stops that are not for the user, such as one to take stacks: do what they are for, and go on.

The debugger's event handlers cannot resume, so the work waits until it has halted.
"""

from __future__ import annotations

from typing import Callable

import gdb

_chores: list[Callable[[], None]] = []
_is_settling = False


def begin(chore: Callable[[], None] = lambda: None) -> None:
    """Call this as the debugger is about to halt."""
    _chores.append(chore)


def is_pending() -> bool:
    return bool(_chores)


def settle() -> None:
    """Go on until a real stop, or the end."""
    global _is_settling
    if _is_settling:
        return
    _is_settling = True
    try:
        while _chores:
            while _chores:
                _chores.pop(0)()
            if gdb.selected_inferior().pid:
                gdb.execute("continue")
    finally:
        _is_settling = False


def _prompting(_event: object = None) -> None:
    """A command typed at the prompt may have ended in an interlude."""
    try:
        settle()
    except (KeyboardInterrupt, gdb.error) as error:
        gdb.write(f"{error}\n", gdb.STDERR)


def register() -> None:
    gdb.events.before_prompt.connect(_prompting)

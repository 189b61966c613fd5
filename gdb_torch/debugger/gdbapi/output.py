"""Remarks, progress and errors. Remarks go to standard error, so that JSON stays alone."""

from __future__ import annotations

import os
import re
import traceback
from contextlib import suppress
from functools import lru_cache

import gdb

from ...errors import Error
from ...system import terminal
from . import settings


def note(text: str) -> None:
    gdb.write(f"gdb-torch: {text}\n", gdb.STDERR)
    gdb.flush(gdb.STDERR)


def progress(text: str) -> None:
    """Rewrite the status line of a terminal; empty text clears it."""
    if os.isatty(2):
        os.write(2, f"\r{text}\033[K".encode())


def restore_terminal(_event: object = None) -> None:
    """The debugger restores the terminal's modes, but not the cursor that a progress bar hid."""
    terminal = next(filter(os.isatty, (2, 1)), None)
    if terminal and os.environ.get("TERM") != "dumb":
        with suppress(OSError):
            os.write(terminal, b"\033[0m\033[?25h")


@lru_cache(maxsize=None)
def has_front_end() -> bool:
    """Whether an editor drives the debugger, through MI or DAP."""
    with open("/proc/self/cmdline", "rb") as file:
        options = file.read().partition(b"\0--args\0")[0]
    return bool(re.search(rb"\0--?i(nterpreter)?[=\0](mi|dap)", options))


def wants_colour(from_tty: bool) -> bool:
    return from_tty and bool(gdb.parameter("style enabled")) and terminal.has_colour()


def explain(error: Exception) -> str:
    """The one message for any exception that reaches a command's or a printer's boundary."""
    if isinstance(error, (Error, gdb.error, gdb.GdbError)):
        return str(error)
    if settings.traceback.value:
        return f"internal error in gdb-torch:\n{traceback.format_exc()}"
    return f'internal error in gdb-torch: {error!r} ("set torch traceback on" shows where)'

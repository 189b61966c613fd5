"""Remarks, progress and errors. Remarks go to standard error, so that JSON stays alone."""

from __future__ import annotations

import os
import re
import time
import traceback
from contextlib import contextmanager
from functools import lru_cache
from typing import Iterator

import gdb

from ...errors import Error
from ...system import log, terminal
from ...tensors.array import Reader
from . import settings

_QUIET_SECONDS = 0.5


def note(text: str) -> None:
    """Print a remark from gdb-torch on standard error."""
    gdb.write(f"gdb-torch: {text}\n", gdb.STDERR)
    gdb.flush(gdb.STDERR)


def progress(text: str) -> None:
    """Rewrite the status line of a terminal; empty text clears it."""
    if os.isatty(2):
        os.write(2, f"\r{text}\033[K".encode())


@contextmanager
def counting(read: Reader, work: str) -> Iterator[Reader]:
    """A reader that shows how much it has read, once the work has taken a while."""
    quiet_until, done = time.monotonic() + _QUIET_SECONDS, 0

    def read_and_count(space: str, address: int, size: int) -> bytes:
        nonlocal done
        if time.monotonic() > quiet_until:
            progress(f"{work}: {done >> 20:,} MB")
        done += size
        return read(space, address, size)

    try:
        yield read_and_count
    finally:
        if time.monotonic() > quiet_until:
            progress("")


def restore_terminal(_event: object = None) -> None:
    """Reset the colours, and show the cursor that the program's progress bar may have hidden.

    The debugger itself restores only the terminal's modes.
    """
    terminals = [descriptor for descriptor in (2, 1) if os.isatty(descriptor)]
    if terminals and os.environ.get("TERM") != "dumb":
        with log.expected(OSError):
            os.write(terminals[0], b"\033[0m\033[?25h")


@lru_cache(maxsize=None)
def has_front_end() -> bool:
    """Whether an editor drives the debugger, through MI or DAP."""
    with open("/proc/self/cmdline", "rb") as file:
        options = file.read().partition(b"\0--args\0")[0]
    return bool(re.search(rb"\0--?i(nterpreter)?[=\0](mi|dap)", options))


def wants_colour(from_tty: bool) -> bool:
    """Whether a command that the user typed may print in colour."""
    return from_tty and bool(gdb.parameter("style enabled")) and terminal.has_colour()


def explain(error: Exception) -> str:
    """The one message for an exception that has reached a command's or a printer's boundary.

    Anything but our own Error or one of the debugger's is a fault in gdb-torch. It goes to
    `log.unexpected`, which raises it again under test.
    """
    if isinstance(error, (Error, gdb.error, gdb.GdbError)):
        return str(error)
    log.unexpected(error)
    if settings.traceback.value:
        return f"internal error in gdb-torch:\n{traceback.format_exc()}"
    return f'internal error in gdb-torch: {error!r} ("set torch traceback on" shows where)'

"""Holds back the debugger's own output, which shares its streams with the program.

The debugger has no setting for most of its notices about threads and processes. So while the
program runs, the debugger writes to a file, and what is worth keeping is passed on from there.
"""

from __future__ import annotations

import os
import re
import tempfile
import threading
import time
from contextlib import contextmanager
from typing import Iterator

import gdb

from ...failures import stacks
from ...system import log
from ..gdbapi import background

_NOTICE = re.compile(
    rb"^\[(Thread|New|Switching|Inferior|Detaching|Attaching|Current|LWP) .*\]\n"
    rb"|^Using host libthread_db .*\n|^process \d+ is executing new program: .*\n"
    rb"|^\n?Program terminated with signal .*\n|^The program no longer exists\.\n",
    re.MULTILINE,
)
_SIGNAL_STOP = re.compile(rb'\n?(Thread [\d.]+( ".*")?|Program) received signal ')
_LONG_FRAME = re.compile(
    rb"^(0x[\da-f]+ in |The exception was triggered at PC \w+ +)(.{300,}?)"
    rb"( +\([^()]*\)( (from|at) .*)?)?$",
    re.MULTILINE,
)
_DELAY_SECONDS = 0.5


class Stream:
    """One of the debugger's standard streams."""

    def __init__(self, number: int, diverts_notices: bool = False) -> None:
        self.real = os.dup(number)
        self.is_held = False
        self.is_quiet = False  # Whether what is held back is dropped, unless the user is to see it.
        self._number, self._diverts_notices = number, diverts_notices
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._passed = 0  # How much of the file has been passed on.
        self._lock = threading.RLock()

    def hold(self) -> None:
        with self._lock:
            os.dup2(self._file.fileno(), self._number)
            self.is_held = True

    def release(self) -> None:
        """Pass on or drop what was held, and write to the real stream again."""
        gdb.flush()
        with self._lock:
            os.dup2(self.real, self._number)
            if not self.is_quiet:
                self._pass_on(self._waiting())
            self._cut(0)
            self._passed, self.is_held = 0, False

    @contextmanager
    def released(self) -> Iterator[None]:
        """What is written in this block is shown at once, even while the program runs."""
        was_held = self.is_held
        if was_held:
            self.release()
        try:
            yield
        finally:
            gdb.flush()
            if was_held:
                self.hold()

    def drop_signal_stop(self) -> None:
        """Take back the debugger's words about a stop that is not for the user."""
        gdb.flush()
        with self._lock:
            stops = list(_SIGNAL_STOP.finditer(self._waiting()))
            if stops:
                self._cut(self._passed + stops[-1].start())

    def keep_flowing(self) -> None:
        """Pass on with a short delay what is written while the program runs, as by `dprintf`."""

        def flow() -> None:
            earlier = b""
            while True:
                time.sleep(_DELAY_SECONDS)
                with self._lock:
                    if not self.is_quiet and self._waiting().startswith(earlier):
                        self._pass_on(earlier[: earlier.rfind(b"\n") + 1])
                    earlier = b"" if self.is_quiet else self._waiting()

        background.start(flow)

    def _cut(self, size: int) -> None:
        self._file.seek(size)
        self._file.truncate()

    def _waiting(self) -> bytes:
        size = os.fstat(self._file.fileno()).st_size
        return os.pread(self._file.fileno(), size - self._passed, self._passed)

    def _pass_on(self, text: bytes) -> None:
        self._passed += len(text)
        if self._diverts_notices:
            _write(2, b"".join(match.group() for match in _NOTICE.finditer(text)))
            text = _LONG_FRAME.sub(_shorten_frame, _NOTICE.sub(b"", text))
        _write(self.real, text)


def _shorten_frame(match: re.Match[bytes]) -> bytes:
    """The debugger announces a stop with its function's whole name, which can fill a screen."""
    name = stacks.short_name(match.group(2).decode(errors="replace"))
    return match.group(1) + name.encode() + (match.group(3) or b"")


def _write(descriptor: int, text: bytes) -> None:
    with log.expected(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(text)

"""The debuggers of one program take turns at the terminal and at the -ex commands."""

from __future__ import annotations

import fcntl
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

import gdb

from ..gdbapi import background, output
from . import family

_POLL_SECONDS = 0.1
_KEPT_SECONDS = 1  # A turn outlasts a resume by this much, so that stepping stays in one process.


class Turns:
    """A debugger that is alone."""

    def __init__(self, commands: list[str]) -> None:
        self._commands = commands
        self.done = 0
        self.is_taken = False
        self.on_taking: Callable[[], None] = lambda: None

    def next_command(self) -> str | None:
        if self.done == len(self._commands):
            return None
        self.done += 1
        return self._commands[self.done - 1]

    def take(self) -> None:
        """Wait until no other debugger is at a stop."""

    def release(self) -> None:
        pass

    def count(self) -> int:
        """The commands that have been taken, by any debugger."""
        return self.done


class SharedTurns(Turns):
    def __init__(self, commands: list[str], folder: str) -> None:
        super().__init__(commands)
        self._file = os.open(Path(folder, "turn"), os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._holder = Path(folder, "holder")  # The process group of the last to have the turn.
        self._changing = threading.RLock()
        self._released_at = 0.0
        self._is_tended = False

    def count(self) -> int:
        return os.fstat(self._file).st_size  # A byte for each.

    def next_command(self) -> str | None:
        self.done = self.count()
        command = super().next_command()
        os.ftruncate(self._file, self.done)
        return command

    def take(self) -> None:
        with self._changing:
            if self.is_taken:
                return
            has_waited = self._lock()
            self.is_taken, is_new = True, self._last_holder() != os.getpgrp()
            with suppress(OSError):
                self._holder.write_text(str(os.getpgrp()))
            self._enter()
        if not self._is_tended:
            self._is_tended = True
            background.start(self._tend)
        pid = gdb.selected_inferior().pid
        if pid and (has_waited or (is_new and family.plan.is_child)):
            kind = "child" if family.plan.is_child else "first"
            output.note(f"at the stop of the {kind} process, {pid}")
        self.on_taking()

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _bring_forward(self._last_holder())  # By stopping, this one has taken the terminal.
            fcntl.flock(self._file, fcntl.LOCK_EX)
            return True
        return False

    def _last_holder(self) -> int:
        with suppress(OSError, ValueError):
            return int(self._holder.read_text())
        return 0

    def _enter(self) -> None:
        _bring_forward(os.getpgrp())

    def release(self) -> None:
        with self._changing:
            if self.is_taken:
                self.is_taken, self._released_at = False, time.monotonic()

    def _tend(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._changing, suppress(OSError):
                self._check()

    def _check(self) -> None:
        if not self.is_taken and time.monotonic() - self._released_at > _KEPT_SECONDS:
            fcntl.flock(self._file, fcntl.LOCK_UN)


class BackgroundTurns(SharedTurns):
    """For a debugger that attaches to a child. Between its turns it has no terminal.

    Otherwise it would set the terminal's modes and owner at each of the child's events.
    """

    def __init__(self, commands: list[str], folder: str) -> None:
        super().__init__(commands, folder)
        self._terminal, self._silence = os.dup(0), os.pipe()[0]
        self._lender = 0
        os.dup2(self._silence, 0)
        gdb.events.before_prompt.connect(self._prompting)

    def _enter(self) -> None:
        os.dup2(self._terminal, 0)
        with suppress(OSError):
            self._lender = os.tcgetpgrp(0)
        super()._enter()

    def _prompting(self, _event: object = None) -> None:
        """A call into the process gives the terminal away."""
        if self.is_taken:
            _bring_forward(os.getpgrp())

    def _check(self) -> None:
        """So does the first debugger, whenever it resumes."""
        super()._check()
        if self.is_taken and os.tcgetpgrp(0) == self._lender:
            _bring_forward(os.getpgrp())

    def release(self) -> None:
        with self._changing:
            if self.is_taken:
                _bring_forward(self._lender)
                os.dup2(self._silence, 0)
            super().release()


def _bring_forward(group: int) -> None:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with suppress(OSError):
        os.tcsetpgrp(0, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)

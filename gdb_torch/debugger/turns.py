"""The debuggers of one program take turns at the terminal and at the -ex commands."""

from __future__ import annotations

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path

import gdb


class Turns:
    """A debugger that is alone."""

    def __init__(self, commands: list[str]) -> None:
        self._commands = commands
        self.done = 0
        self.is_taken = False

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
        self._lock = os.open(Path(folder, "turn"), os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)
        self._holder = Path(folder, "holder")

    def count(self) -> int:
        return os.fstat(self._lock).st_size  # A byte for each.

    def next_command(self) -> str | None:
        self.done = self.count()
        command = super().next_command()
        os.ftruncate(self._lock, self.done)
        return command

    def take(self) -> None:
        if self.is_taken:
            return
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with suppress(OSError, ValueError):  # By stopping, this one has taken the terminal.
                _bring_forward(int(self._holder.read_text()))
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            _bring_forward(os.getpgrp())
        self.is_taken = True
        with suppress(OSError):
            self._holder.write_text(str(os.getpgrp()))

    def release(self) -> None:
        self.is_taken = False
        fcntl.flock(self._lock, fcntl.LOCK_UN)


class BackgroundTurns(SharedTurns):
    """For a debugger that attaches to a child. Between its turns it has no terminal.

    Otherwise it would set the terminal's modes and owner at each of the child's events.
    """

    def __init__(self, commands: list[str], folder: str) -> None:
        super().__init__(commands, folder)
        self._terminal, self._silence = os.dup(0), os.pipe()[0]
        self._lender = 0
        os.dup2(self._silence, 0)
        gdb.events.before_prompt.connect(lambda *_: self._claim())  # A call gives it away.

    def take(self) -> None:
        if not self.is_taken:
            super().take()
            os.dup2(self._terminal, 0)
            with suppress(OSError):
                self._lender = os.tcgetpgrp(0)
            self._claim()

    def _claim(self) -> None:
        if self.is_taken:
            _bring_forward(os.getpgrp())

    def release(self) -> None:
        if self.is_taken:
            _bring_forward(self._lender)
            os.dup2(self._silence, 0)
        super().release()


def _bring_forward(group: int) -> None:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with suppress(OSError):
        os.tcsetpgrp(0, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)

"""Only one debugger of a program at a time has the terminal and runs the -ex commands."""

from __future__ import annotations

import fcntl
import os
import signal
import threading
import time
from pathlib import Path

import gdb

from ...ipc.plan import Plan
from ...system import log
from ..gdbapi import background, output

_POLL_SECONDS = 0.1
_KEPT_SECONDS = 1  # The lock outlasts a resume by this much, so that stepping stays in one process.


class PromptLock:
    """For a debugger that is alone, and so need not wait for anyone."""

    def __init__(self, plan: Plan) -> None:
        self.is_taken = False
        self._plan = plan
        self._commands_taken = 0

    def commands_taken(self) -> int:
        """How many of the -ex commands have been taken, by any debugger."""
        return self._commands_taken

    def _set_commands_taken(self, count: int) -> None:
        self._commands_taken = count

    def next_command(self) -> str | None:
        position = self.commands_taken()
        if position == len(self._plan.commands):
            return None
        self._set_commands_taken(position + 1)
        return self._plan.commands[position]

    def take(self) -> bool:
        """Wait until no other debugger is at a stop. Returns whether the lock is newly taken."""
        return False

    def release(self) -> None:
        """The program has gone on."""

    def on_prompt(self) -> None:
        """The debugger is about to show its prompt."""


class _SharedLock(PromptLock):
    """It is a lock on a file in the shared folder. The file's size counts the commands."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        flags = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
        self._file = os.open(Path(plan.shared, "prompt-lock"), flags, 0o600)
        self._holder = Path(plan.shared, "holder")  # It names the last holder's process group.
        self._changing = threading.RLock()
        self._released_at = 0.0
        self._is_polled = False

    def commands_taken(self) -> int:
        return os.fstat(self._file).st_size

    def _set_commands_taken(self, count: int) -> None:
        os.ftruncate(self._file, count)

    def take(self) -> bool:
        with self._changing:
            if self.is_taken:
                return False
            has_waited = self._lock()
            self.is_taken = True
            is_new_holder = self._last_holder() != os.getpgrp()
            with log.expected(OSError):
                self._holder.write_text(str(os.getpgrp()))
            self._take_terminal()
        if not self._is_polled:
            self._is_polled = True
            background.start(self._poll)
        pid = gdb.selected_inferior().pid
        if pid and (has_waited or (is_new_holder and self._plan.is_child)):
            kind = "child" if self._plan.is_child else "first"
            output.note(f"at the stop of the {kind} process, {pid}")
        return True

    def _lock(self) -> bool:
        """Returns whether it had to wait."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _give_terminal_to(self._last_holder())  # By stopping, this debugger took it from them.
            fcntl.flock(self._file, fcntl.LOCK_EX)
            return True
        return False

    def _last_holder(self) -> int:
        """It is 0 if there has been none, or if the file is just being written."""
        with log.expected(OSError):
            return int(self._holder.read_text() or 0)
        return 0

    def _take_terminal(self) -> None:
        _give_terminal_to(os.getpgrp())

    def release(self) -> None:
        with self._changing:
            if self.is_taken:
                self.is_taken, self._released_at = False, time.monotonic()

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._changing:
                self._check()

    def _check(self) -> None:
        if not self.is_taken and time.monotonic() - self._released_at > _KEPT_SECONDS:
            fcntl.flock(self._file, fcntl.LOCK_UN)


class _BackgroundLock(_SharedLock):
    """For a debugger that attaches to a child. It has the terminal only while it has the lock.

    Otherwise it would set the terminal's modes and owner at each of the child's events.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._terminal, self._silence = os.dup(0), os.pipe()[0]
        self._lender = 0  # The process group that had the terminal before.
        os.dup2(self._silence, 0)

    def _take_terminal(self) -> None:
        os.dup2(self._terminal, 0)
        self._lender = _terminal_owner() or self._lender
        super()._take_terminal()

    def on_prompt(self) -> None:
        """Take the terminal back, because a call into the process gives it away."""
        if self.is_taken:
            _give_terminal_to(os.getpgrp())

    def _check(self) -> None:
        """Take the terminal back from the first debugger, which claims it whenever it resumes."""
        super()._check()
        if self.is_taken and _terminal_owner() == self._lender:
            _give_terminal_to(os.getpgrp())

    def release(self) -> None:
        with self._changing:
            if self.is_taken:
                _give_terminal_to(self._lender)
                os.dup2(self._silence, 0)
            super().release()


def for_plan(plan: Plan) -> PromptLock:
    if not plan.shared:
        return PromptLock(plan)
    return _BackgroundLock(plan) if plan.attach else _SharedLock(plan)


def _terminal_owner() -> int | None:
    try:
        return os.tcgetpgrp(0)
    except OSError:  # The input is not our terminal.
        return None


def _give_terminal_to(group: int) -> None:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with log.expected(OSError):
        os.tcsetpgrp(0, group)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)

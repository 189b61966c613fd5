"""The order of work among the debuggers of one program.

cuda-gdb cannot follow a child, so each child that uses torch gets a debugger of its own. They share
a folder, through which they take turns at the terminal and at the -ex commands.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from .. import paths
from ..failures.failure import Failure


class Turns:
    """A debugger that is alone."""

    def __init__(self, commands: list[str]) -> None:
        self._commands = commands
        self.done = 0

    def next_command(self) -> str | None:
        if self.done == len(self._commands):
            return None
        self.done += 1
        return self._commands[self.done - 1]

    def take(self) -> None:
        """Wait until no other debugger is at a stop."""

    def release(self) -> None:
        pass


class SharedTurns(Turns):
    def __init__(self, commands: list[str], folder: str) -> None:
        super().__init__(commands)
        self._folder = Path(folder)
        self._lock = os.open(self._folder / "turn", os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o600)

    def next_command(self) -> str | None:
        self.done = os.fstat(self._lock).st_size  # A byte for each command that has been taken.
        command = super().next_command()
        os.ftruncate(self._lock, self.done)
        return command

    def take(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def hold(self, pid: int, is_child: bool) -> None:
        """Say that this debugger holds the process, which a fork waits for."""
        file = self._folder / f"{'process' if is_child else 'first'}-{pid}"
        with suppress(OSError):
            if self._folder.exists() and not file.exists():
                paths.write_atomically(file, str(os.getpid()).encode())

    @property
    def has_others(self) -> bool:
        return any(self._folder.glob("process-*"))

    def end_all(self, status: int, failure: Failure | None) -> None:
        """End the whole program, and leave the outcome for the first debugger."""
        outcome = {"status": status, "failure": failure and failure.to_json()}
        with suppress(OSError):
            paths.write_atomically(self._folder / "outcome", json.dumps(outcome).encode())
            self.kill_processes()

    def outcome(self) -> tuple[int, Failure | None] | None:
        with suppress(OSError):
            found = json.loads((self._folder / "outcome").read_bytes())
            return found["status"], found["failure"] and Failure.from_json(found["failure"])
        return None

    def kill_processes(self) -> None:
        """Each goes only if the debugger that announced it still holds it: ids are reused."""
        for file in [*self._folder.glob("process-*"), *self._folder.glob("first-*")]:
            pid = int(file.name.partition("-")[2])
            with suppress(OSError):
                if f"TracerPid:\t{file.read_text()}\n" in Path(f"/proc/{pid}/status").read_text():
                    os.kill(pid, signal.SIGKILL)

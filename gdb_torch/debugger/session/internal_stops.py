"""Stops that are not for the user, such as one to take stacks: do what they are for, and go on."""

from __future__ import annotations

from typing import Callable

import gdb


class InternalStops:
    """An event handler cannot resume the program, so the work waits until `settle` is called."""

    def __init__(self) -> None:
        self.is_pending = False
        self._tasks: list[Callable[[], None]] = []
        self._resume = "continue"
        self._is_settling = False

    def begin(self, task: Callable[[], None] | None = None, resume: str = "") -> None:
        """Claim the stop that is being handled. `resume` is a command in place of `continue`."""
        self.is_pending = True
        if task:
            self._tasks.append(task)
        if resume:
            self._resume = resume

    def pass_signal(self, name: str) -> None:
        """Claim the stop, and give the program the signal that caused it."""
        self.begin(resume=f"signal {name}")

    def settle(self) -> None:
        """If the stop was claimed, do its tasks and go on until a real stop, or the end."""
        if self._is_settling:
            return
        self._is_settling = True
        try:
            while self.is_pending:
                self.is_pending = False
                while self._tasks:
                    self._tasks.pop(0)()
                command, self._resume = self._resume, "continue"
                if gdb.selected_inferior().pid:
                    gdb.execute(command)
        finally:
            self._is_settling = False

"""Stops a program that an uncaught exception is ending, while Python still has its variables."""

from __future__ import annotations

import os
from contextlib import ExitStack

from ..gdbapi import output, parameters
from ..inferior import debugged
from .family import Family

_OUTERMOST = ("<module>", "_run_module_as_main")
_NOTICE = (
    "the program is held after its exception, with the variables of its traceback. "
    'It ends as usual with "continue" or "quit"'
)


class ExceptionHold:
    """It serves one run of the program, and holds it at most once."""

    def __init__(self) -> None:
        self.is_holding = False
        self._has_held = False
        self._is_at_terminal = False
        self._settings = ExitStack()

    def begin_if_wanted(self, family: Family) -> bool:
        """It is not, if nobody would look, or if the failure began in a child."""
        plan = family.plan
        self._is_at_terminal = not plan.batch and os.isatty(0)
        has_commands = any(
            each.startswith("torch-") and not each.startswith("torch-why") for each in plan.commands
        )
        if self._has_held or not plan.starts_program or not (self._is_at_terminal or has_commands):
            return False
        if family.failures() or family.posted_status() is not None or not _was_uncaught():
            return False
        self.is_holding = self._has_held = True
        debugged.hold_at_final_exception(True)
        return True

    def on_stop(self) -> None:
        if self.is_holding:
            # At "quit" the debugger would say that it kills the program.
            self._settings.enter_context(parameters.changed("confirm", False))
            if self._is_at_terminal:
                output.note(_NOTICE)

    def end(self) -> None:
        if self.is_holding:
            self.is_holding = False
            debugged.hold_at_final_exception(False)
            self._settings.close()


def _was_uncaught() -> bool:
    """pytest and others leave an exception that they have handled in the same place."""
    traceback = debugged.current().python.last_traceback()
    return bool(traceback) and traceback[-1].frame.function in _OUTERMOST

"""Hidden breakpoints on functions of the runtime, made once the program has those functions."""

from __future__ import annotations

from typing import Callable

import gdb

from ...errors import Error
from ...system import log
from ..gdbapi import caches
from . import calls, symbols


class HiddenBreakpoint:
    """A breakpoint that the user does not see.

    `hit` runs at the function's entry, and returns whether the program is to stop. If it raises,
    the program goes on.
    """

    def __init__(self, function: str, hit: Callable[[], bool]) -> None:
        self._function, self._hit = function, hit
        self._breakpoint: gdb.Breakpoint | None = None

    def start(self) -> None:
        """Make the breakpoint if the program has the function by now. It is safe to repeat."""
        if self._breakpoint is None and symbols.address_of(self._function):
            kind = type("Hidden", (gdb.Breakpoint,), {"stop": lambda _: self._stop()})
            self._breakpoint = kind(f"-qualified {self._function}", internal=True)
            self._breakpoint.silent = True

    def set_commands(self, script: str) -> None:
        """The debugger runs them at the stop that `hit` is about to ask for."""
        assert self._breakpoint
        self._breakpoint.commands = script

    def _stop(self) -> bool:
        try:
            if (gdb.newest_frame().name() or "").endswith("@plt"):
                return False
            caches.forget_stop()
            with calls.forbidden():
                return self._hit()
        except (Error, gdb.error) as error:
            log.logger.debug("went on from %s after %r", self._function, error)
        except Exception as error:
            log.unexpected(error)
        return False

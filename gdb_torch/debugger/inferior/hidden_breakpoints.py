"""Hidden breakpoints on functions of the runtime, made once the program has those functions."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

import gdb

from ...errors import Error
from ..gdbapi import caches
from . import calls, symbols


class HiddenBreakpoint:
    """`hit` runs at the function's entry, and says whether the program is to stop."""

    def __init__(self, function: str, hit: Callable[[], bool]) -> None:
        self._function, self._hit = function, hit
        self._breakpoint: gdb.Breakpoint | None = None

    def start(self) -> None:
        if self._breakpoint is None and symbols.address_of(self._function):
            kind = type("Hidden", (gdb.Breakpoint,), {"stop": lambda _: self._stop()})
            self._breakpoint = kind(f"-qualified {self._function}", internal=True)
            self._breakpoint.silent = True

    def _stop(self) -> bool:
        with suppress(Error, gdb.error, KeyError), calls.forbidden():
            if not (gdb.newest_frame().name() or "").endswith("@plt"):
                caches.forget_stop()
                return self._hit()
        return False

"""Switches on the checks of `gdb-torch run --check`, and says at the end what they covered."""

from __future__ import annotations

import atexit
import ctypes
import os
from typing import Any, Callable

from ...ipc.plan import Checks
from ..rasterizers.notices import say
from .coverage import Coverage

wanted = Checks()


def start(library: ctypes.PyDLL, torch: Any) -> None:
    """Call this before the agent begins to log."""
    finishers: dict[str, Callable[[], Coverage]] = {}
    if "memory" in wanted.kinds:
        from . import memory

        finishers["the memory check"] = memory.start(library, torch, wanted)
    if "nan" in wanted.kinds:
        from . import nan

        finishers["the NaN check"] = nan.start(library, torch)
    atexit.register(_finish, finishers, os.getpid())


def _finish(finishers: dict[str, Callable[[], Coverage]], pid: int) -> None:
    if pid == os.getpid():
        for title, finish in finishers.items():
            say("\n  ".join(finish().closing_lines(title)))


def ask_for(checks_json: str) -> None:
    global wanted
    wanted = Checks.from_json(checks_json)

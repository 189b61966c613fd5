"""Switches on the checks of `gdb-torch run --check`, which the agent carries out."""

from __future__ import annotations

import ctypes
from typing import Any

from ...ipc.plan import Checks

wanted = Checks()


def start(library: ctypes.PyDLL, torch: Any) -> None:
    """Call this before the agent begins to log."""
    if "memory" in wanted.kinds:
        from . import memory

        memory.start(library, torch, wanted)
    if "nan" in wanted.kinds:
        from . import nan

        nan.start(library, torch)


def ask_for(checks_json: str) -> None:
    global wanted
    wanted = Checks.from_json(checks_json)

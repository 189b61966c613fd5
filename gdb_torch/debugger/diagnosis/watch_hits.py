"""The debugger's side of `run --watch`. The program itself screens the calls, and then stops."""

from __future__ import annotations

import json

import gdb

from ...ipc.plan import WATCH
from ...ipc.watch_hits import WatchHit
from ..inferior import process


def current() -> WatchHit | None:
    """What the watch has found, while the program is stopped for it."""
    settings = process.environment().get(WATCH) if process.is_local() else None
    if not settings:
        return None
    return WatchHit.read(json.loads(settings)["folder"], gdb.selected_inferior().pid)

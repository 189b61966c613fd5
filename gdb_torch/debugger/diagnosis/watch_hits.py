"""The debugger's side of `run --watch`. The program itself screens the calls, and then stops."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

import gdb

from ...ipc.plan import WATCH
from ..inferior import process


def hit() -> dict[str, Any] | None:
    """What the watch found, while the program is stopped for it."""
    wanted = process.environment().get(WATCH) if process.is_local() else None
    with suppress(OSError, ValueError):
        if wanted:
            name = f"hit-{gdb.selected_inferior().pid}.json"
            with open(os.path.join(json.loads(wanted)["folder"], name)) as file:
                return dict(json.load(file))
    return None

"""The evaluator's process. It runs in a Python that has torch, if possible the program's own."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any, Callable

from ..ipc import workers
from ..system import memory_limits


def main() -> None:
    if importlib.util.find_spec("torch") is None:
        sys.exit("it has no torch")
    memory_limits.die_first()
    workers.serve(_start)


def _start(debugger: workers.Asker) -> Callable[[Any], Any]:
    from .session import Session  # It imports torch, which may print.

    return Session(debugger).carry_out

"""The evaluator's process. It runs in a Python that has torch, if possible the program's own."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import Any, Callable

from ..ipc import workers
from ..system import log


def main() -> None:
    if importlib.util.find_spec("torch") is None:
        sys.exit("it has no torch")
    with log.expected(OSError):  # If memory runs out, Linux is to kill this and not the program.
        Path("/proc/self/oom_score_adj").write_text("1000")
    workers.serve(_start)


def _start(debugger: workers.Asker) -> Callable[[Any], Any]:
    from .session import Session  # It imports torch, which may print.

    return Session(debugger).carry_out

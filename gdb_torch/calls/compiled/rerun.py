"""The worker that runs a compiled region again, operator by operator, and diagnoses itself.

It runs in the program's own Python. diagnosis/reruns.py starts it.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from ...ipc import protocol, workers
from ...system import log


def _carry_out(asker: workers.Asker, request: protocol.Rerun) -> dict[str, Any]:
    from . import eager_run  # It imports torch, which may print.

    return eager_run.outcome_of(request, asker)


def main() -> None:
    with log.expected(OSError):  # If memory runs out, Linux is to kill this and not the program.
        Path("/proc/self/oom_score_adj").write_text("1000")
    workers.serve(lambda asker: partial(_carry_out, asker))

"""The worker that runs a compiled region again, operator by operator, and diagnoses itself.

It runs in the program's own Python. diagnosis/reruns.py starts it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ...ipc import protocol, workers
from ...system import memory_limits


def _carry_out(asker: workers.Asker, request: protocol.Rerun) -> dict[str, Any]:
    from . import eager_run  # It imports torch, which may print.

    return eager_run.outcome_of(request, asker)


def main() -> None:
    memory_limits.die_first()
    workers.serve(lambda asker: partial(_carry_out, asker))

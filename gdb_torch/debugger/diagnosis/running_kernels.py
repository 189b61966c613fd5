"""Gathers the evidence about a kernel that is still running."""

from __future__ import annotations

from ...errors import Unavailable
from ...failures.evidence import Evidence
from ...program.program import Program
from ...system import log
from ..inferior import cuda, kernels
from . import stacks


def as_evidence(_program: Program, evidence: Evidence) -> dict[str, object] | None:
    if evidence.kind not in ("hang", "interrupt") or not cuda.focus():
        return None
    parameters: list[int] = []
    with log.expected(Unavailable):
        parameters = kernels.parameters()
    grid, block = kernels.dimensions()
    return {
        "name": stacks.compiled()[-1].function,
        "grid": grid,
        "block": block,
        "blocks": kernels.running_blocks(),
        "threads": [each._asdict() for each in kernels.running_threads()],
        "parameters": parameters,
    }

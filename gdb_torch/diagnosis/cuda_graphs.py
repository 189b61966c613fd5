"""What the history knows of a failure that involves a CUDA graph."""

from __future__ import annotations

from typing import Any

from ..agent.history_abi import GraphInput
from ..agent.operator_log import tensor_from
from ..errors import Unavailable
from ..failures import cuda_graphs
from ..failures.context import PastCall
from ..failures.cuda_graphs import LostInput, OverwrittenResult, RefusedInCapture
from ..failures.evidence import Evidence
from ..program.program import Program
from ..system import log
from . import past


def refusal_as_evidence(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    is_captured = any(each.is_captured for each in evidence.calls)
    signs = (*cuda_graphs.REFUSALS, *(cuda_graphs.FIRST_USES if is_captured else ()))
    if not any(each in evidence.message for each in signs):
        return None
    known = past.of(program)
    return RefusedInCapture(known.call_at(known.history.root.capture) if known else None).to_json()


def lost_input(program: Program, given: GraphInput) -> LostInput:
    known = past.of(program)
    assert known
    logged = tensor_from(0, given.facts, given.shape)
    summary = f"{program.dtype_names.get(logged.dtype, 'a tensor')}{list(logged.shape)}"
    made, used, freed = map(known.call_at, (given.made, given.used, given.freed))
    return LostInput(logged.storage, summary, bool(given.is_freed), made, used, freed)


def lost_input_as_evidence(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    captured = [each for each in evidence.calls if each.is_captured]
    known = past.of(program) if captured else None
    if known is None:
        return None
    given = known.history.root.lost_input
    for argument in (each for call in captured for each in call.arguments):
        if argument.tensor and given.facts.storage == argument.tensor.storage:
            return lost_input(program, given).to_json()
    return None


def overwritten_as_evidence(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    known = past.of(program) if cuda_graphs.IS_OVERWRITTEN in evidence.message else None
    if known is None:
        return None
    arguments = [each for call in evidence.calls for each in call.arguments]
    for taken in known.history.overwritten():
        for argument in (*evidence.variables, *arguments):
            tensor = argument.tensor
            if tensor is None:
                continue
            if tensor.storage == taken.storage or (
                tensor.address == taken.tensor and not tensor.storage
            ):
                runs = (_call_of(program, each) for each in (taken.made_in, taken.overwritten_in))
                return OverwrittenResult(argument.variable or argument.name, *runs).to_json()
    return None


def _call_of(program: Program, number: int) -> PastCall | None:
    from .region_runs import Run  # It would slow the debugger's start.

    with log.expected(Unavailable):
        if number:
            run = Run(program, number)
            return PastCall(run.title, run.context)
    return None

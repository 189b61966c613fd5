"""A call that a CUDA graph cannot capture, an input that it has lost, and an overwritten result."""

from __future__ import annotations

from typing import Iterator

from ..analysis import origins
from ..failures import calls, cuda_graphs
from ..failures.calls import Call
from ..failures.cuda_graphs import LostInput, OverwrittenResult, RefusedInCapture
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Reader

ORDER = -1  # A bad value in a lost input is only what has got its memory.

_GIVE_TO_PYTHON = ("item", "_local_scalar_dense", "is_nonzero", "equal", "allclose")
_SIZED_BY_VALUES = ("nonzero", "masked_select", "bincount", "repeat_interleave", "unique_dim")
_COPIES = ("to", "_to_copy", "copy_")
_MOVE_IT = "do that before or after the capture"


def explain(evidence: Evidence, _read: Reader) -> Iterator[Finding]:
    if refused := RefusedInCapture.in_evidence(evidence):
        yield _of_refusal(evidence, refused)
    if lost := LostInput.in_evidence(evidence):
        yield of_lost_input(lost)
    if result := OverwrittenResult.in_evidence(evidence):
        yield _of_overwritten(result)


def _of_refusal(evidence: Evidence, refused: RefusedInCapture) -> Finding:
    operators = [each for each in evidence.calls if each.kind not in (calls.AUTOGRAD, calls.SCOPE)]
    deed, fix = _reason(evidence.message, operators)
    subject = operators[0].name if operators else "this line"
    lines = [f"{subject} {deed}, which is not allowed while a CUDA graph is being captured"]
    if refused.capture:
        lines.append(f"the capture began at {origins.place(refused.capture)}")
    return Finding(
        "failed-capture",
        "error",
        "",
        "\n".join(lines),
        fix,
        operator=operators[0].name if operators else "",
        origin=origins.as_origin(refused.capture),
    )


def _reason(message: str, operators: list[Call]) -> tuple[str, str]:
    """What the call does that cannot be captured, and the fix."""
    names = [each.name.replace("aten::", "") for each in operators]
    if library := next((each for each in cuda_graphs.FIRST_USES if each in message), ""):
        return f"is the first to need {library}", "run the same calls once before the capture"
    if any(each in _SIZED_BY_VALUES or each.startswith("_unique") for each in names):
        deed = "waits for the GPU to learn the size of its result"
        return deed, "keep the sizes fixed, as torch.where does"
    if any(each in _GIVE_TO_PYTHON for each in names):
        return "waits for the GPU to give Python a value", f"keep it as a tensor, or {_MOVE_IT}"
    if names and names[0] in _COPIES:
        return "copies between the GPU and the host, with a wait", _MOVE_IT
    return "makes a call of CUDA's, such as a wait for the GPU", _MOVE_IT


def of_lost_input(lost: LostInput) -> Finding:
    subject = f"{lost.name}, {lost.summary}," if lost.name else f"a tensor, {lost.summary},"
    fate = "has been freed" if lost.is_freed else "has got other memory"
    lines = [f"{subject} {fate} since a CUDA graph was captured with it"]
    if lost.freed and lost.freed.source:
        lines.append(f"{origins.place(lost.freed)} freed it: {origins.statement(lost.freed)}")
    if lost.made and not lost.name:
        lines.append(f"it was made at {origins.place(lost.made)}")
    if lost.used:
        context = lost.used.context
        module = f", in {context.module}" if context.module else ""
        user = f"{lost.used.name} at {origins.place(lost.used)}{module}"
        lines.append(f"each replay still uses its old memory, for {user}")
    return Finding(
        "lost-graph-input",
        "error",
        lost.name,
        "\n".join(lines),
        "keep that tensor, and give it new values with copy_()",
        origin=origins.as_origin(lost.freed, lost.used, lost.made),
    )


def _of_overwritten(result: OverwrittenResult) -> Finding:
    source = f"of {result.made.describe()}" if result.made else "of a compiled function"
    writer = result.overwritten.describe() if result.overwritten else "a later run"
    lines = [
        f"{result.name} is a result {source}",
        f"{writer} has taken its memory, as each run with CUDA graphs does",
    ]
    return Finding(
        "overwritten-graph-result",
        "error",
        result.name,
        "\n".join(lines),
        "clone() it before the next run, outside the compiled function",
        origin=origins.as_origin(result.overwritten, result.made),
    )

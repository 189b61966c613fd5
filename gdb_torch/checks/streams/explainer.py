"""Says which two calls race for a tensor, and which wait is missing."""

from __future__ import annotations

import re
from typing import Iterator

from ...analysis import origins
from ...failures.context import PastCall
from ...failures.evidence import Evidence
from ...failures.findings import Finding
from ...tensors.array import Reader
from .evidence import Race, Use
from .records import Actor

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.]*) = ")
_BY_ORDER = "nothing puts the two in order, even if the numbers came out right in this run"


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    assert evidence.report
    race = Race.from_json(evidence.report.seen)
    earlier, later = race.earlier, race.later
    if earlier.kernel is not None or later.kernel is not None:
        rule, (lines, fix) = "wrong-stream", _of_stray_launch(race)
    elif race.is_reuse:
        rule, (lines, fix) = "early-reuse", _of_reuse(race)
    elif earlier.is_collective:
        rule, (lines, fix) = "unwaited-collective", _of_collective(race)
    elif later.actor != Actor.STREAM or race.is_changed_by_numpy:
        rule, (lines, fix) = "unfinished-copy", _of_pinned_memory(race)
    else:
        rule, (lines, fix) = "missing-wait", _of_streams(race)
    message, origin = "\n".join([*lines, _BY_ORDER]), origins.as_origin(earlier.call, later.call)
    yield Finding(rule, "error", race.name, message, fix, operator=later.call.name, origin=origin)


def _verb(use: Use) -> str:
    return "write" if use.is_write else "read"


def _assigned_by(call: PastCall | None) -> str:
    found = _ASSIGNMENT.match(call.source) if call and origins.is_direct(call) else None
    return found[1] if found else ""


def _tensor(race: Race) -> str:
    return race.name or f"a tensor, {race.summary},"


def _deed(race: Race) -> str:
    return f"{race.later.call.name} {_verb(race.later)}s {_tensor(race)}"


def _stream(use: Use, unknown: str) -> str:
    """An expression for it."""
    return use.stream_name or (unknown if use.stream else "torch.cuda.default_stream()")


def _wait(race: Race) -> str:
    waiting = _stream(race.later, "torch.cuda.current_stream()")
    return f"{waiting}.wait_stream({_stream(race.earlier, 'THAT_STREAM')})"


def _of_streams(race: Race) -> tuple[list[str], str]:
    earlier = race.earlier
    return [
        f"{_deed(race)} while {earlier.call.name} may still {_verb(earlier)} it on another stream",
        f"that is {earlier.describe()}",
        f"it runs {earlier.where}, and this call {race.later.where}",
    ], f"call {_wait(race)} between the two"


def _of_reuse(race: Race) -> tuple[list[str], str]:
    earlier, later = race.earlier, race.later
    old = _assigned_by(race.freed)
    new = race.name or (_assigned_by(later.call) if race.is_result else "")
    new = new or f"a tensor of {later.call.name}"
    gets = "can get" if race.is_supposed else "gets"
    lines = [
        f"{new} {gets} the memory of {old or 'a freed tensor'}, "
        f"which {earlier.call.name} may still {_verb(earlier)} on another stream",
        f"that is {earlier.describe()}",
        f"it runs {earlier.where}, and this call {later.where}",
    ]
    if race.freed:
        lines.append(f"the freed tensor is from {origins.described(race.freed)}")
    if earlier.is_collective:
        return lines, "keep that tensor until the collective has been waited for"
    stream = _stream(earlier, "THAT_STREAM")
    recording = f"{old or 'TENSOR'}.record_stream({stream})"
    if not earlier.stream and not race.is_result:  # Both tensors may be the default stream's.
        wait = f"call {_wait(race)} once the new tensor is made"
        return lines, f"{wait}. If the freed one was made on another stream, call {recording}"
    return lines, f"call {recording}, or {_wait(race)} before it is freed"


def _of_collective(race: Race) -> tuple[list[str], str]:
    earlier = race.earlier
    return [
        f"{_deed(race)} before the wait for {earlier.call.name}, which {_verb(earlier)}s it",
        f"that is {earlier.describe()}",
    ], "call wait() on what the collective has returned, before this call"


def _of_pinned_memory(race: Race) -> tuple[list[str], str]:
    earlier = race.earlier
    wait = f"call {_stream(earlier, 'THAT_STREAM')}.synchronize() first"
    copy = f"the copy is {earlier.describe()}, {earlier.where}"
    if earlier.is_write:
        headline = f"{_deed(race)} before the non-blocking copy to it has run"
        return [headline, copy], f"{wait}, or leave out non_blocking=True"
    fix = f"{wait}, or use a new pinned tensor for each copy"
    if race.is_changed_by_numpy:
        return [
            f"{_tensor(race)} was changed outside torch before its last copy had run",
            copy,
        ], fix
    return [f"{race.later.call.name} overwrites {_tensor(race)} before its copy has run", copy], fix


def _of_stray_launch(race: Race) -> tuple[list[str], str]:
    is_now = race.later.kernel is not None
    stray, other = (race.later, race.earlier) if is_now else (race.earlier, race.later)
    memory = "memory" if race.is_reuse else race.name or "a tensor"
    return [
        f"{stray.kernel or 'a kernel'} is launched on the default stream, not on the current one",
        f"it uses {memory}, which {other.call.name} {_verb(other)}s {other.where}",
        f"that is {other.describe()}" if is_now else f"the launch was in {stray.describe()}",
    ], "give the launch at::cuda::getCurrentCUDAStream() as its fourth parameter"

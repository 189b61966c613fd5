"""A comparison of two runs as text, and as JSON."""

from __future__ import annotations

import shlex
from typing import Any, Iterator

from ..errors import escape_controls
from ..formats import recording_folders
from ..formats.recording_abi import NO_POSITION
from ..system.wording import counted, listed
from .causes import Origin
from .comparison import Comparison, OfProcess, title_of
from .recording import Call

_RUNS = ("first", "second")
_MOST_LISTED = 4


def headline(found: Comparison) -> str:
    first = found.first
    if first and first.origin:
        where = f"in {first.title}, " if len(found.compared) > 1 else ""
        call = first.origin.shown or first.origin.calls[0]
        return f"{where}the runs first differ in {call.describe()}"
    if not found.same:
        return "the runs could not be compared, since they have no recorded call in common"
    processes = f", in {len(found.compared)} processes" if len(found.compared) > 1 else ""
    calls = f"the {counted(found.same, 'call')} that both runs made{processes}"
    if found.captured_calls:
        return f"CUDA graphs could not be compared, but no number differs in {calls}"
    if any(each.alone[0].size and each.alone[1].size for each in found.compared):
        return f"each run made calls that the other did not, but no number differs in {calls}"
    return f"no number differs in {calls}"


def text(found: Comparison, program: str = "") -> str:
    """`program` is the command that both runs were made with, if that is known."""
    first = found.first
    details = list(_of_origin(first, found)) if first else []
    details += _of_what_was_passed_over(found)
    lines = [headline(found), *(f"  {each}" for each in details)]
    if first and first.origin:
        lines += _how_to_see_elements(first, first.origin, program)
    return escape_controls("\n".join(lines))


def _of_origin(first: OfProcess, found: Comparison) -> Iterator[str]:
    origin, last = first.origin, first.last_different
    assert origin and last
    if source := (origin.shown or origin.calls[0]).place.source:
        yield f"  {source}"
    yield f"cause: {origin.cause}"
    yield from (f"  {each}" for each in origin.notes)
    if origin.fix:
        yield f"fix: {origin.fix}"
    yield f"{counted(first.same_before, 'call')} before it gave the same bits"
    until = "" if last.step is None else f", the last in step {last.step:,}"
    yield f"in all, {first.different:,} gave other bits{until}, and {first.same:,} the same"
    others = [each.title for each in found.compared if each.origin and each is not first]
    if others:
        yield f"there are differences in {_some_of(others)} too"


def _of_what_was_passed_over(found: Comparison) -> Iterator[str]:
    for side, which in enumerate(_RUNS):
        groups = [each.alone[side] for each in found.compared if each.alone[side].first]
        if groups and groups[0].first:
            calls = counted(sum(each.size for each in groups), "call")
            yield f"only the {which} run made {calls}, from {groups[0].first.describe()}"
        if found.unpaired[side]:
            yield f"only the {which} run had {_some_of(list(map(title_of, found.unpaired[side])))}"
        if cut := [each.title for each in found.compared if _is_cut_short(each, side)]:
            of_some = f" of {_some_of(cut)}" if len(found.compared) > 1 else ""
            yield f"the {which} run's recording{of_some} was cut short"
    workers = [each.title for each in found.compared if each.origin and not found.first]
    if workers:
        yield f"calls differ in {_some_of(workers)}, but nothing made from their batches does"
    groups = [each.overwritten for each in found.compared if each.overwritten.first]
    if groups and groups[0].first:
        calls = counted(sum(each.size for each in groups), "call")
        yield f"{calls} gave other bits that a copy then replaced, as when a checkpoint is loaded"
        yield f"  the first is {groups[0].first.describe()}"
    groups = [each.doubtful for each in found.compared if each.doubtful.first]
    if groups and groups[0].first and not found.first:
        calls = counted(sum(each.size for each in groups), "call")
        yield f"in {calls}, only tensors differ that may have scratch space or unwritten elements"
        yield f"  the first is {groups[0].first.describe()}"
    if found.captured_calls:
        yield f"at least {counted(found.captured_calls, 'call')} went into CUDA graphs, unrecorded"


def _is_cut_short(found: OfProcess, side: int) -> bool:
    """A worker is often killed when its work is done."""
    process = found.processes[side]
    return not process.has_ended and bool(found.alone[1 - side].size or not process.name)


def _some_of(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return listed([*names[:_MOST_LISTED], f"{rest:,} more"] if rest > 1 else names)


def _how_to_see_elements(first: OfProcess, origin: Origin, program: str) -> list[str]:
    key = _differing_tensor(origin)
    if origin.shown or not key:
        return []
    process = first.processes[0]
    name = recording_folders.saved_call_of(process.rank, process.name)
    lines = ["", "to see the elements, save that call from each run:"]
    for which, call in zip(_RUNS, origin.calls):
        wanted = shlex.quote(f"{call.place.name}:{call.details.ordinal}")
        options = f"--record {which}-call --record-call {wanted}"
        lines.append(
            f"  gdb-torch run --standby {options} -- {program or f'{which.upper()}_PROGRAM'}"
        )
    operands = " ".join(f"{which}-call/{name}:{key}" for which in _RUNS)
    command = shlex.quote(f"torch-tensor-diff --rtol 0 --atol 0 {operands}")
    return [*lines, "and compare them:", f'  gdb -batch -x "$(gdb-torch --loader)" -ex {command}']


def _differing_tensor(origin: Origin) -> str:
    """Its name in a saved call. An input comes before a result."""
    first, second = origin.calls
    names = first.place.arguments
    for ours, theirs in ((first.inputs, second.inputs), (first.results, second.results)):
        for (argument, item), tensor in ours.items():
            other = theirs.get((argument, item))
            if other and other.shape == tensor.shape and not other.equals(tensor):
                position = None if argument == NO_POSITION else argument
                return recording_folders.key_of(names, position, item, ours is first.results)
    return ""


def to_json(found: Comparison) -> dict[str, Any]:
    first = found.first
    return {
        "status": found.status,
        "text": text(found),
        "finding": _finding(first) if first else None,
        "same": found.same,
        "different": sum(each.different for each in found.compared),
        "doubtful": sum(each.doubtful.size for each in found.compared),
        "overwritten": sum(each.overwritten.size for each in found.compared),
        "only_first": sum(each.alone[0].size for each in found.compared),
        "only_second": sum(each.alone[1].size for each in found.compared),
        "captured_calls": found.captured_calls,
    }


def _finding(first: OfProcess) -> dict[str, Any]:
    origin, process = first.origin, first.processes[0]
    assert origin
    return {
        "rule": origin.rule,
        "message": "\n".join([origin.cause, *origin.notes]),
        "fix": origin.fix,
        "rank": process.rank,
        "process": process.name,
        "calls": [each.details.ordinal for each in origin.calls],
        **_place_of(origin.shown or origin.calls[0]),
    }


def _place_of(call: Call) -> dict[str, Any]:
    place = call.place
    where = {"line": place.line, "module": place.module, "step": call.step}
    return {"operator": place.name, "node": place.node, **where}

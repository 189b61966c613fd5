"""Gathers the NaN check's account, with the names that the user has for its tensors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from ...agent.abi import Sink
from ...agent.accounts import describe_sink
from ...agent.operator_log import LoggedTensor, OperatorLog
from ...diagnosis import check_words, logged_calls, replays, whereabouts
from ...diagnosis.chains import Chain
from ...errors import Unavailable
from ...failures import calls
from ...failures.calls import Call
from ...failures.evidence import Evidence
from ...program.program import Program
from ...system import log
from . import growth, nan_account, overflows, records, roots, shown_call
from .evidence import FirstNan
from .nan_evidence import Interpreter
from .trail import Trail, call_in

_FROM_OUTSIDE = (records.Making.IN_THE_DATA, records.Making.RECEIVED, records.Making.UNSEEN)


def _account(program: Program) -> nan_account.NanAccount | None:
    address = program.agent_symbol(records.SYMBOL, "nan")
    return nan_account.read(program.objects, address) if address else None


def has_stopped(program: Program) -> bool:
    return _account(program) is not None


def chain(program: Program, source: OperatorLog) -> Chain | None:
    """In the backward pass, the node has the Python frames of the line that made it."""
    account = _account(program)
    if account is None:
        return None
    sighting = account.in_backward or account.origin
    record = source.record_at(sighting.record)
    if not record.signature()[1]:  # It was found as the program ended.
        return Chain([])
    found = [shown_call.of(Trail(program, source, *account.trail), account, record)]
    if sighting.node:
        found[-1].python = found[-1].python or list(source.frames_at(sighting.backward.frames))
        forward = list(source.frames_at(sighting.forward.frames))
        name = source.name_in(sighting.node)
        found.insert(0, Call(name, calls.AUTOGRAD, python=forward, past=found[-1].past))
    header = record.header
    note = replays.note_on(header.ordinal) if header.captured else ""
    return Chain(found, note, is_long_past=True)


def seen(program: Program, evidence: Evidence) -> dict[str, Any] | None:
    account = _account(program) if evidence.kind == "check" else None
    source = logged_calls.open_log(program) if account else None
    if account is None or source is None:
        return None
    reached = check_words.name_of_sink(program, account.sink, account.sink_storage)
    names, calls_in = partial(_users_name, program), partial(call_in, program)
    found = Interpreter(source, program.dtype_names, names, calls_in).evidence(account, reached)
    if account.sink is Sink.WEIGHT and account.origin.storage == account.sink_storage:
        _name_weight(found)
    with log.expected(Unavailable):
        _add_roots(found, account.origin, Trail(program, source, *account.trail))
    with log.expected(Unavailable):
        found.rises = growth.rises(program, *account.growths, account.passes)
        found.is_scaled = account.is_scaled
    with log.expected(Unavailable):
        found.reached_by = _later_step(program, found)
    return found.to_json()


def _later_step(program: Program, found: FirstNan) -> str:
    """Where the program is, if that is in another step than the call which the report shows."""
    call = (found.in_backward or found.origin).call
    now = whereabouts.of_calls(program, [])
    if call is None or now.step is None or call.context.step in (None, now.step):
        return ""
    when = replace(now, module="", module_class="").describe()
    return f"{when}, at {now.line}" if now.line else when


def carriers(program: Program) -> list[int]:
    account = _account(program)
    address, count = account.carriers if account else (0, 0)
    return [program.objects.pointer(address + 8 * at) for at in range(count)]


def for_rerun(seen: dict[str, Any]) -> dict[str, Any] | None:
    """A NaN that a region has only been given has its origin already."""
    found = FirstNan.from_json(seen)
    made_here = [each for each in (found.origin, *found.rivals) if each.making not in _FROM_OUTSIDE]
    if found.senders or not made_here:
        return None
    shown = found.in_backward or made_here[0]
    kept = ("reached", "reached_by", "is_nan_there", "skipped_steps", "rises", "is_scaled")
    return {
        "is_nan": shown.value == "NaN",
        "shape": shown.shape,
        "count": shown.count,
        "index": shown.index,
        "kept": {name: seen[name] for name in kept},
        "deed": f"made {shown.value}{f' at {shown.index}' if shown.index else ''}",
        "details": [f"it has reached {found.reached}"],
    }


def _name_weight(found: FirstNan) -> None:
    """The log has only the first items of an optimiser's lists, so it may not have named it."""
    origin = found.origin
    has_no_name = origin.argument and origin.tensor == origin.argument
    is_update = origin.operator.startswith(("aten::_foreach_", "aten::_fused_"))
    if has_no_name and is_update and found.reached != describe_sink(Sink.WEIGHT):
        origin.tensor = found.reached


def _add_roots(found: FirstNan, origin: nan_account.Sighting, trail: Trail) -> None:
    index = found.origin.index
    if index is None or found.senders or "complex" in found.origin.dtype:
        return
    found.root = roots.find(trail, origin, index)
    if not origin.is_nan:
        found.overflow = overflows.find(trail, origin, index)


def _users_name(program: Program, logged: LoggedTensor) -> str:
    """Another tensor may have got its memory since, but hardly its two objects as well."""
    storage = check_words.named_storages(program).get(logged.data)
    if storage is None:
        return ""
    view = storage.largest_view
    is_same = view.storage == logged.storage and view.shape == logged.shape
    if not is_same or storage.impls != {logged.impl}:
        return ""
    return check_words.plainest(storage.places)

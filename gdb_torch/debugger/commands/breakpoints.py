from __future__ import annotations

import gdb

from ...agent.breakpoints_abi import PlaceKind
from ...agent.operator_log import Record
from ...agent.places import Place
from ...diagnosis import logged_calls
from ...errors import Error
from ...failures import calls, stacks
from ..gdbapi.command import Call, Option, command
from ..inferior import breakpoint_table, debugged, entry_points, frames, python
from ..session.state import Session


@command("torch-break", "PLACE", Option("--once", "delete it at its first stop"))
def torch_break(call: Call) -> None:
    """Stop at a Python line, an operator or a module.

    PLACE is FILE.py:LINE, FILE.py:FUNCTION, an operator such as aten::mm, or a module's path such
    as model.blocks[5]. "if CONDITION" may follow, in Python. "break" takes the same places, and
    "info breakpoints", "delete" and the like apply.

    Example: torch-break aten::mm if step == 40 and self.abs().max() > 100
    """
    kind = "tbreak" if "--once" in call.options else "break"
    print(Session.current().breakpoints.set(call.text, kind))


@command("torch-next")
def torch_next(_call: Call) -> None:
    """Go on to the next line of the selected Python frame, or else of your innermost one.

    Example: torch-next
    """
    frames.selected()  # It raises if there is no stopped program.
    running = debugged.current().python.running_places()
    level = python.selected_level()
    candidates = [each for each in running if each.is_users] if level is None else running[level:]
    candidates += [each for each in running if not stacks.only_relays(each)]
    if not candidates or not debugged.current().python.thread_frames():
        raise Error("no Python is running in this thread")
    place = Place(PlaceKind.NEXT_LINE, candidates[0].file)
    _go_on_to(place, "the next line", debugged.current().pthread())
    _show_arrival()


@command("torch-step")
def torch_step(_call: Call) -> None:
    """Go on into the next call of an extension, a custom operator or a Triton kernel.

    In a debug build it stops in your C++ function, and otherwise as the call begins.

    Example: torch-step
    """
    frames.selected()
    anywhere = Place(PlaceKind.EXTENSION, "")
    if not (_is_at_start_of_extension() or _go_on_to(anywhere, "a call of an extension")):
        return
    running = _running_call()
    kind, name, *_ = running.signature()
    if kind == calls.TRITON:
        _show_arrival()
        return
    with entry_points.stopping() as entries:
        if not entries or _go_to_end(
            running, f"the end of {name}, which ran no C++ of yours with debug info"
        ):
            _show_arrival()
        elif any(each.hit_count for each in entries):
            gdb.execute("frame")


@command("torch-finish")
def torch_finish(_call: Call) -> None:
    """Go on until the running operator or extension returns, and show its result.

    The tensor commands then take "result", or "result[0]" if there are several.

    Example: torch-finish
    """
    frames.selected()
    running = _running_call()
    _go_to_end(running, f"the end of {running.signature()[1]}")
    _show_arrival()


def _is_at_start_of_extension() -> bool:
    if not Session.current().breakpoints.is_at_start_of_call:
        return False
    kind, name, *_ = _running_call().signature()
    return kind != calls.AUTOGRAD and not name.startswith("aten::")


def _running_call() -> Record:
    """A step inside one of torch's operators counts only at a breakpoint of its own."""
    program = debugged.current()
    source = logged_calls.open_log(program)
    records = source.running(program.pthread()) if source else []
    if Session.current().breakpoints.is_at_end_of_call:
        records = records[:-1]
    if not records:
        raise Error("no operator or extension is running in this thread")
    if Session.current().breakpoints.stopped_for:
        return records[-1]
    return next((each for each in records if each.signature()[1].startswith("aten::")), records[-1])


def _go_to_end(running: Record, title: str) -> bool:
    thread = debugged.current().pthread()
    return _go_on_to(Place(PlaceKind.RESULT, ""), title, thread, running.header.depth)


def _go_on_to(place: Place, title: str, thread: int = 0, depth: int = 0) -> bool:
    """Returns whether the program has come there, and not to another stop or to its end."""
    session = Session.current()
    session.breakpoints.wait_once_for(breakpoint_table.entry_for(place, thread, depth), title)
    try:
        gdb.execute("continue")
        session.internal_stops.settle()
    finally:
        session.breakpoints.end_wait()
    return session.breakpoints.is_at_one_off


def _show_arrival() -> None:
    session = Session.current()
    if session.breakpoints.is_at_one_off:
        session.report(session.classify())

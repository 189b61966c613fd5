"""The context of a stop: the line, the module, the step and the loops' counters."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile
from typing import Sequence

from ..errors import Unavailable
from ..failures import stacks
from ..failures.calls import Call
from ..failures.context import Context
from ..program.program import Program
from ..system import log
from . import counters, logged_calls, modules, past
from .counters import Count


def of_running(program: Program) -> Context:
    """That of the call which the program is inside, or else of its Python line."""
    running: list[Call] = []
    with log.expected(Unavailable):
        running = logged_calls.running(program)
    return of_calls(program, running[-1:])


def of_calls(program: Program, calls: Sequence[Call], is_elsewhere: bool = False) -> Context:
    """That of the first of these calls that has one, or else that of the Python frames.

    `is_elsewhere` says that the program has gone on since, so that its frames tell little.
    """
    call = next((each for each in calls if each.past), None)
    if call and call.past:
        found = call.past.context
    elif is_elsewhere:
        return Context()
    else:
        found = _of_frames(program)
    if counters.is_in_loader_worker(program):
        return replace(found, step=None)
    counts = counters.of_stop(program)
    if call and is_elsewhere:
        counts = _unchanged_since(program, call, found, counts)
    return replace(found, counters={each.counter.name: each.value for each in counts})


def in_parent(program: Program, of_child: Context) -> Context:
    """A worker's error has been raised again here. Only this process knows the step."""
    own = of_calls(program, [])
    if of_child.step is not None or of_child.counters:
        return of_child
    return replace(of_child, line=of_child.line or own.line, step=own.step, counters=own.counters)


def _of_frames(program: Program) -> Context:
    places = [place for _, place in counters.frames_of(program)]
    users = next((each for each in places if each.is_users), None)
    inside = takewhile(lambda each: not each.is_users, places)
    in_library = next((each for each in inside if stacks.is_librarys_python(each.file)), None)
    found = Context(users.place if users else "", in_library.place if in_library else "")
    with log.expected(Unavailable):
        if module := _running_module(program):
            kind = program.python.objects.type_name(module)
            found = modules.of(program).placed_in(found, module, kind)
    if known := past.of(program):
        step = known.step_as_shown(known.history.root.step, bool(found.module_class))
        return replace(found, step=step)
    return found


def _running_module(program: Program) -> int:
    """A thread with no Python has the main thread's frames, whose module is not its own."""
    python = program.python
    if program.is_at_final_exception or python.thread_frames():
        for frame, _ in counters.frames_of(program):
            if counters.is_module_call(frame):
                return python.frames.locals_of(frame).get("self", 0)
    return 0


def _unchanged_since(
    program: Program, call: Call, context: Context, counts: list[Count]
) -> list[Count]:
    """Those of the `for` loops that are still in the turn in which the call was made.

    That is known if each step has had one backward pass, the call's step has got to its own and is
    not over, and the call was made further up in the loop's body.
    """
    known = past.of(program)
    root = known.history.root if known else None
    if root is None or context.step != root.step:
        return []
    places = (place for _, place in counters.frames_of(program))
    is_in_backward = any(each.file.endswith("/torch/autograd/__init__.py") for each in places)
    if root.passes != root.step + 1 and not (is_in_backward and root.passes == root.step):
        return []
    of_loops = [each for each in counts if each.counter.loop and not each.is_in_module]
    if not of_loops:
        return []
    innermost = of_loops[-1]
    assert innermost.counter.loop
    lines = range(innermost.counter.loop[0], innermost.place.line + 1)
    is_further_up = any(
        frame.file == innermost.place.file and frame.line in lines for frame in call.python
    )
    return of_loops if is_further_up else []

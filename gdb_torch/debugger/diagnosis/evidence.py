"""Fills in a failure from the stopped program: source, tensors, the Python line, a verdict."""

from __future__ import annotations

import linecache
import time
from contextlib import suppress

import gdb

from ...errors import Error
from ...failures import stacks as model
from ...failures.failure import Failure
from ...failures.stacks import CUDA, PYTHON, Frame
from ...splats import profiles
from ...tensors.summary import describe, summary
from ...tensors.tensor import UnusableTensor
from ..data import tensors
from ..inferior import calls, cuda, frames, memory, worker
from ..splats import scopes
from . import stacks

_CONTEXT_LINES = 2
_BRIEF_FRAMES = 40
_MOST_CALLERS = 4


def gather(failure: Failure, in_full: bool = True) -> Failure:
    """Brief evidence takes milliseconds: the inner frames, and the tensors' dtypes and shapes."""
    failure.time, failure.pid = time.time(), gdb.selected_inferior().pid
    failure.thread = stacks.number_of(gdb.selected_thread())
    failure.stack = stacks.whole(failure.notes) if in_full else stacks.compiled(_BRIEF_FRAMES)
    own = failure.frame
    if own and own.file:
        linecache.checkcache(own.file)
        numbers = range(max(1, own.line - _CONTEXT_LINES), own.line + _CONTEXT_LINES + 1)
        failure.source = [(n, t.rstrip()) for n in numbers if (t := linecache.getline(own.file, n))]
    if in_full:
        _add_python(failure)
        failure.splats = _verdict()
    if not (failure.splats and failure.splats["findings"]):
        _add_tensors(failure, in_full)
    return failure


def gather_callers(failure: Failure) -> Failure:
    """For a failure that Python code found: only the user's lines that led to it."""
    failure.time, failure.pid = time.time(), gdb.selected_inferior().pid
    failure.thread = stacks.number_of(gdb.selected_thread())
    failure.stack = [frame for frame in stacks.whole(failure.notes) if frame.language == PYTHON]
    main = (frame for frame, _ in stacks.python_of(failure.pid, failure.notes))
    own = dict.fromkeys(frame for frame in (*failure.stack, *main) if frame.is_users)
    failure.python = [*own][-_MOST_CALLERS:]
    failure.python_source = [linecache.getline(f.file, f.line).strip() for f in failure.python]
    return failure


def _add_python(failure: Failure) -> None:
    failure.python = model.python_frames(failure.stack)
    if not failure.python:
        main = stacks.python_of(failure.pid, failure.notes)
        failure.python = model.python_frames(frame for frame, _ in main)
        failure.python_is_main_threads = bool(failure.python)
    failure.python_source = [linecache.getline(f.file, f.line).strip() for f in failure.python]


def _verdict() -> dict[str, object] | None:
    """What splat-inspect says, if this is a known rasterizer."""
    with suppress(Error, gdb.error), frames.selection_kept():
        gdb.newest_frame().select()
        known = profiles.load()
        stack = scopes.collect(known, {})
        signatures = [set(names) for profile in known.values() for names in profile.signature]
        if any(s.profile or any(n <= s.variables.keys() for n in signatures) for s in stack.scopes):
            with calls.forbidden():
                answer = worker.call("splats", job="inspect", subject=stack.to_json(), options={})
            return dict(answer["json"])
    return None


def _add_tensors(failure: Failure, with_values: bool) -> None:
    """Those of the user's own frame or, if it has none, of the nearest caller that has some."""
    own = (f for f in failure.stack if f.language not in (CUDA, PYTHON) and f.file and f.is_users)
    with frames.selection_kept():
        for described in own if frames.leave_kernel() else ():
            frame = frames.at_level(described.level or 0)
            frame.select()
            for name, value in tensors.in_frame(frame):
                with suppress(UnusableTensor):
                    failure.tensors[name] = _one_line(value, with_values)
            if failure.tensors:
                failure.tensors_of = described.function
                return


def _one_line(value: gdb.Value, with_values: bool) -> str:
    try:
        tensor = tensors.from_value(value)
    except UnusableTensor:
        raise
    except (Error, gdb.error) as error:
        return f"<unavailable: {error}>"
    can_read = tensor.device == "cpu" or cuda.can_read()
    return summary(tensor, memory.read) if with_values and can_read else describe(tensor)


def select(frame: Frame | None) -> None:
    """Select the user's own frame, so that its variables are at hand."""
    if frame and frame.file and frame.level and (frame.language == CUDA) == bool(cuda.focus()):
        frames.at_level(frame.level).select()

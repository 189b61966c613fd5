"""Adds to an investigation what only a debugger can see: native frames, and their variables."""

from __future__ import annotations

import linecache
import re
from dataclasses import replace
from itertools import takewhile
from typing import Callable, Mapping, Sequence

import gdb

from ...agent.operator_log import LoggedThrow
from ...diagnosis import logged_calls, operators, pictures, throw_matching, whereabouts
from ...diagnosis.chains import Chain
from ...diagnosis.investigation import Gatherer, Investigation, T
from ...diagnosis.throw_matching import Throw
from ...errors import Error, Unavailable
from ...failures import allocations
from ...failures.calls import TRITON, Call
from ...failures.context import Context
from ...failures.evidence import Evidence
from ...failures.failure import Failure
from ...failures.stacks import NATIVE, PYTHON, Frame
from ...program.program import Program
from ...system import log
from ...tensors.array import Array
from ...tensors.summary import describe, summary
from ...tensors.tensor import UnusableTensor
from ..data import tensors
from ..inferior import cuda, debugged, frames, memory
from . import kept_frames, stacks

_CONTEXT_LINES = 2
_BRIEF_FRAMES = 40
_MOST_CALLERS = 4


class DebuggersInvestigation(Investigation):
    """It is about the current stop."""

    def __init__(self, gatherers: Mapping[str, Gatherer], known: Failure | None) -> None:
        super().__init__(debugged.current(), gatherers, known)

    def complete_briefly(self, headline: Failure) -> Failure:
        """This takes milliseconds. It has the inner frames, the calls, and dtypes and shapes."""
        failure = replace(self._identified(headline), stack=stacks.compiled(_BRIEF_FRAMES))
        failure = _with_tensors(_with_source(failure), with_values=False)
        evidence = Evidence(failure.kind, failure.type, failure.message)
        with log.expected(Unavailable):
            evidence.calls = logged_calls.running(self._program)
        if evidence.calls:
            failure = replace(failure, explanations=self._explain(evidence))
        failure = operators.presented(self._program, failure, evidence, with_statistics=False)
        return self._with_context(failure, evidence.calls)

    def complete_late(self, passed: Throw) -> Failure:
        """For a throw that has not got back to Python. It is as the agent has kept it."""
        program, failure = self._program, passed.failure
        with log.expected(Unavailable):
            source = logged_calls.open_log(program)
            kept_throws = throw_matching.kept_in(source) if source else []
            found = throw_matching.latest_of(kept_throws, passed.exception)
            if source and found and found.kept:
                headline = replace(failure, stack=[*self._frames_of(found.kept), *failure.python])
                chain = Chain(logged_calls.of_throw(program, source, found.kept))
                return replace(self.complete(headline, chain), thread=failure.thread)
        return failure

    def with_callers(self, headline: Failure, is_past: bool) -> Failure:
        """A failure that Python code has found needs only the user's lines that led to it."""
        notes: list[str] = []
        stack = [each for each in self._stack(notes) if each.language == PYTHON]
        own = dict.fromkeys(each for each in (*stack, *self._main_stack(notes)) if each.is_users)
        context = Context() if is_past else whereabouts.of_running(self._program)
        failure = replace(self._identified(headline), stack=stack, context=context)
        return failure.with_python(list(own)[-_MOST_CALLERS:]).with_notes(notes)

    def _identified(self, failure: Failure) -> Failure:
        thread = stacks.number_of(gdb.selected_thread())
        return replace(super()._identified(failure), thread=thread)

    def _stack(self, notes: list[str]) -> list[Frame]:
        return stacks.whole(notes)

    def _main_stack(self, notes: list[str]) -> list[Frame]:
        return [frame for frame, _ in stacks.python_of(self._program.pid, notes)]

    def _frames_of(self, throw: LoggedThrow) -> list[Frame]:
        return kept_frames.of_throw(throw)

    def _of_python_error(self, headline: Failure) -> Failure:
        """As Python exits, only the traceback has the module and the loops."""
        if self._program.is_at_final_exception:
            return super()._of_python_error(headline)
        with debugged.traceback_as_stack():
            return DebuggersInvestigation(self._gatherers, self._known)._of_python_error(headline)

    def _made_up_for(self, brief: Failure) -> Failure:
        """The agent has kept the throw too, so it is examined as it would be under standby."""
        is_examined = bool(brief.stack)
        if is_examined and allocations.parse(brief.type, brief.message):
            return brief  # The memory is counted next.
        with debugged.traceback_as_stack():
            whole = DebuggersInvestigation(self._gatherers, self._known).of_held_exception()
        if is_examined and (whole.kind != brief.kind or not whole.has_cause):
            return brief
        whole = replace(whole, time=brief.time, how=brief.how, thread=brief.thread)
        return replace(whole, rerun=brief.rerun, tensors=brief.tensors, tensors_of=brief.tensors_of)

    def _name_by_signature(self, failure: Failure, calls: Sequence[Call]) -> None:
        """A binding may pass its arguments on in any order, so each is known by its tensor."""
        unnamed = [
            argument
            for call in calls
            for argument in call.arguments
            if call.kind != TRITON and argument.tensor and re.fullmatch(r"arg\d+", argument.name)
        ]
        if not unnamed or self._program.is_at_final_exception:
            return
        with log.expected(gdb.error), frames.selection_kept():
            names = _outermost_parameters(failure) if frames.leave_kernel() else {}
            impls = [each.tensor.address for each in unnamed if each.tensor]
            for argument, impl in zip(unnamed, impls):
                if impl in names and impls.count(impl) == 1:
                    argument.name = names[impl]

    def _with_own_frame(self, failure: Failure, has_frames: bool) -> Failure:
        failure = _with_source(failure)
        return _with_tensors(failure, with_values=True) if has_frames else failure

    def _run(self, gatherer: Callable[[Program, Evidence], T], evidence: Evidence) -> T | None:
        """Each runs with the newest frame selected."""
        with log.expected(gdb.error), frames.selection_kept():
            gdb.newest_frame().select()
            return super()._run(gatherer, evidence)
        return None


def _outermost_parameters(failure: Failure) -> dict[int, str]:
    """The names, by TensorImpl, in the first of the user's functions that Python's call entered."""
    for described in reversed(list(takewhile(lambda each: each.language != PYTHON, failure.stack))):
        if described.language == NATIVE and described.file and described.is_users:
            frame = frames.at_level(described.level or 0)
            frame.select()
            names: dict[int, str] = {}
            for name, value in tensors.in_frame(frame):
                with log.expected(Error, gdb.error, ValueError):
                    symbol, _ = gdb.lookup_symbol(name, frame.block())
                    if symbol and symbol.is_argument:
                        names.setdefault(tensors.from_value(value).address, name)
            if names:
                return names
    return {}


def _with_source(failure: Failure) -> Failure:
    own, source = failure.frame, []
    if own is None or not own.file:
        return failure
    linecache.checkcache(own.file)
    for number in range(max(1, own.line - _CONTEXT_LINES), own.line + _CONTEXT_LINES + 1):
        if text := linecache.getline(own.file, number):
            source.append((number, text.rstrip()))
    return replace(failure, source=source)


def _with_tensors(failure: Failure, with_values: bool) -> Failure:
    """With those of the user's own frame or, if it has none, of the nearest caller with some."""
    with frames.selection_kept():
        if not frames.leave_kernel():
            return failure
        for described in failure.stack:
            if not (described.language == NATIVE and described.file and described.is_users):
                continue
            frame = frames.at_level(described.level or 0)
            frame.select()
            lines, arrays = {}, {}
            for name, value in tensors.in_frame(frame):
                line, arrays[name] = _one_line(value, with_values)
                if line:
                    lines[name] = line
            if lines:
                found = replace(failure, tensors=lines, tensors_of=described.function)
                labelled = {found.label_of_tensor(name): each for name, each in arrays.items()}
                return replace(found, pictures=pictures.draw(debugged.current(), labelled))
    return failure


def _one_line(value: gdb.Value, with_values: bool) -> tuple[str, Array | None]:
    """Its text and, if they were read, its elements. A variable that holds no tensor has none."""
    try:
        tensor = tensors.from_value(value)
    except UnusableTensor:
        return "", None
    except (Error, gdb.error) as error:
        return f"<unavailable: {error}>", None
    if with_values and (tensor.device == "cpu" or cuda.can_read()):
        return summary(tensor, memory.read), tensor.array
    return describe(tensor), None

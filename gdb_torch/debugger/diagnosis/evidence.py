"""Gathers what the stopped program can tell: its stacks, its source and its tensors."""

from __future__ import annotations

import linecache
import time
from typing import Callable, Mapping

import gdb

from ...errors import Error, Unavailable
from ...failures import stacks as model
from ...failures.evidence import Evidence
from ...failures.failure import Failure
from ...failures.findings import Explanation
from ...failures.stacks import CUDA, NATIVE, PYTHON, Frame
from ...ipc import protocol
from ...system import log
from ...tensors.array import Array
from ...tensors.summary import describe, summary
from ...tensors.tensor import UnusableTensor
from ..data import current_call, logged_calls, tensors
from ..inferior import calls, cuda, frames, memory, process, worker
from . import mentions, operators, pictures, running_test, stacks

# It gets the evidence so far, with the newest frame selected. It returns JSON for an explainer, or
# None if this is not its kind of failure.
Gatherer = Callable[[Evidence], object]

_CONTEXT_LINES = 2
_BRIEF_FRAMES = 40
_MOST_CALLERS = 4
_MAY_HAVE_MOVED_ON = (
    "launches are asynchronous, so the host may have moved on from the line that launched "
    "this kernel; CUDA_LAUNCH_BLOCKING=1 holds it there"
)


def gather(failure: Failure, gatherers: Mapping[str, Gatherer]) -> Evidence:
    """Fill in the failure for its reader, and return the evidence for the explainers.

    A failure that comes with a stack is one whose frames have gone.
    """
    _add_identity(failure)
    chain = operators.find_calls(failure)
    has_frames = not failure.stack
    if has_frames:
        failure.stack = stacks.whole(failure.notes)
    if failure.kind == "check":  # The native frames are only those of the agent and its callers.
        failure.stack = [frame for frame in failure.stack if frame.language == PYTHON]
    if chain.is_long_past:
        failure.stack = [*chain.calls[-1].python]
    _add_python(failure)
    if chain.has_host_moved_on:
        _go_back_to_launch(failure, chain)
    elif process.is_live() and not (chain.calls or current_call.is_host_at_launch()):
        failure.notes.append(_MAY_HAVE_MOVED_ON)
    failure.test = running_test.behind(failure, chain)
    _add_source(failure)
    if has_frames:
        _add_tensors(failure, with_values=True)
    evidence = Evidence(failure.kind, failure.type, failure.message, chain.calls, chain.note)
    evidence.variables = mentions.of_failure(failure)
    operators.name_arguments(failure, evidence)
    if chain.is_elsewhere or not (chain.calls or current_call.is_host_at_launch()):
        evidence.variables = []  # The names may stand for other tensors by now.
    for name, gatherer in gatherers.items():
        with log.expected(Error, gdb.error), frames.selection_kept():
            gdb.newest_frame().select()
            extra = gatherer(evidence)
            if extra is not None:
                evidence.extras[name] = extra
    return evidence


def _go_back_to_launch(failure: Failure, chain: current_call.Chain) -> None:
    """Put the line that launched the kernel in place of the one that the host has got to."""
    reached = next((frame for frame in failure.python if frame.is_users), None)
    where = f" to {reached.place}" if reached else ""
    failure.notes.append(f"launches are asynchronous, and the host had already gone on{where}")
    launching = chain.calls[-1].python if chain.calls else []
    failure.stack = [*(frame for frame in failure.stack if frame.language == CUDA), *launching]
    failure.python_is_main_threads = False
    _set_python(failure, model.python_frames(launching))


def gather_briefly(failure: Failure) -> Evidence:
    """This takes milliseconds. It has only the inner frames, the calls, and dtypes and shapes."""
    _add_identity(failure)
    failure.stack = stacks.compiled(_BRIEF_FRAMES)
    _add_source(failure)
    _add_tensors(failure, with_values=False)
    evidence = Evidence(failure.kind, failure.type, failure.message)
    with log.expected(Unavailable):
        evidence.calls = logged_calls.running()
    return evidence


def gather_callers(failure: Failure) -> None:
    """For a failure that Python code has found, add only the user's lines that led to it."""
    _add_identity(failure)
    failure.stack = [frame for frame in stacks.whole(failure.notes) if frame.language == PYTHON]
    main = [frame for frame, _ in stacks.python_of(failure.pid, failure.notes)]
    own = dict.fromkeys(frame for frame in (*failure.stack, *main) if frame.is_users)
    _set_python(failure, list(own)[-_MOST_CALLERS:])


def run_explainers(evidence: Evidence) -> dict[str, Explanation]:
    """They run in the worker. If there is none, the failure is reported without them."""
    with log.expected(Error), calls.forbidden():
        answers = worker.ask(protocol.Explain(evidence.to_json()))
        return {name: Explanation.from_json(answer) for name, answer in answers.items()}
    return {}


def _add_identity(failure: Failure) -> None:
    failure.time, failure.pid = time.time(), gdb.selected_inferior().pid
    failure.thread = stacks.number_of(gdb.selected_thread())


def _add_source(failure: Failure) -> None:
    own = failure.frame
    if own is None or not own.file:
        return
    linecache.checkcache(own.file)
    for number in range(max(1, own.line - _CONTEXT_LINES), own.line + _CONTEXT_LINES + 1):
        if text := linecache.getline(own.file, number):
            failure.source.append((number, text.rstrip()))


def _add_python(failure: Failure) -> None:
    chosen = model.python_frames(failure.stack)
    if not chosen:
        main = stacks.python_of(failure.pid, failure.notes)
        chosen = model.python_frames(frame for frame, _ in main)
        failure.python_is_main_threads = bool(chosen)
    _set_python(failure, chosen)


def _set_python(failure: Failure, chosen: list[Frame]) -> None:
    failure.python = chosen
    failure.python_source = [linecache.getline(each.file, each.line).strip() for each in chosen]


def _add_tensors(failure: Failure, with_values: bool) -> None:
    """Add those of the user's own frame or, if it has none, of the nearest caller that has some."""
    with frames.selection_kept():
        if not frames.leave_kernel():
            return
        for described in failure.stack:
            if not (described.language == NATIVE and described.file and described.is_users):
                continue
            frame = frames.at_level(described.level or 0)
            frame.select()
            arrays = {}
            for name, value in tensors.in_frame(frame):
                line, arrays[name] = _one_line(value, with_values)
                if line:
                    failure.tensors[name] = line
            if failure.tensors:
                failure.tensors_of = described.function
                pictures.add(failure, {failure.label_of_tensor(n): a for n, a in arrays.items()})
                return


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

"""Adds to an exception that has ended the program. Its traceback still has the variables."""

from __future__ import annotations

import linecache
import time

import gdb

from ...errors import Error
from ...failures import stacks
from ...failures.evidence import Evidence
from ...failures.failure import Failure
from ...failures.findings import Explanation
from ...failures.stacks import PYTHON, Frame
from ...system import log
from ..inferior import python
from . import evidence, mentions, operators, out_of_memory


def traceback_frames() -> list[Frame]:
    """Those of the exception that has ended the program, innermost first."""
    reader = python.frame_reader()
    return [Frame(PYTHON, *reader.place_of_entry(entry)) for entry in python.last_traceback()]


def add_line(failure: Failure) -> Evidence:
    """Give the failure its Python lines. The evidence has the tensors that the user's mentions."""
    gathered = Evidence(failure.kind, failure.type, failure.message)
    with log.expected(Error, gdb.error):
        failure.python = stacks.python_frames(traceback_frames())
        failure.python_source = [
            linecache.getline(frame.file, frame.line).strip() for frame in failure.python
        ]
        frames = [entry.frame for entry in python.last_traceback()]
        gathered.variables = mentions.of_failure(failure, frames)
    return gathered


def describe(name: str, message: str, of_import: dict[str, Explanation]) -> Failure:
    """An exception that Python itself has raised, or whose throw in C++ is unknown."""
    failure = Failure("python", name, message, time=time.time(), pid=gdb.selected_inferior().pid)
    failure.explanations.update(of_import)
    operators.present(failure, add_line(failure), with_statistics=True)
    add_memory_holders(failure)
    return failure


def has_news(failure: Failure) -> bool:
    """Whether there is anything to add to the traceback that Python has printed."""
    return failure.kind != "python" or bool(failure.hints or failure.findings or failure.variables)


def add_memory_holders(failure: Failure) -> None:
    """If memory ran out here and no cause was found as it did, look for one now.

    A program that has caught many such errors is not held up for each, and so may end that way.
    """
    is_explained = any(finding.severity == "error" for finding in failure.findings)
    earlier = failure.explanations.get(out_of_memory.KEY)
    was_counted = earlier and any(finding.count for finding in earlier.findings)
    if is_explained or was_counted or failure.pid != gdb.selected_inferior().pid:
        return
    gathered = Evidence("python", failure.type, failure.message)
    with log.expected(Error, gdb.error):
        if extra := out_of_memory.MemoryGatherer()(gathered):
            gathered.extras[out_of_memory.KEY] = extra
            failure.explanations = {**failure.explanations, **evidence.run_explainers(gathered)}

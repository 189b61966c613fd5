"""Adds to an exception that has ended the program. Its traceback still has the variables."""

from __future__ import annotations

import linecache

import gdb

from ...errors import Error
from ...failures import stacks
from ...failures.evidence import Evidence
from ...failures.failure import Failure
from ...failures.stacks import PYTHON, Frame
from ...system import log
from ...tensors.pycode import PyCode
from ...tensors.pyframes import TracebackEntry
from ..inferior import memory, python
from . import evidence, mentions, out_of_memory


def add_line(failure: Failure) -> Evidence:
    """Give the failure its Python lines. The evidence has the tensors that the user's mentions."""
    gathered = Evidence(failure.kind, failure.type, failure.message)
    with log.expected(Error, gdb.error):
        entries = python.last_traceback()
        failure.python = stacks.python_frames(_frame(entry) for entry in entries)
        failure.python_source = [
            linecache.getline(frame.file, frame.line).strip() for frame in failure.python
        ]
        gathered.variables = mentions.of_failure(failure, [entry.frame for entry in entries])
    return gathered


def _frame(entry: TracebackEntry) -> Frame:
    line = entry.line
    if line < 0:
        reader = python.objects()
        line = (
            PyCode(memory.objects, reader, reader.version[1]).place(entry.code, entry.offset).line
        )
    return Frame(PYTHON, entry.frame.function, entry.frame.file, line)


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

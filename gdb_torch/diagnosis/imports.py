"""Gathers the evidence of an import that failed, from the exception that ended the program."""

from __future__ import annotations

import os
from typing import Any, Iterator

from ..errors import Unavailable
from ..linking import messages
from ..linking.attempts import Attempt, LoadError, stands_for_context
from ..program.interpreter import Interpreter
from ..program.program import Program
from ..system import log

_PATH = 6  # An ImportError has its path so many words after its traceback.
_LIST_SIZE, _LIST_ITEMS = 16, 24
_MOST_CHAINED, _MOST_FOLDERS = 8, 1024


def as_evidence(program: Program) -> dict[str, Any] | None:
    """There is some if the final exception is about loading a library."""
    python = program.python
    reader = python.objects
    errors = []
    for exception in _chain(python, python.in_sys("last_value")):
        message = reader.exception(exception)[1]
        if messages.recognise(message):
            errors.append(LoadError(message, _file_being_loaded(python, exception)))
    if not errors:
        return None
    version = reader.text(python.in_sys("version"))
    mapped = dict.fromkeys(region.path for region in program.mappings())
    return Attempt(
        errors,
        python=".".join(version.split(".")[:2]),
        program=os.path.realpath(program.executable()),
        folder=os.path.realpath(f"/proc/{program.pid}/cwd"),
        module_path=_strings(python, python.in_sys("path")),
        library_path=program.environment().get("LD_LIBRARY_PATH", ""),
        loaded=[path for path in mapped if ".so" in os.path.basename(path)],
    ).to_json()


def _chain(python: Interpreter, exception: int) -> Iterator[int]:
    """The exception, and then each one that it was raised because of."""
    for _ in range(_MOST_CHAINED):
        if not exception:
            return
        yield exception
        exception = python.cause_of(exception) or _replaced_by(python, exception)


def _replaced_by(python: Interpreter, exception: int) -> int:
    """The exception whose handler raised this one in its place, or 0."""
    context = python.context_of(exception)
    if not context:
        return 0
    is_from_handler = False
    with log.expected(Unavailable):
        raising = [entry.frame for entry in python.traceback_of(exception)[:1]]
        is_from_handler = raising == [entry.frame for entry in python.traceback_of(context)[-1:]]
    name = python.objects.type_name(exception)
    return context if stands_for_context(name, is_from_handler) else 0


def _file_being_loaded(python: Interpreter, exception: int) -> str:
    """An ImportError has the path. For an OSError, it is a variable in the frame of ctypes."""
    reader = python.objects
    with log.expected(Unavailable):
        if reader.type_name(exception) == "ImportError":
            return reader.text(python.exception_member(exception, _PATH))
        for entry in python.traceback_of(exception)[:1]:
            if entry.frame.file.endswith("ctypes/__init__.py"):
                variables = python.frames.locals_of(entry.frame)
                return reader.text(variables.get("name", 0))
    return ""


def _strings(python: Interpreter, address: int) -> list[str]:
    """The items of a list that are strings."""
    reader, found = python.objects, []
    if reader.type_name(address) != "list":
        return []
    count = min(reader.memory.number("q", address + _LIST_SIZE), _MOST_FOLDERS)
    for item in reader.words(reader.memory.pointer(address + _LIST_ITEMS), 8 * count):
        with log.expected(Unavailable):
            found.append(reader.text(item))
    return found

"""Gathers the evidence of an import that failed, from the exception that ended the program."""

from __future__ import annotations

import os
from typing import Iterator

import gdb

from ...errors import Error, Unavailable
from ...failures.evidence import Evidence
from ...failures.findings import Explanation
from ...linking import messages
from ...linking.attempts import Attempt, LoadError, stands_for_context
from ...system import log
from ...tensors.pyframes import PyFrames, TracebackEntry
from ..inferior import memory, process, python, symbols
from . import evidence

# These count words from an exception's traceback. The path is a member of ImportError only.
_CONTEXT, _CAUSE, _PATH = 1, 2, 6
_LIST_SIZE, _LIST_ITEMS = 16, 24
_MOST_CHAINED, _MOST_FOLDERS = 8, 1024


def explain(name: str, message: str) -> dict[str, Explanation]:
    """What the explainers say if the final exception is about loading a library."""
    with log.expected(Error, gdb.error):
        if attempt := _attempt():
            extras = {"import": attempt.to_json()}
            return evidence.run_explainers(Evidence("python", name, message, extras=extras))
    return {}


def _attempt() -> Attempt | None:
    runtime = symbols.address_of("_PyRuntime")
    if runtime is None:
        return None
    reader = python.objects()
    errors = []
    for exception in _chain(reader.sys_attribute(runtime, "last_value") or 0):
        message = reader.exception(exception)[1]
        if messages.recognise(message):
            errors.append(LoadError(message, _file_being_loaded(exception)))
    if not errors:
        return None
    version = reader.text(reader.sys_attribute(runtime, "version") or 0)
    mapped = dict.fromkeys(region.path for region in process.mappings())
    return Attempt(
        errors,
        python=".".join(version.split(".")[:2]),
        program=os.path.realpath(gdb.selected_inferior().progspace.filename or ""),
        folder=os.path.realpath(f"/proc/{gdb.selected_inferior().pid}/cwd"),
        module_path=_strings(reader.sys_attribute(runtime, "path") or 0),
        library_path=process.environment().get("LD_LIBRARY_PATH", ""),
        loaded=[path for path in mapped if ".so" in os.path.basename(path)],
    )


def _member(exception: int, position: int) -> int:
    traceback_at = 40 if python.objects().version >= (3, 11) else 32
    return memory.objects.pointer(exception + traceback_at + 8 * position)


def _traceback(exception: int) -> list[TracebackEntry]:
    return PyFrames(memory.objects, python.objects()).traceback(_member(exception, 0))


def _chain(exception: int) -> Iterator[int]:
    """The exception, and then each one that it was raised because of."""
    for _ in range(_MOST_CHAINED):
        if not exception:
            return
        yield exception
        exception = _member(exception, _CAUSE) or _replaced_by(exception)


def _replaced_by(exception: int) -> int:
    """The exception whose handler raised this one in its place, or 0."""
    context = _member(exception, _CONTEXT)
    if not context:
        return 0
    is_from_handler = False
    with log.expected(Unavailable):
        raising = [entry.frame for entry in _traceback(exception)[:1]]
        is_from_handler = raising == [entry.frame for entry in _traceback(context)[-1:]]
    name = python.objects().type_name(exception)
    return context if stands_for_context(name, is_from_handler) else 0


def _file_being_loaded(exception: int) -> str:
    """An ImportError has the path. For an OSError, it is a variable in the frame of ctypes."""
    reader = python.objects()
    with log.expected(Unavailable):
        if reader.type_name(exception) == "ImportError":
            return reader.text(_member(exception, _PATH))
        for entry in _traceback(exception)[:1]:
            if entry.frame.file.endswith("ctypes/__init__.py"):
                variables = PyFrames(memory.objects, reader).locals_of(entry.frame)
                return reader.text(variables.get("name", 0))
    return ""


def _strings(address: int) -> list[str]:
    """The items of a list that are strings."""
    reader, found = python.objects(), []
    if reader.type_name(address) != "list":
        return []
    count = min(memory.objects.number("q", address + _LIST_SIZE), _MOST_FOLDERS)
    for item in reader.words(memory.objects.pointer(address + _LIST_ITEMS), 8 * count):
        with log.expected(Unavailable):
            found.append(reader.text(item))
    return found

"""The Python side of the debugged program: its stacks, variables and final exception."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Iterator

import gdb

from ..errors import Error, Unavailable
from ..protocol import DENIED
from ..tensors.pyobjects import PyObjects
from . import caches, calls, cuda, frames, memory, output, process, symbols, worker

_SET_PTRACER = 0x59616D61


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int
    is_entry: bool  # Whether a call of the C interpreter began with it.
    variables: dict[str, str]  # As pystack prints them, such as "<Tensor at 0x7f...>".

    def address_of(self, name: str) -> int | None:
        found = re.fullmatch(r"<[\w.]+ at (0x\w+)>", self.variables.get(name, ""))
        return int(found.group(1), 16) if found else None


@dataclass(frozen=True)
class Thread:
    frames: list[Frame]  # Innermost first.
    holds_gil: bool


def is_present() -> bool:
    return symbols.address_of("_PyRuntime") is not None


def objects() -> PyObjects:
    known = symbols.address_of("Py_Version")  # New in Python 3.11.
    minor = memory.objects.number("B", known + 2) if known else 10
    return PyObjects(memory.objects, (3, minor))


@caches.per_stop
def threads() -> dict[int, Thread]:
    """By the system's thread id. Raises Error, with the cause, if they cannot be read."""
    return _threads(variables=False)


def _threads(variables: bool) -> dict[int, Thread]:
    if not is_present():
        return {}
    inferior = gdb.selected_inferior()
    target: dict[str, Any] = {"pid": inferior.pid, "variables": variables}
    if process.is_core():
        target.update(core=process.core_file(), program=inferior.progspace.filename)
    elif not process.is_local():
        raise Unavailable("the Python stacks of a remote process cannot be read")
    try:
        found = worker.call("python-stacks", **target)
    except Error as error:
        if str(error) != DENIED:
            raise
        let_helpers_read()
        found = worker.call("python-stacks", **target)
    return {t["tid"]: Thread([Frame(**f) for f in t["frames"]], t["gil"]) for t in found}


def let_helpers_read() -> None:
    """Yama lets only a process's ancestors read it, unless it names a process and its children."""
    try:
        with frames.selection_kept():
            frames.leave_kernel()
            with calls.calling():
                output.note("called prctl in the process, so that Yama lets pystack read it")
                calls.call("prctl", _SET_PTRACER, os.getpid(), 0, 0, 0)
    except Unavailable as error:
        raise Unavailable(f"{DENIED}. It can be allowed to, but {error}") from None


def stack(variables: bool = False) -> list[Frame]:
    """The Python frames of the selected thread or, from a kernel, of its launcher."""
    tid = frames.launching_thread().ptid[1] if cuda.focus() else gdb.selected_thread().ptid[1]
    thread = (_threads(variables=True) if variables else threads()).get(tid)
    return thread.frames if thread else []


def namespaces() -> Iterator[tuple[str, dict[str, int]]]:
    """The user's Python frames, innermost first, and then the main script's globals.

    Each has its name, and the address of each variable, or 0 for one that is plainly no tensor.
    """
    for frame in stack(variables=True):
        if "/gdb_torch/" not in frame.file and frame.function != "<module>":
            yield frame.function, {name: frame.address_of(name) or 0 for name in frame.variables}
    if runtime := symbols.address_of("_PyRuntime"):
        yield "__main__", objects().of_main(runtime)


def tensor_named(name: str) -> int | None:
    """The TensorImpl of the innermost Python variable with this name."""
    with suppress(Error, gdb.error):
        for _, variables in namespaces() if name.isidentifier() else ():
            if name in variables:
                return objects().tensor_impl(variables[name])
    return None


def final_exception() -> tuple[str, str] | None:
    """The class and text of the exception whose traceback Python printed as it gave up."""
    reader, runtime = objects(), symbols.address_of("_PyRuntime")
    value = runtime and reader.of_sys(runtime, "last_value")
    return reader.exception(value) if value else None

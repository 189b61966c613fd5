"""The Python side of the debugged program: its threads' stacks, and its variables."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from itertools import islice
from typing import Iterator

import gdb

from ...cpython.pyframes import PyFrame
from ...cpython.pyobjects import PyObjects
from ...cpython.pythreads import PyThreads
from ...errors import PtraceDenied, Unavailable
from ...ipc.protocol import PythonStacks, PythonThread
from ...program.interpreter import Namespace
from ...system import log
from ...tensors.tensor import UnusableTensor
from ..gdbapi import caches, output
from . import calls, cuda, debugged, frames, process, worker

_SET_PTRACER = 0x59616D61  # PR_SET_PTRACER, an operation of prctl.


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int
    is_entry: bool  # Whether a call of the C interpreter began with it.
    variables: dict[str, str]  # As pystack prints them, such as "<Tensor at 0x7f...>".

    def address_of(self, name: str) -> int | None:
        """The address of a variable's object, if pystack printed one for it."""
        found = re.fullmatch(r"<[\w.]+ at (0x\w+)>", self.variables.get(name, ""))
        return int(found.group(1), 16) if found else None


@dataclass(frozen=True)
class Thread:
    frames: list[Frame]  # Innermost first.
    holds_gil: bool


def is_present() -> bool:
    """Whether the program contains a Python interpreter."""
    return debugged.current().python.is_present


def objects() -> PyObjects:
    """A reader of Python objects for the program's version of Python."""
    return debugged.current().python.objects


def namespaces() -> Iterator[Namespace]:
    """Those of the stopped Python code, in the order in which a name is looked up.

    They begin at the selected frame, if there is one. It counts as the user's, whoever wrote it.
    """
    level = selected_level()
    for position, namespace in enumerate(debugged.current().python.namespaces(level or 0)):
        is_selected = level is not None and position == 0
        yield namespace._replace(is_users=True) if is_selected else namespace


@dataclass
class _Selection:
    frame: PyFrame | None = None


_selection = _Selection()


def select_level(level: int) -> None:
    """Look names up from this one of the running frames. The innermost is 0."""
    _selection.frame = debugged.current().python.running_frames()[level]


def forget_selection() -> None:
    _selection.frame = None


def selected_level() -> int | None:
    """It is None if the user has selected no Python frame, or one of another thread."""
    running = debugged.current().python.running_frames() if _selection.frame else []
    return running.index(_selection.frame) if _selection.frame in running else None


def selected_namespace() -> Namespace:
    """The selected frame's own variables. At the top of a module those are its globals."""
    own, module = islice(namespaces(), 2)
    return module if own.title == "<module>" and not own.variables else own


def is_in_selected_frame(name: str) -> bool:
    """Such a name hides a C++ variable, and an argument of the running call."""
    return selected_level() is not None and name in selected_namespace().variables


@caches.per_stop
def threads() -> dict[int, Thread]:
    """Each thread's Python stack, by the system's thread id. Raises Error if none can be read."""
    return _threads(variables=False)


def _threads(variables: bool) -> dict[int, Thread]:
    if not is_present():
        return {}
    with log.expected(Unavailable):
        if _own_reader().has_unusual_names():
            return _threads_from_memory(variables)
    inferior = gdb.selected_inferior()
    request = PythonStacks(inferior.pid, with_variables=variables)
    if process.is_core():
        request.core, request.program = process.core_file() or "", inferior.progspace.filename or ""
    elif not process.is_local():
        raise Unavailable("the Python stacks of a remote process cannot be read")
    try:
        found = _ask_pystack(request)
    except Unavailable:  # It may be missing, or be kept out.
        return _threads_from_memory(variables)
    return {
        thread["tid"]: Thread([Frame(**frame) for frame in thread["frames"]], thread["holds_gil"])
        for thread in found
    }


def _ask_pystack(request: PythonStacks) -> list[PythonThread]:
    try:
        return worker.ask(request)
    except PtraceDenied:
        let_helpers_read()
        return worker.ask(request)


def _own_reader() -> PyThreads:
    program = debugged.current()
    return PyThreads(program.objects, objects(), program.symbol("_PyRuntime") or 0)


def _threads_from_memory(variables: bool) -> dict[int, Thread]:
    return {
        thread.tid: Thread([Frame(*frame) for frame in thread.frames], thread.holds_gil)
        for thread in _own_reader().read(variables)
    }


def let_helpers_read() -> None:
    """Make the program allow the debugger's children, such as the worker, to read its memory.

    Under Yama, only a process's ancestors may read it, unless it names another with prctl.
    """
    with frames.selection_kept():
        frames.leave_kernel()
        with calls.calling():
            output.note("called prctl in the process, so that Yama lets pystack read it")
            calls.call("prctl", _SET_PTRACER, os.getpid(), 0, 0, 0)


def stack(variables: bool = False) -> list[Frame]:
    """The Python frames of the selected thread or, from a kernel, of its launcher."""
    host_thread = frames.launching_thread() if cuda.focus() else gdb.selected_thread()
    by_id = _threads(variables=True) if variables else threads()
    thread = by_id.get(host_thread.ptid[1])
    return thread.frames if thread else []


def variable(name: str, is_path: bool = False) -> int | None:
    """The address of the object that the stopped Python code means by this name, if it has one.

    A library's variable counts only if it is a tensor or a number. Otherwise torch's own `result`
    or `T` would hide the user's. With `is_path` an attribute or an item follows the name, and any
    local of a library's function counts if the user's code has no such name.
    """
    in_library = None
    try:
        for namespace in namespaces():
            address = namespace.variables.get(name)
            if address == 0 and namespace.is_users:
                raise UnusableTensor(f"{name} has no value yet in {namespace.title}")
            if address and (namespace.is_users or _is_tensor_or_number(address)):
                return address
            if is_path and not namespace.is_module:
                in_library = in_library or address or None
    except UnusableTensor:
        raise
    except Unavailable as error:
        output.note(f"Python's variables are unavailable: {error}")
    return in_library


def _is_tensor_or_number(address: int) -> bool:
    reader = objects()
    for read in (reader.tensor_impl, reader.number):
        try:
            read(address)
        except Unavailable:
            continue
        return True
    return False

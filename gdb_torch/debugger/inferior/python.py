"""The Python side of the debugged program: its stacks, variables and final exception."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import NamedTuple

import gdb

from ...errors import PtraceDenied, Unavailable
from ...failures import stacks
from ...ipc.protocol import PythonStacks
from ...tensors.pyframes import PyFrames
from ...tensors.pyobjects import PyObjects
from ...tensors.tensor import UnusableTensor
from ..gdbapi import caches, output
from . import calls, cuda, frames, memory, process, symbols, worker, x86_64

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
    return symbols.address_of("_PyRuntime") is not None


def objects() -> PyObjects:
    """A reader of Python objects for the program's version of Python."""
    known = symbols.address_of("Py_Version")  # New in Python 3.11.
    minor = memory.objects.number("B", known + 2) if known else 10
    return PyObjects(memory.objects, (3, minor))


@caches.per_stop
def threads() -> dict[int, Thread]:
    """Each thread's Python stack, by the system's thread id. Raises Error if none can be read."""
    return _threads(variables=False)


def _threads(variables: bool) -> dict[int, Thread]:
    if not is_present():
        return {}
    inferior = gdb.selected_inferior()
    request = PythonStacks(inferior.pid, with_variables=variables)
    if process.is_core():
        request.core, request.program = process.core_file() or "", inferior.progspace.filename or ""
    elif not process.is_local():
        raise Unavailable("the Python stacks of a remote process cannot be read")
    try:
        found = worker.ask(request)
    except PtraceDenied as refusal:
        try:
            let_helpers_read()
        except Unavailable as error:
            raise Unavailable(f"{refusal}. It can be allowed to, but {error}") from None
        found = worker.ask(request)
    return {
        thread["tid"]: Thread([Frame(**frame) for frame in thread["frames"]], thread["holds_gil"])
        for thread in found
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


class Namespace(NamedTuple):
    """The local variables of one Python frame, or the globals of one module."""

    title: str  # The name of the function, or of the module.
    variables: dict[str, int]  # The address of each one's object, or 0 if it has no value yet.
    is_users: bool
    is_module: bool = False


def namespaces() -> list[Namespace]:
    """The namespaces of the stopped Python code, in the order in which a name is looked up.

    The stopped frame comes first, with its locals and then its module's globals. Each caller
    follows in the same way, and last come the globals of the main script.
    """
    runtime = symbols.address_of("_PyRuntime")
    if runtime is None:
        return []
    reader = objects()
    running = PyFrames(memory.objects, reader)
    found, modules = [], set()
    for frame in running.thread_stack(runtime, _pthread()):
        if not stacks.is_gdb_torchs_python(frame.file):
            is_users = stacks.is_users_python(frame.file)
            found.append(Namespace(frame.function, running.locals_of(frame), is_users))
            if frame.globals not in modules:
                modules.add(frame.globals)
                found.append(_module(frame.globals, is_users))
    main = reader.main_globals(runtime)
    if main not in modules:
        found.append(_module(main, True))
    return found


def _pthread() -> int:
    """The pthread_t of the selected thread or, from a kernel, of the thread that launched it."""
    with frames.selection_kept():
        frames.leave_kernel()
        return x86_64.thread_pointer(gdb.newest_frame())


def _module(dictionary: int, is_users: bool) -> Namespace:
    reader = objects()
    variables = reader.entries(dictionary)
    try:
        title = reader.text(variables.get("__name__", 0))
    except Unavailable:
        title = "<module>"
    return Namespace(title, variables, is_users, is_module=True)


def variable(name: str) -> int | None:
    """The address of the object that the stopped Python code means by this name, if it has one.

    A library's variable counts only if it is a tensor or a number. Otherwise torch's own `result`
    or `T` would hide the user's.
    """
    try:
        visible = namespaces()
    except Unavailable as error:
        output.note(f"Python's variables are unavailable: {error}")
        return None
    for namespace in visible:
        address = namespace.variables.get(name)
        if address == 0 and namespace.is_users:
            raise UnusableTensor(f"{name} has no value yet in {namespace.title}")
        if address and (namespace.is_users or _is_tensor_or_number(address)):
            return address
    return None


def _is_tensor_or_number(address: int) -> bool:
    reader = objects()
    for read in (reader.tensor_impl, reader.number):
        try:
            read(address)
        except Unavailable:
            continue
        return True
    return False


def final_exception() -> tuple[str, str] | None:
    """The class and text of the exception whose traceback Python printed as it gave up."""
    reader, runtime = objects(), symbols.address_of("_PyRuntime")
    if not runtime:
        return None
    value = reader.sys_attribute(runtime, "last_value")
    return reader.exception(value) if value else None

"""The Python side of the debugged program: its stacks, variables and final exception."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Iterator, NamedTuple, Sequence

import gdb

from ...errors import PtraceDenied, Unavailable
from ...failures import stacks
from ...ipc.protocol import PythonStacks
from ...system import log
from ...tensors.pyframes import PyFrame, PyFrames, TracebackEntry
from ...tensors.pyobjects import PyObjects
from ...tensors.tensor import UnusableTensor
from ..gdbapi import caches, output
from . import calls, cuda, frames, memory, process, symbols, worker, x86_64

_SET_PTRACER = 0x59616D61  # PR_SET_PTRACER, an operation of prctl.
_MODULES_OWN_NAMES = 10  # Those that importing gives a module, such as `__file__`, come first.

# Whether standby holds the program for an uncaught exception. Its traceback is then the stack.
is_at_final_exception = False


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


def frame_reader() -> PyFrames:
    return PyFrames(memory.objects, objects())


def running_frames() -> list[PyFrame]:
    """The selected thread's Python frames, innermost first.

    A thread that runs no Python, such as one of OpenMP's or autograd's, gets the main thread's.
    """
    runtime = symbols.address_of("_PyRuntime")
    if runtime is None:
        return []
    if is_at_final_exception:
        return [entry.frame for entry in last_traceback()]
    running = frame_reader()
    found = running.thread_stack(runtime, pthread())
    if found:
        return found
    every_stack = running.every_stack(runtime)
    return every_stack[-1] if every_stack else []  # The oldest thread comes last.


def last_traceback() -> list[TracebackEntry]:
    """The traceback that Python last printed for an uncaught exception, innermost first."""
    runtime = symbols.address_of("_PyRuntime")
    address = objects().sys_attribute(runtime, "last_traceback") if runtime else None
    return frame_reader().traceback(address) if address else []


def namespaces() -> Iterator[Namespace]:
    """The namespaces of the stopped Python code, in the order in which a name is looked up.

    The stopped frame comes first, with its locals and then its module's globals. Each caller
    follows in the same way, and last come the globals of the main script.
    """
    runtime = symbols.address_of("_PyRuntime")
    if runtime is not None:
        yield from _namespaces_of(running_frames(), runtime)


def _namespaces_of(stack: Sequence[PyFrame], runtime: int) -> Iterator[Namespace]:
    running, modules = frame_reader(), set()
    for frame in stack:
        if not stacks.is_gdb_torchs_python(frame.file):
            is_users = stacks.is_users_python(frame.file)
            yield Namespace(frame.function, running.locals_of(frame), is_users)
            if frame.globals not in modules:
                modules.add(frame.globals)
                yield _module(frame.globals, is_users)
    main = objects().main_globals(runtime)
    if main not in modules:
        yield _module(main, True)


def every_namespace() -> Iterator[Namespace]:
    """All that may keep an object alive, with each thread's outermost namespace first.

    After the running frames come those of the last traceback, and the user's other modules.
    """
    runtime = symbols.address_of("_PyRuntime")
    if runtime is None:
        return
    failed = [entry.frame for entry in last_traceback()]
    for stack in (running_frames(), *frame_reader().every_stack(runtime), failed):
        found = list(_namespaces_of(stack, runtime))[::-1]
        yield from sorted(found, key=lambda each: not each.is_module)
    reader = objects()
    libraries = set()
    for name, module in reader.entries(reader.sys_attribute(runtime, "modules") or 0).items():
        with log.expected(Unavailable):
            if name.partition(".")[0] in libraries or reader.type_name(module) != "module":
                continue
            file = _file_of(reader, module)
            if file and stacks.is_users_python(file):
                yield _module(reader.module_globals(module), True)
            elif file:
                libraries.add(name.partition(".")[0])


def _file_of(reader: PyObjects, module: int) -> str:
    file = reader.entries(reader.module_globals(module), _MODULES_OWN_NAMES).get("__file__")
    return reader.text(file) if file and reader.type_name(file) == "str" else ""


def pthread() -> int:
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


def final_exception() -> tuple[str, str] | None:
    """The class and text of the exception whose traceback Python printed as it gave up."""
    reader, runtime = objects(), symbols.address_of("_PyRuntime")
    if not runtime:
        return None
    value = reader.sys_attribute(runtime, "last_value")
    return reader.exception(value) if value else None

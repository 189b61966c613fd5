"""In the program: tells the debugger when a line or a module with a breakpoint is reached.

It traces Python only while there are such breakpoints. It runs none of the program's own code, and
leaves the conditions to the debugger.
"""

from __future__ import annotations

import ast
import atexit
import ctypes
import os
import sys
import threading
from collections import ChainMap
from types import FrameType, FunctionType
from typing import Any, Callable, NamedTuple

from ..cpython import pypaths
from ..errors import Error
from ..system import log, native, procfs
from . import breakpoints_abi, building
from .breakpoints_abi import PlaceKind, StopReason

_OTHER_TRACER = (
    "gdb-torch: the program has a tracer of its own, as under coverage or pdb, so breakpoints on "
    "Python's lines and on modules have no effect"
)
_TRACER_DROPPED = (
    "gdb-torch: Python had stopped tracing, as it does at a RecursionError, so breakpoints on its "
    "lines and on modules may have been passed"
)


class _Line(NamedTuple):
    bit: int
    file: str
    lines: range


class _Module(NamedTuple):
    """Its path may also lead to a class of modules, or to a function."""

    bit: int
    root: str
    keys: list[Any]
    function: str  # The last name of the path.


class _Tracer:
    def __init__(self, library: ctypes.PyDLL) -> None:
        native.declare(library, breakpoints_abi.EXPORTS)
        self._table = breakpoints_abi.Breakpoints.in_dll(library, breakpoints_abi.SYMBOL)
        self._tell_debugger = library.gdb_torch_at_breakpoints
        self._version = 0
        self._lines: list[_Line] = []
        self._lines_by_file: dict[str, list[_Line]] = {}
        self._modules: list[_Module] = []
        self._functions: set[str] = set()  # The names of those that may be a module's place.
        self._modules_met = 0  # The bits of those that have been reached, or have been missed.
        self._next_line = 0  # Its bit.
        self._has_work = False
        self._this_thread = threading.local()
        self._told: set[str] = set()

    def renew(self) -> None:
        """Follow the table in this thread, and in those that Python starts from now on."""
        if not self._table.python_version:
            return
        if self._version != self._table.python_version:
            self._read_table()
        self._tell_if_not_tracing()
        if sys.gettrace() not in (None, self._on_call):
            return
        for set_trace in (sys.settrace, threading.settrace):
            set_trace(self._on_call if self._has_work else None)
        self._this_thread.is_traced = self._has_work
        frame: FrameType | None = sys._getframe()
        next_line = 0
        while frame:
            next_line = next_line or self._next_line_in(frame)
            # An event loop runs while the frame waits, and so before that frame's next line.
            is_loop = frame.f_globals.get("__package__") == "asyncio"
            if isinstance(frame.f_trace, _FrameTracer):
                frame.f_trace.next_line = next_line
            elif (next_line and not is_loop) or self._lines_in(frame):
                frame.f_trace = _FrameTracer(self, frame.f_lineno, next_line)
            frame = frame.f_back

    def end(self) -> None:
        """Python is about to empty its modules, this one among them."""
        self._tell_if_not_tracing()
        if sys.gettrace() == self._on_call:
            sys.settrace(None)

    def _tell_if_not_tracing(self) -> None:
        tracer, was_traced = sys.gettrace(), getattr(self._this_thread, "is_traced", False)
        if self._has_work and tracer != self._on_call and (tracer or was_traced):
            message = _OTHER_TRACER if tracer else _TRACER_DROPPED
            if message not in self._told:
                self._told.add(message)
                print(message, file=sys.stderr, flush=True)

    def _read_table(self) -> None:
        self._version = self._table.python_version
        lines, modules, self._next_line = [], [], 0
        for position, each in enumerate(self._table.each):
            bit, text = 1 << position, os.fsdecode(each.text)
            if each.kind == PlaceKind.LINE:
                lines.append(_Line(bit, text, range(each.first_line, each.last_line + 1)))
            elif each.kind == PlaceKind.MODULE:
                modules.append(_module_at(bit, text))
            elif each.kind == PlaceKind.NEXT_LINE:
                self._next_line = bit
        self._lines, self._modules, self._lines_by_file = lines, modules, {}
        self._functions = {name for each in modules for name in ("forward", each.function)}
        self._has_work = bool(lines or modules or self._next_line)

    def _next_line_in(self, frame: FrameType) -> int:
        if not self._next_line:
            return 0
        wanted = self._table.each[self._next_line.bit_length() - 1]
        is_its_file = os.fsdecode(wanted.text) == frame.f_code.co_filename
        return self._next_line if is_its_file and wanted.thread == threading.get_ident() else 0

    def _lines_in(self, frame: FrameType) -> list[_Line]:
        name, known = frame.f_code.co_filename, self._lines_by_file
        if name not in known:
            file = os.path.realpath(name)
            known[name] = [each for each in self._lines if each.file == file]
        return known[name]

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> _FrameTracer | None:
        if self._version != self._table.python_version or not self._has_work:
            self.renew()
        if isinstance(frame.f_trace, _FrameTracer) and frame.f_trace.next_line:
            return frame.f_trace  # It is a generator or a coroutine that goes on.
        name = frame.f_code.co_name
        modules = self._modules_run_by(frame) if name in self._functions else 0
        if not (modules or (self._lines and self._lines_in(frame))):
            return None
        # The statement that defines a function, a lambda or a comprehension has begun already.
        tracer = _FrameTracer(self, 0 if name == "<module>" else frame.f_lineno)
        tracer.modules = modules
        return tracer

    def on_line(self, frame: FrameType, previous: int, modules: int, next_line: int) -> None:
        """Python comes to the lines of one statement many times, and only the first counts."""
        reached = modules | (next_line & self._next_line)
        for each in self._lines_in(frame):
            if frame.f_lineno in each.lines and previous not in each.lines:
                reached |= each.bit
        if reached and not _is_being_compiled(frame):
            self._tell_debugger(reached, StopReason.AT_PLACE)
            if self._version != self._table.python_version:
                self.renew()

    def _modules_run_by(self, frame: FrameType) -> int:
        """The bits of those whose paths lead to the frame's function, or to its module."""
        module, caller = _object_of(frame), frame.f_back
        if module is not None and caller and _object_of(caller) is module:
            return 0  # It is a call of super().forward.
        reached = missed = 0
        for wanted in self._modules:
            for root in _values_named(wanted.root, frame):
                found = _follow(root, wanted.keys)
                if _is_run_by(frame, found, module):
                    reached |= wanted.bit
                if found is not None:
                    self._modules_met |= wanted.bit
                elif _submodules_of(root) is not None:
                    missed |= wanted.bit
        if missed & ~self._modules_met:
            self._tell_debugger(missed & ~self._modules_met, StopReason.NO_SUCH_MODULE)
            self._modules_met |= missed
        return reached


class _FrameTracer:
    def __init__(self, tracer: _Tracer, line: int, next_line: int = 0) -> None:
        self._tracer, self._line, self.next_line = tracer, line, next_line
        self.modules = 0  # The bits of those that stop at the frame's first line.

    def __call__(self, frame: FrameType, event: str, _argument: object) -> _FrameTracer:
        if event == "line":
            previous, self._line = self._line, frame.f_lineno
            modules, self.modules = self.modules, 0
            self._tracer.on_line(frame, previous, modules, self.next_line)
        return self


def _module_at(bit: int, text: str) -> _Module:
    path = pypaths.parse(text[: -len(".forward")] if text.endswith(".forward") else text)
    assert path
    keys = [step.text if step.is_attribute else ast.literal_eval(step.text) for step in path.steps]
    return _Module(bit, path.root, keys, text.rpartition(".")[2])


def _is_run_by(frame: FrameType, found: object, module: object) -> bool:
    """`found` is what a path leads to, and `module` is the one whose `forward` the frame runs."""
    if module is not None and found is module:
        return True
    if issubclass(type(found), type):
        if module is not None:
            return found in type(module).__mro__
        found = _follow(found, ["forward"])  # It may be a function of autograd.
    if type(found) in (staticmethod, classmethod):
        found = found.__func__  # type: ignore[attr-defined]
    while type(found) is FunctionType and found.__code__ is not frame.f_code:
        found = vars(found).get("__wrapped__")  # A decorator has left that.
    return type(found) is FunctionType


def _is_being_compiled(frame: FrameType | None) -> bool:
    """torch.compile runs some functions on tensors with no elements."""
    while frame and frame.f_globals.get("__name__") != "torch._dynamo.convert_frame":
        frame = frame.f_back
    return frame is not None


def _object_of(frame: FrameType) -> object:
    """The module whose `forward` the frame runs, or None."""
    code = frame.f_code
    if code.co_name != "forward" or not code.co_argcount:
        return None
    first = frame.f_locals.get(code.co_varnames[0])
    return None if _submodules_of(first) is None else first


def _values_named(name: str, frame: FrameType | None) -> list[object]:
    """What the name means in each frame. A thread of autograd has none of the main script's."""
    namespaces = [vars(sys.modules["__main__"])]
    while frame:
        code = frame.f_code
        is_local = name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        namespaces.append(frame.f_locals if is_local else frame.f_globals)
        frame = frame.f_back
    return list({id(each[name]): each[name] for each in namespaces if name in each}.values())


def _stored_in(holder: object) -> Any:
    try:
        return object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}


def _stored_in_classes_of(holder: Any) -> list[Any]:
    own_class = holder if issubclass(type(holder), type) else type(holder)
    return [vars(each) for each in own_class.__mro__]


def _submodules_of(holder: object) -> dict[str, object] | None:
    submodules = _stored_in(holder).get("_modules")
    return submodules if isinstance(submodules, dict) else None


def _follow(holder: object, keys: list[Any]) -> object:
    """None if the keys lead nowhere. A compiled module stands for the one that it wraps."""
    submodules = _submodules_of(holder) or {}
    if "_orig_mod" in submodules and keys[:1] != ["_orig_mod"]:
        return _follow(submodules["_orig_mod"], keys)
    if not keys:
        return holder
    key, *rest = keys
    parts: Any = ChainMap(submodules, _stored_in(holder), *_stored_in_classes_of(holder))
    if issubclass(type(holder), (list, tuple, dict)):
        parts = holder
    elif isinstance(key, int):
        parts = list(submodules.values())
    try:
        return _follow(parts[key], rest)
    except (LookupError, TypeError):
        return None


_tracer: _Tracer | None = None
_tables: list[breakpoints_abi.Breakpoints] = []  # The early library has one, as the agent does.
_callbacks: list[Callable[[], None]] = []  # The agent may call them for as long as Python lives.


def _start(library: ctypes.PyDLL) -> None:
    global _tracer
    _tables.append(breakpoints_abi.Breakpoints.in_dll(library, breakpoints_abi.SYMBOL))
    if _tracer is None:
        _tracer = _Tracer(library)
        atexit.register(_tracer.end)


def start_before_torch() -> None:
    """With no compiler there is no agent either, and loading that says so."""
    with log.expected(Error, OSError):
        _start(ctypes.PyDLL(str(building.early_library())))
        renew()


def start_with_agent(agent: ctypes.PyDLL) -> None:
    _start(agent)
    _callbacks.append(ctypes.CFUNCTYPE(None)(renew))
    agent.gdb_torch_serve_breakpoints(_callbacks[-1])


def renew() -> None:
    """Call this where the debugger may have changed the table, or may have left."""
    if any(each.is_in_use for each in _tables) and not procfs.tracer("self"):
        for table in _tables:
            table.is_in_use = 0
            ctypes.memset(table.each, 0, ctypes.sizeof(table.each))  # type: ignore[arg-type]
            table.python_version += 1
    if _tracer:
        _tracer.renew()

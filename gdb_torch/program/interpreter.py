"""The Python inside a stopped program: its frames, its variables and its final exception."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Callable, Iterator, NamedTuple, Sequence

from ..cpython.pyframes import OwnThread, PyFrame, PyFrames, TracebackEntry
from ..cpython.pyobjects import PyObjects
from ..errors import Unavailable
from ..failures import cuda_graphs, stacks
from ..failures.stacks import PYTHON, Frame
from ..system import log
from ..tensors.caching import CachedObjects
from ..tensors.objects import Objects

_MODULES_OWN_NAMES = 10  # Those that importing gives a module, such as `__file__`, come first.
# These count words from an exception's traceback.
_TRACEBACK, _CONTEXT, _CAUSE = 0, 1, 2
_AFTER_A_BREAK = re.compile(r"___stack\d+")  # The parts of the expression that it has cut.
_DYNAMOS = re.compile(rf"(tmp|graph_out)_\d+|{_AFTER_A_BREAK.pattern}")


class Namespace(NamedTuple):
    """The local variables of one Python frame, or the globals of one module."""

    title: str  # The name of the function, or of the module.
    variables: dict[str, int]  # The address of each one's object, or 0 if it has no value yet.
    is_users: bool
    is_module: bool = False
    file: str = ""  # That of a frame that has it, if one does.


def _without_dynamos(variables: dict[str, int]) -> dict[str, int]:
    """torch.compile adds variables of its own to the function that it compiles."""
    own = _DYNAMOS if "graph_out_0" in variables else _AFTER_A_BREAK
    return {name: at for name, at in variables.items() if not own.fullmatch(name)}


class Interpreter:
    """In a program that has no Python, there are no frames, no namespaces and no exception."""

    def __init__(
        self,
        memory: Objects,
        symbol: Callable[[str], int | None],
        pthread: Callable[[], int],
        is_at_final_exception: bool,
        first_failure: Callable[[], int],
        own_thread: OwnThread | None = None,
    ) -> None:
        self._memory, self._symbol, self._pthread = memory, symbol, pthread
        self._is_at_final_exception = is_at_final_exception
        self._first_failure, self._own_thread = first_failure, own_thread

    @cached_property
    def _runtime(self) -> int:
        return self._symbol("_PyRuntime") or 0

    @property
    def is_present(self) -> bool:
        return bool(self._runtime)

    @cached_property
    def objects(self) -> PyObjects:
        known = self._symbol("Py_Version")  # New in Python 3.11.
        return PyObjects(self._memory, (3, self._memory.number("B", known + 2) if known else 10))

    def caching_objects(self) -> PyObjects:
        """A new reader that keeps the memory which it has read, for a search of many objects."""
        return PyObjects(CachedObjects(self._memory.read), self.objects.version)

    @cached_property
    def minor_version(self) -> int:
        """Unlike the version of `objects`, this tells the releases before 3.11 apart."""
        return int(self.objects.text(self.in_sys("version")).split(".")[1])

    @property
    def frames(self) -> PyFrames:
        return PyFrames(self._memory, self.objects, self._own_thread)

    def in_sys(self, name: str) -> int:
        """The address of the object `sys.NAME`, or 0."""
        return (self.objects.sys_attribute(self._runtime, name) or 0) if self._runtime else 0

    def thread_frames(self) -> list[PyFrame]:
        """Those of the stopped thread, innermost first. There are none if it runs no Python."""
        return self.frames.thread_stack(self._runtime, self._pthread()) if self._runtime else []

    def main_frames(self) -> list[PyFrame]:
        every_stack = self.frames.every_stack(self._runtime) if self._runtime else []
        return every_stack[-1] if every_stack else []  # The oldest thread comes last.

    def running_frames(self) -> list[PyFrame]:
        """A thread that runs no Python, such as one of OpenMP's, gets the main thread's frames."""
        if self._is_at_final_exception:
            return [entry.frame for entry in self.last_traceback()]
        return self.thread_frames() or self.main_frames()

    def running_places(self) -> list[Frame]:
        """Where each of the `running_frames` is."""
        if self._is_at_final_exception:
            return self.last_traceback_frames()
        return self.places_of(self.running_frames())

    def places_of(self, frames: Sequence[PyFrame]) -> list[Frame]:
        """Where these running frames are. That is kept differently in Python 3.9 and 3.10."""
        return [
            Frame(PYTHON, *self.frames.place_of_frame(each, self.minor_version)) for each in frames
        ]

    def failure(self) -> int:
        """The exception whose traceback Python printed as it gave up, or 0.

        After an error in a CUDA graph's capture, the end of the capture fails too. That one only
        hides the first.
        """
        if first := self._first_failure():
            return first
        last = self.in_sys("last_value")
        with log.expected(Unavailable):
            if last and cuda_graphs.FOLLOWS_AN_ERROR in self.objects.exception(last)[1]:
                return self.context_of(last) or last
        return last

    def final_exception(self) -> tuple[str, str] | None:
        """The class and text of that exception."""
        value = self.failure()
        return self.objects.exception(value) if value else None

    def last_traceback(self) -> list[TracebackEntry]:
        """The traceback of that exception, innermost first."""
        address, failure = self.in_sys("last_traceback"), self.failure()
        last = self.frames.traceback(address) if address else []
        first = self.traceback_of(failure) if failure != self.in_sys("last_value") else []
        frames = [each.frame for each in last]
        if first and first[-1].frame in frames:  # That frame has handled the first.
            return [*first, *last[frames.index(first[-1].frame) + 1 :]]
        return first or last

    def last_traceback_frames(self) -> list[Frame]:
        return [Frame(PYTHON, *self.frames.place_of_entry(each)) for each in self.last_traceback()]

    def exception_member(self, exception: int, position: int) -> int:
        """`position` counts words from the exception's traceback."""
        traceback_at = 40 if self.objects.version >= (3, 11) else 32
        return self._memory.pointer(exception + traceback_at + 8 * position)

    def traceback_of(self, exception: int) -> list[TracebackEntry]:
        return self.frames.traceback(self.exception_member(exception, _TRACEBACK))

    def cause_of(self, exception: int) -> int:
        return self.exception_member(exception, _CAUSE)

    def context_of(self, exception: int) -> int:
        return self.exception_member(exception, _CONTEXT)

    def namespaces(self, level: int = 0) -> Iterator[Namespace]:
        """The namespaces of the stopped Python code, in the order in which a name is looked up.

        The stopped frame comes first, with its locals and then its module's globals. Each caller
        follows in the same way, and last come the globals of the main script. `level` is the number
        of inner frames to leave out.
        """
        if self._runtime:
            yield from self._namespaces_of(self.running_frames()[level:])

    def every_namespace(self) -> Iterator[Namespace]:
        """All that may keep an object alive, with each thread's outermost namespace first.

        After the running frames come those of the last traceback, and the user's other modules.
        """
        if self._runtime:
            yield from self.namespaces_of_frames()
            yield from self.users_modules()

    def namespaces_of_frames(self) -> Iterator[Namespace]:
        """The first part of `every_namespace`, which is much quicker to read than the rest."""
        if not self._runtime:
            return
        failed = [entry.frame for entry in self.last_traceback()]
        stacks_of_threads = self.frames.every_stack(self._runtime)
        for stack in dict.fromkeys(map(tuple, (self.running_frames(), *stacks_of_threads, failed))):
            found = list(self._namespaces_of(stack))[::-1]
            yield from sorted(found, key=lambda each: not each.is_module)

    def users_modules(self) -> Iterator[Namespace]:
        reader, libraries = self.objects, set()
        for name, module in reader.entries(self.in_sys("modules")).items():
            with log.expected(Unavailable):
                if name.partition(".")[0] in libraries or reader.type_name(module) != "module":
                    continue
                file = self._file_of(module)
                if file and stacks.is_users_python(file):
                    yield self._module(reader.module_globals(module), True)
                elif file:
                    libraries.add(name.partition(".")[0])

    def _namespaces_of(self, stack: Sequence[PyFrame]) -> Iterator[Namespace]:
        modules = set()
        for frame in stack:
            if not stacks.is_gdb_torchs_python(frame.file):
                is_users = stacks.is_users_function(frame.function, frame.file)
                variables = _without_dynamos(self.frames.locals_of(frame))
                yield Namespace(frame.function, variables, is_users, file=frame.file)
                if frame.globals not in modules:
                    modules.add(frame.globals)
                    yield self._module(frame.globals, is_users)._replace(file=frame.file)
        main = self.objects.main_globals(self._runtime)
        if main not in modules:
            yield self._module(main, True)

    def _file_of(self, module: int) -> str:
        reader = self.objects
        file = reader.entries(reader.module_globals(module), _MODULES_OWN_NAMES).get("__file__")
        return reader.text(file) if file and reader.type_name(file) == "str" else ""

    def _module(self, dictionary: int, is_users: bool) -> Namespace:
        variables = self.objects.entries(dictionary)
        try:
            title = self.objects.text(variables.get("__name__", 0))
        except Unavailable:
            title = "<module>"
        return Namespace(title, variables, is_users, is_module=True)

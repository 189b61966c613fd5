"""The variables of CPython's running frames, read from bytes, for Python 3.8 to 3.14."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Iterator, NamedTuple

from ..errors import Unavailable
from ..tensors.objects import Objects
from .pycode import Place, PyCode
from .pyobjects import PyObjects


class _Offsets(NamedTuple):
    frame: tuple[int, ...]  # The pointers that lead from a thread's state to its newest frame.
    # These are offsets in a frame. Its `f_locals` always follows its globals and builtins.
    caller: int
    code: int
    globals: int
    locals: int
    slots: int  # 0 where they begin at the last member of the frame's class.
    # These are offsets in a code object. The function's name follows its file's name.
    slot_names: tuple[int, ...]
    file: int


_FRAME_OBJECT = _Offsets((24,), 24, 32, 48, 56, 0, (72, 88, 80), 104)
_OFFSETS = {
    (3, 10): _FRAME_OBJECT,
    (3, 11): _Offsets((56, 8), 48, 32, 8, 24, 72, (96,), 112),
    (3, 12): _Offsets((56, 0), 8, 0, 24, 40, 72, (96,), 112),
    (3, 13): _Offsets((72,), 8, 0, 24, 40, 72, (96,), 112),
    (3, 14): _Offsets((72,), 8, 0, 24, 40, 80, (96,), 112),
}
_NEXT_THREAD, _INTERPRETER, _THREAD_STATE_BYTES = 8, 16, 256
_TYPE, _BASIC_SIZE, _CELL_CONTENT = 8, 32, 16
_TAG_BITS = 3  # From Python 3.14 a frame keeps flags in the low bits of its references.
_INNER_FRAME = 24  # From Python 3.11 a frame object points to the interpreter's own frame.
_IS_ENTRY = 68  # In a frame of Python 3.11.
_FIRST_OF_INTERPRETER = 3  # From this owner up, a frame stands for no line.
_NAMES_BYTES = 32
_LOWEST_ADDRESS = 1 << 16  # Linux maps nothing below it.
_MOST_THREADS, _MOST_FRAMES, _MOST_SLOTS = 4096, 2000, 1 << 14


def running_offsets(minor_version: int) -> tuple[int, ...] | None:
    """What the agent needs to walk its own thread's frames, or None for an unknown Python.

    They are two pointers from a thread's state to its newest frame, of which the second may be -1,
    and then the offsets of a frame's caller, its code and its position in that code.
    """
    at = _OFFSETS.get((3, max(10, minor_version)))
    if at is None:
        return None
    position = {8: 104, 9: 104, 10: 96}.get(minor_version, 56)
    return (*(*at.frame, -1)[:2], at.caller, at.code, position)


def variable_and_file_offsets(minor_version: int, size_of_frames: int) -> tuple[int, int]:
    """Where a frame's variables begin, and where a code object has its file's name."""
    at = _OFFSETS[3, max(10, minor_version)]
    return at.slots or size_of_frames - 8, at.file


def owner_offset(minor_version: int) -> int:
    """That of the byte which tells the interpreter's own frames, or -1 if this Python has none."""
    return {12: 70, 13: 70, 14: 74}.get(minor_version, -1)


@dataclass(frozen=True)
class PyFrame:
    address: int
    function: str
    file: str
    globals: int  # The address of the dict.


class TracebackEntry(NamedTuple):
    frame: PyFrame
    code: int  # The address of the code object.
    offset: int  # That of the instruction, in bytes.
    line: int  # It is -1 if Python has not worked it out yet.


class Position(NamedTuple):
    """Where a running frame is, in a form that is quick to read."""

    code: int
    instruction: int
    names: bytes  # The addresses of the code's names and tables. Other code may get its address.


class OwnThread(NamedTuple):
    """A thread that reads its own stack. Its newest frames are the reader's, and do not last."""

    pthread: int
    frame: int  # The address of the frame object at which its stack is taken to begin.


class PyFrames:
    """Reads frames. Each method raises Unavailable if the bytes are not the expected object."""

    def __init__(self, memory: Objects, objects: PyObjects, own: OwnThread | None = None) -> None:
        if objects.version not in _OFFSETS:
            raise Unavailable("the frames of Python {}.{} are not known".format(*objects.version))
        self._memory, self._objects, self._at = memory, objects, _OFFSETS[objects.version]
        self._own = own
        self._head_of_threads = 0  # The address of the pointer to the newest thread's state.

    def thread_stack(self, runtime: int, pthread: int) -> list[PyFrame]:
        """The frames of one thread, innermost first. There are none if it runs no Python.

        `runtime` is the address of `_PyRuntime`, and `pthread` is the thread's pthread_t.
        """
        state = self._state_of(runtime, pthread)
        return list(self.stack_of(state)) if state else []

    def positions(self, runtime: int, pthread: int, minor_version: int) -> Iterator[Position]:
        """Those of the frames in `thread_stack`."""
        state = self._state_of(runtime, pthread)
        frame, owner = self._newest_frame(state) if state else 0, owner_offset(minor_version)
        for _ in range(_MOST_FRAMES):
            if not frame:
                return
            if owner < 0 or self._memory.number("B", frame + owner) < _FIRST_OF_INTERPRETER:
                yield self._position(frame, minor_version)
            frame = self._memory.pointer(frame + self._at.caller)

    def _state_of(self, runtime: int, pthread: int) -> int:
        for state in self.thread_states(runtime):
            if pthread in self._objects.words(state, _THREAD_STATE_BYTES):
                return state
        return 0

    def every_stack(self, runtime: int) -> list[list[PyFrame]]:
        """The frames of each thread, innermost first."""
        stacks: list[list[PyFrame]] = []
        for state in self.thread_states(runtime):
            try:
                stacks.append(list(self.stack_of(state)))
            except Unavailable:
                if self._own is None:
                    raise
                stacks.append([])  # The other threads of a process that reads itself go on.
        return stacks

    def traceback(self, address: int) -> list[TracebackEntry]:
        """The entries of a traceback, innermost first. Their frames still have their variables."""
        entries = []
        for _ in range(_MOST_FRAMES):
            if not address or self._objects.type_name(address) != "traceback":
                break
            address, frame, offset, line = struct.unpack("<16xQQii", self._memory.read(address, 40))
            if self._objects.version >= (3, 11):
                frame = self._memory.pointer(frame + _INNER_FRAME)
            described = self._described(frame)
            if described:
                code = self._reference(frame + self._at.code)
                entries.append(TracebackEntry(described, code, offset, line))
        return entries[::-1]

    def place_of_entry(self, entry: TracebackEntry) -> Place:
        if entry.line >= 0:
            return Place(entry.frame.function, entry.frame.file, entry.line)
        reader = PyCode(self._memory, self._objects, self._objects.version[1])
        return reader.place(entry.code, entry.offset)

    def place_of_frame(self, frame: PyFrame, minor_version: int) -> Place:
        """Where a running frame is. Its position differs between Python 3.9 and 3.10."""
        return self.place_at(self._position(frame.address, minor_version), minor_version)

    def place_at(self, position: Position, minor_version: int) -> Place:
        reader = PyCode(self._memory, self._objects, minor_version)
        return reader.place_of_frame(position.code, position.instruction)

    def _position(self, frame: int, minor_version: int) -> Position:
        *_, offset = running_offsets(minor_version) or ()
        code = self._reference(frame + self._at.code)
        names = self._memory.read(code + self._at.file, _NAMES_BYTES)
        return Position(code, self._memory.pointer(frame + offset), names)

    def thread_states(self, runtime: int) -> Iterator[int]:
        """The address of each PyThreadState of the main interpreter.

        They form a list, whose head is the interpreter's first member that points back to it.
        """
        interpreter = self._objects.interpreter(runtime)
        if not self._head_of_threads:
            members = enumerate(self._objects.words(interpreter, 8192))
            heads = (at for at, word in members if self._belongs_to(word, interpreter))
            self._head_of_threads = next((interpreter + 8 * at for at in heads), 0)
        state = self._memory.pointer(self._head_of_threads) if self._head_of_threads else 0
        for _ in range(_MOST_THREADS):
            if not self._belongs_to(state, interpreter):
                return
            yield state
            state = self._memory.pointer(state + _NEXT_THREAD)

    def _belongs_to(self, state: int, interpreter: int) -> bool:
        if state < _LOWEST_ADDRESS:
            return False
        words = list(self._objects.words(state, _INTERPRETER + 8))
        return words[2:] == [interpreter]

    def is_entry(self, frame: PyFrame) -> bool:
        """Whether a call of the C interpreter began with it. Before Python 3.11 each does."""
        if self._objects.version <= (3, 10):
            return True
        if self._objects.version == (3, 11):
            return bool(self._memory.number("B", frame.address + _IS_ENTRY))
        caller = self._memory.pointer(frame.address + self._at.caller)
        return not caller or self._described(caller) is None

    def stack_of(self, state: int) -> Iterator[PyFrame]:
        """The frames of the thread with this PyThreadState, innermost first."""
        frame = self._newest_frame(state)
        for _ in range(_MOST_FRAMES):
            if not frame:
                return
            described = self._described(frame)
            if described:
                yield described
            frame = self._memory.pointer(frame + self._at.caller)

    def _newest_frame(self, state: int) -> int:
        own = self._own
        if own and own.pthread in self._objects.words(state, _THREAD_STATE_BYTES):
            has_inner = own.frame and self._objects.version >= (3, 11)
            return self._memory.pointer(own.frame + _INNER_FRAME) if has_inner else own.frame
        frame = state
        for offset in self._at.frame:
            frame = self._memory.pointer(frame + offset)
        return frame

    def _described(self, frame: int) -> PyFrame | None:
        """None stands for a frame of the interpreter's own, which has no variables."""
        code = self._reference(frame + self._at.code)
        if self._objects.type_name(code) != "code":
            return None
        file = self._objects.text(self._memory.pointer(code + self._at.file))
        name = self._objects.text(self._memory.pointer(code + self._at.file + 8))
        if file in ("<shim>", "__init__"):
            return None
        return PyFrame(frame, name, file, self._memory.pointer(frame + self._at.globals))

    def _reference(self, address: int) -> int:
        return self._memory.pointer(address) & ~_TAG_BITS

    def locals_of(self, frame: PyFrame) -> dict[str, int]:
        """The address of each local and closure variable, or 0 for one that has no value yet."""
        found: dict[str, int] = {}
        namespace = self._memory.pointer(frame.address + self._at.locals)
        if namespace not in (0, frame.globals) and self._objects.is_dict(namespace):
            found.update(self._objects.entries(namespace))  # A class's body, or code under exec.
        start = frame.address + self._slots_offset(frame)
        for index, name in enumerate(self._slot_names(frame)):
            value = self._reference(start + 8 * index)
            if self._is_cell(value):
                value = self._memory.pointer(value + _CELL_CONTENT)
            # At the top of a module, an empty slot belongs to a comprehension that is not running.
            if value or namespace != frame.globals:
                found[name] = value
        return found

    def _slots_offset(self, frame: PyFrame) -> int:
        if self._at.slots:
            return self._at.slots
        frame_class = self._memory.pointer(frame.address + _TYPE)
        return self._memory.pointer(frame_class + _BASIC_SIZE) - 8

    def _slot_names(self, frame: PyFrame) -> Iterator[str]:
        code = self._reference(frame.address + self._at.code)
        for offset in self._at.slot_names:
            names = self._objects.items(self._memory.pointer(code + offset), _MOST_SLOTS)
            yield from map(self._objects.text, names)

    def _is_cell(self, address: int) -> bool:
        try:
            return bool(address) and self._objects.type_name(address) == "cell"
        except Unavailable:
            return False

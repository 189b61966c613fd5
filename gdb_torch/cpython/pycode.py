"""The place in the source of an instruction of a code object, for Python 3.8 to 3.14."""

from __future__ import annotations

import struct
from typing import Iterator, NamedTuple

from ..errors import Unavailable
from ..tensors.objects import Objects
from .pyobjects import PyObjects

COMPILED_FUNCTION = "__compiled_fn"  # How Dynamo's name for a region's function begins.

_TYPE, _BASIC_SIZE = 8, 32
_BYTES_SIZE, _BYTES_CONTENT = 16, 32
_LONGEST_TABLE, _MOST_NAMES = 1 << 24, 1 << 12
_NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 13, 14, 15  # The kinds of entry from Python 3.11.


class Place(NamedTuple):
    function: str
    file: str
    line: int


class PyCode:
    """Each method raises Unavailable if the bytes are not a code object."""

    def __init__(self, memory: Objects, objects: PyObjects, minor_version: int) -> None:
        self._memory, self._objects, self._minor = memory, objects, minor_version

    def place(self, code: int, offset: int) -> Place:
        """`offset` counts bytes from the first instruction, as a traceback's `tb_lasti` does."""
        if self._objects.type_name(code) != "code":
            raise Unavailable(f"there is no code object at {code:#x}")
        file_at, table_at = (112, 136) if self._minor >= 11 else (104, 120)
        file = self._objects.text(self._memory.pointer(code + file_at))
        function = self._objects.text(self._memory.pointer(code + file_at + 8))
        table = self._bytes(self._memory.pointer(code + table_at))
        first_line = self._first_line(code)
        return Place(function, file, first_line + self._line_in_code(table, max(0, offset)))

    def place_of_frame(self, code: int, instruction: int) -> Place:
        """`instruction` is the word in which a running frame keeps its position."""
        if self._minor >= 11:  # It is a pointer, and the instructions follow the object's members.
            start = code + self._memory.pointer(self._memory.pointer(code + _TYPE) + _BASIC_SIZE)
            return self.place(code, instruction - start)
        (position,) = struct.unpack_from("<i", struct.pack("<Q", instruction))
        return self.place(code, 2 * position if self._minor == 10 else position)

    def is_at_compiled_region(self, code: int, instruction: int) -> bool:
        """Whether Dynamo has rewritten the code, and given the instruction its first line.

        It does so for the call of a region, whose operators are from other lines.
        """
        place = self.place_of_frame(code, instruction)
        if place.line != self._first_line(code) or place.function == "<lambda>":
            return False
        names = self._memory.pointer(code + (32 if self._minor >= 11 else 64))
        texts = map(self._objects.text, self._objects.items(names, _MOST_NAMES))
        return any(each.startswith(COMPILED_FUNCTION) for each in texts)

    def _first_line(self, code: int) -> int:
        at = 40 if self._minor < 11 else 72 if self._minor == 11 else 68
        return int(self._memory.number("i", code + at))

    def _bytes(self, address: int) -> bytes:
        size = self._memory.number("q", address + _BYTES_SIZE)
        if self._objects.type_name(address) != "bytes" or not 0 <= size <= _LONGEST_TABLE:
            raise Unavailable(f"there is no table of lines at {address:#x}")
        return self._memory.read(address + _BYTES_CONTENT, size)

    def _line_in_code(self, table: bytes, offset: int) -> int:
        """How many lines after the code's first line the instruction at `offset` is."""
        line = end = 0
        for size, step in _entries(table) if self._minor >= 11 else _pairs(table):
            end += size
            if self._minor < 10 and end > offset:  # There, a step comes after its instructions.
                break
            if not (self._minor == 10 and step == -128):  # That marks instructions with no line.
                line += step
            if end > offset:
                break
        return line


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return struct.iter_unpack("Bb", table[: len(table) // 2 * 2])


def _entries(table: bytes) -> Iterator[tuple[int, int]]:
    """Each entry's bytes of instructions, and its step in lines. Its first byte has bit 7 set."""
    for at, first in enumerate(table):
        if first & 128:
            kind, size = first >> 3 & 15, 2 * ((first & 7) + 1)
            if kind in (_NO_COLUMNS, _LONG_FORM):
                yield size, _signed_varint(table[at + 1 : at + 7])
            elif kind == _NO_LOCATION or kind < 10:
                yield size, 0
            else:
                yield size, kind - 10


def _signed_varint(content: bytes) -> int:
    value = 0
    for position, byte in enumerate(content):
        value |= (byte & 63) << 6 * position
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1

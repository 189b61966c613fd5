"""Reading CPython's own objects from bytes, on 64-bit builds that have the GIL."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Iterator

from ..errors import Unavailable
from . import decode
from .objects import Objects

_TYPE, _SIZE, _NAME, _FLAGS, _KEYS = 8, 16, 24, 168, 32
_INT, _TUPLE, _STR, _DICT, _EXCEPTION, _METATYPE = (1 << bit for bit in (24, 26, 28, 29, 30, 31))
_MODULES_DICT = 16
_LONGEST_TEXT, _MOST_ENTRIES, _FIRST_ENTRIES = 1 << 14, 1 << 16, 512
_PAGE = 4096


class PyObjects:
    """Every method raises Unavailable where the bytes are not the object that was expected."""

    def __init__(self, objects: Objects, version: tuple[int, int]) -> None:
        self._objects, self.version = objects, version

    def _flags(self, address: int) -> int:
        kind = self._objects.pointer(address + _TYPE)
        metatype = self._objects.pointer(kind + _TYPE)
        is_alive = self._objects.number("I", address) > 0
        if address % 8 or not (is_alive and self._objects.pointer(metatype + _FLAGS) & _METATYPE):
            raise Unavailable(f"there is no Python object at {address:#x}")
        return self._objects.pointer(kind + _FLAGS)

    def _expect(self, address: int, flag: int) -> None:
        if not self._flags(address) & flag:
            raise Unavailable(f"the Python object at {address:#x} is a {self.type_name(address)}")

    def type_name(self, address: int) -> str:
        self._flags(address)
        return self._objects.python_type_name(address, _TYPE, _NAME)

    def text(self, address: int) -> str:
        self._expect(address, _STR)
        length, _, state = struct.unpack("<qqB", self._objects.read(address + _SIZE, 17))
        width, is_compact, is_ascii = state >> 2 & 7, state & 32, state & 64
        if not is_compact or width not in (1, 2, 4) or length < 0:
            raise Unavailable(f"the string at {address:#x} is stored in an unusual way")
        starts = (40, 56) if self.version >= (3, 12) else (48, 72)
        raw = self._objects.read(address + starts[not is_ascii], min(length, _LONGEST_TEXT) * width)
        return raw.decode({1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width], "replace")

    @property
    def items_offset(self) -> int:
        return 32 if self.version >= (3, 14) else 24

    def items(self, address: int, most: int) -> list[int]:
        """A tuple's items, if it has no more than `most`."""
        self._expect(address, _TUPLE)
        count = self._objects.number("q", address + _SIZE)
        if not 0 <= count <= most:
            raise Unavailable(f"the tuple at {address:#x} has {count} items")
        return list(self.words(address + self.items_offset, 8 * count))

    def number(self, address: int) -> float:
        """An int, a bool or a float."""
        name = self.type_name(address)
        if name in ("float", "float64"):
            return float(struct.unpack("<d", self._objects.read(address + _SIZE, 8))[0])
        self._expect(address, _INT)
        size = self._objects.number("q", address + _SIZE)
        count, sign = abs(size), -1 if size < 0 else 1
        if self.version >= (3, 12):
            count, sign = size >> 3, 1 - (size & 3)
        if not 0 <= count <= 3:
            raise Unavailable(f"the integer at {address:#x} is too large")
        digits = struct.unpack(f"<{count}I", self._objects.read(address + 24, 4 * count))
        value = sign * sum(int(digit) << 30 * place for place, digit in enumerate(digits))
        return bool(value) if name == "bool" else value

    def tensor_impl(self, address: int) -> int:
        """The TensorImpl behind a torch.Tensor. Older releases keep a flag before the pointer."""
        self._flags(address)
        for offset in (16, 24):
            with suppress(Unavailable):
                impl = self._objects.pointer(address + offset)
                decode.impl_class(self._objects, impl)
                return impl
        raise Unavailable(f"the Python object is a {self.type_name(address)}, not a tensor")

    def exception(self, address: int) -> tuple[str, str]:
        """An exception's class, and its arguments as text."""
        self._expect(address, _EXCEPTION)
        parts = []
        for item in self.items(self._objects.pointer(address + 24), 16):
            try:
                parts.append(
                    self.text(item) if self._flags(item) & _STR else str(self.number(item))
                )
            except Unavailable:
                parts.append(f"<{self.type_name(item)}>")
        return self.type_name(address), ", ".join(parts)

    def words(self, address: int, size: int) -> Iterator[int]:
        """The words in a range, up to its first unreadable page."""
        end = address + size
        with suppress(Unavailable):
            while address < end and not address % 8:
                count = min(end - address, _PAGE - address % _PAGE)
                yield from struct.unpack(f"<{count // 8}Q", self._objects.read(address, count))
                address += count

    def interpreter(self, runtime: int) -> int:
        """The main interpreter's state, given the address of `_PyRuntime`."""
        return self._interpreter_and_sys(runtime)[0]

    def of_sys(self, runtime: int, name: str) -> int | None:
        """The object `sys.NAME`."""
        return self._interpreter_and_sys(runtime)[1].get(name)

    def _interpreter_and_sys(self, runtime: int) -> tuple[int, dict[str, int]]:
        """The offsets on the way differ in each release, so each step is found by its look.

        The interpreter is both the first and the main one. `sys` is its dict with an excepthook.
        """
        words = list(self.words(runtime, 1024))
        for interpreter in (a for a, b in zip(words, words[1:]) if a == b and a > _PAGE):
            for candidate in self.words(interpreter, 8192):
                if candidate > _PAGE and self.is_dict(candidate):
                    with suppress(Unavailable):
                        entries = self.entries(candidate, _FIRST_ENTRIES)
                        if "__excepthook__" in entries:
                            return interpreter, entries
        raise Unavailable("the interpreter's sys module was not found")

    def main_globals(self, runtime: int) -> int:
        """The dict that holds the global variables of the main script."""
        modules = self.entries(self.of_sys(runtime, "modules") or 0, _FIRST_ENTRIES)
        return self._objects.pointer(modules.get("__main__", 0) + _MODULES_DICT)

    def is_dict(self, address: int) -> bool:
        try:
            return bool(self._flags(address) & _DICT)
        except Unavailable:
            return False

    def entries(self, address: int, most: int = _MOST_ENTRIES) -> dict[str, int]:
        """Of the first `most` entries of a dict, those whose keys are strings."""
        self._expect(address, _DICT)
        keys = self._objects.pointer(address + _KEYS)
        if self.version >= (3, 11):
            index_bits, kind, count = struct.unpack("<9xBB13xq", self._objects.read(keys, 32))
            start, step = keys + 32 + (1 << index_bits), 2 if kind else 3
        else:
            size, count = struct.unpack("<8xq16xq", self._objects.read(keys, 40))
            start, step = keys + 40 + size * (1 if size <= 128 else 2 if size <= 1 << 15 else 4), 3
        words = list(self.words(start, 8 * step * min(count, most)))
        found = {}
        for key, value in zip(words[step - 2 :: step], words[step - 1 :: step]):
            with suppress(Unavailable):
                found[self.text(key)] = value
        return found

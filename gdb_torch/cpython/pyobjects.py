"""Reading CPython's own objects from bytes, on 64-bit builds that have the GIL."""

from __future__ import annotations

import struct
from typing import Iterator

from ..errors import Unavailable
from ..tensors import decode
from ..tensors.objects import Objects

# The offsets of ob_type and ob_size in an object, and of tp_name and tp_flags in a type.
_TYPE, _SIZE, _NAME, _FLAGS = 8, 16, 24, 168
_KEYS, _VALUES = 32, 40  # These are offsets in a dict.
# The bits of tp_flags that say which built-in type a class derives from.
_INT, _TUPLE, _STR, _DICT, _EXCEPTION, _METATYPE = (1 << bit for bit in (24, 26, 28, 29, 30, 31))
_MODULES_DICT = 16
_LONGEST_TEXT, _MOST_ENTRIES, _FIRST_ENTRIES = 1 << 14, 1 << 16, 512
_PAGE = 4096
# The `struct` code of the value that follows the header of each of these objects.
_PLAIN_NUMBERS = {
    "float": "d",
    "numpy.float64": "d",
    "numpy.float32": "f",
    "numpy.int64": "q",
    "numpy.int32": "i",
}


class PyObjects:
    """Reads objects. Each method raises Unavailable if the bytes are not the expected object.

    It keeps the types and the names that it has met, so use it for only one stop.
    """

    def __init__(self, objects: Objects, version: tuple[int, int]) -> None:
        self._objects, self.version = objects, version
        self._flags_of_type: dict[int, int] = {}
        self._names: dict[int, str | None] = {}
        self._interpreters: dict[int, tuple[int, int]] = {}

    @property
    def memory(self) -> Objects:
        return self._objects

    def type_of(self, address: int) -> int:
        """The address of the object's type. This is also the check that there is a live object."""
        references, kind = struct.unpack("<I4xQ", self._objects.read(address, 16))
        if references and not address % 8 and kind not in self._flags_of_type:
            metatype = self._objects.pointer(kind + _TYPE)
            if self._objects.pointer(metatype + _FLAGS) & _METATYPE:
                self._flags_of_type[kind] = self._objects.pointer(kind + _FLAGS)
        if address % 8 or not references or kind not in self._flags_of_type:
            raise Unavailable(f"there is no Python object at {address:#x}")
        return int(kind)

    def _flags(self, address: int) -> int:
        """The flags of the object's type."""
        return self._flags_of_type[self.type_of(address)]

    def _expect(self, address: int, flag: int) -> None:
        if not self._flags(address) & flag:
            raise Unavailable(f"the Python object at {address:#x} is a {self.type_name(address)}")

    def type_name(self, address: int) -> str:
        self._flags(address)
        return self._objects.python_type_name(address, _TYPE, _NAME)

    def class_name(self, address: int) -> str:
        """The name of the class that is itself at this address."""
        self._expect(address, _METATYPE)
        return self._objects.string(self._objects.pointer(address + _NAME)).rpartition(".")[2]

    def text(self, address: int, longest: int = _LONGEST_TEXT) -> str:
        """The value of a str. A very long one is cut off."""
        self._expect(address, _STR)
        length, _, state = struct.unpack("<qqB", self._objects.read(address + _SIZE, 17))
        width, is_compact, is_ascii = state >> 2 & 7, state & 32, state & 64
        if width not in (1, 2, 4) or length < 0:
            raise Unavailable(f"the string at {address:#x} is stored in an unusual way")
        if self.version >= (3, 12):
            header_size = 40 if is_ascii else 56
        else:
            header_size = 48 if is_ascii else 72
        start = address + header_size
        if not is_compact:  # That of a subclass points to its characters.
            start = self._objects.pointer(address + (56 if self.version >= (3, 12) else 72))
        raw = self._objects.read(start, min(length, longest) * width)
        return raw.decode({1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}[width], "replace")

    @property
    def items_offset(self) -> int:
        """Where a tuple's first item lies in it."""
        return 32 if self.version >= (3, 14) else 24

    def items(self, address: int, most: int) -> list[int]:
        """The addresses of a tuple's items. Raises Unavailable if it has more than `most`."""
        self._expect(address, _TUPLE)
        count = self._objects.number("q", address + _SIZE)
        if not 0 <= count <= most:
            raise Unavailable(f"the tuple at {address:#x} has {count} items")
        return list(self.words(address + self.items_offset, 8 * count))

    def number(self, address: int, most_digits: int = 3) -> float:
        """The value of an int, a bool or a float. Python's digits have 30 bits."""
        name = self._objects.string(self._objects.pointer(self.type_of(address) + _NAME))
        if name in _PLAIN_NUMBERS:
            content = self._objects.read(address + _SIZE, 8)
            plain: float = struct.unpack_from(f"<{_PLAIN_NUMBERS[name]}", content)[0]
            return plain
        self._expect(address, _INT)
        size = self._objects.number("q", address + _SIZE)
        if self.version >= (3, 12):  # The low bits are 0 if positive, 1 if zero and 2 if negative.
            count = size >> 3
            sign = 1 - (size & 3)
        else:
            count = abs(size)
            sign = -1 if size < 0 else 1
        if not 0 <= count <= most_digits:
            raise Unavailable(f"the integer at {address:#x} is too large")
        digits = struct.unpack(f"<{count}I", self._objects.read(address + 24, 4 * count))
        value = sign * sum(int(digit) << 30 * place for place, digit in enumerate(digits))
        return bool(value) if name == "bool" else value

    def tensor_impl(self, address: int) -> int:
        """The TensorImpl behind a torch.Tensor. Older releases keep a flag before the pointer."""
        self._flags(address)
        for offset in (16, 24):
            try:
                impl = self._objects.pointer(address + offset)
                decode.impl_class(self._objects, impl)
            except Unavailable:
                continue
            return impl
        raise Unavailable(f"the Python object is a {self.type_name(address)}, not a tensor")

    def exception(self, address: int) -> tuple[str, str]:
        """An exception's class, and its arguments as text."""
        self._expect(address, _EXCEPTION)
        arguments = self.items(self._objects.pointer(address + 24), 16)
        return self.type_name(address), ", ".join(map(self._argument_text, arguments))

    def _argument_text(self, address: int) -> str:
        try:
            if self._flags(address) & _STR:
                return self.text(address)
            return str(self.number(address))
        except Unavailable:
            return f"<{self.type_name(address)}>"

    def words(self, address: int, size: int) -> Iterator[int]:
        """The words in a range, up to its first unreadable page."""
        end = address + size
        while address < end and not address % 8:
            count = min(end - address, _PAGE - address % _PAGE)
            try:
                content = self._objects.read(address, count)
            except Unavailable:
                return
            yield from struct.unpack(f"<{count // 8}Q", content)
            address += count

    def interpreter(self, runtime: int) -> int:
        """The main interpreter's state, given the address of `_PyRuntime`."""
        return self._interpreter_and_sys(runtime)[0]

    def sys_attribute(self, runtime: int, name: str) -> int | None:
        """The address of the object `sys.NAME`, or None if `sys` has no such attribute."""
        return self._entry(self._interpreter_and_sys(runtime)[1], name, _FIRST_ENTRIES)

    def _interpreter_and_sys(self, runtime: int) -> tuple[int, int]:
        if runtime not in self._interpreters:
            self._interpreters[runtime] = self._find_interpreter_and_sys(runtime)
        return self._interpreters[runtime]

    def _find_interpreter_and_sys(self, runtime: int) -> tuple[int, int]:
        """The addresses of the main interpreter's state, and of the dict of its `sys` module.

        The offsets differ in each release, so each step is found by searching. The runtime points
        to the interpreter twice in a row, as the first one and as the main one. Among the
        interpreter's dicts, that of `sys` begins with its name, and has an excepthook.
        """
        words = list(self.words(runtime, 1024))
        for interpreter, following in zip(words, words[1:]):
            if interpreter != following or interpreter <= _PAGE:
                continue
            for candidate in self.words(interpreter, 8192):
                if candidate <= _PAGE or not self.is_dict(candidate):
                    continue
                try:
                    name = self._entry(candidate, "__name__", 1)
                    is_sys = name and self.text(name) == "sys"
                    if is_sys and self._entry(candidate, "__excepthook__", _FIRST_ENTRIES):
                        return interpreter, candidate
                except Unavailable:
                    continue
        raise Unavailable("the interpreter's sys module was not found")

    def main_globals(self, runtime: int) -> int:
        """The dict that holds the global variables of the main script."""
        modules = self.sys_attribute(runtime, "modules") or 0
        return self.module_globals(self._entry(modules, "__main__", _FIRST_ENTRIES) or 0)

    def module_globals(self, module: int) -> int:
        """The dict that holds a module's variables."""
        return self._objects.pointer(module + _MODULES_DICT)

    def is_dict(self, address: int) -> bool:
        try:
            return bool(self._flags(address) & _DICT)
        except Unavailable:
            return False

    def entries(self, address: int, most: int = _MOST_ENTRIES) -> dict[str, int]:
        """The address of each value in a dict whose key is a string, among its first `most`."""
        return self.by_name(self.pairs(address, most))

    def by_name(self, pairs: list[tuple[int, int]]) -> dict[str, int]:
        """The values of those pairs whose key is a string."""
        return {name: value for key, value in pairs if (name := self._name(key)) is not None}

    def _entry(self, address: int, name: str, most: int) -> int | None:
        """One value of `entries`. The keys that follow its own are not read."""
        pairs = self.pairs(address, most)
        return next((value for key, value in pairs if self._name(key) == name), None)

    def _name(self, key: int) -> str | None:
        """The text of a dict's key, or None if it is not a string."""
        if key not in self._names:
            try:
                self._names[key] = self.text(key)
            except Unavailable:
                self._names[key] = None
        return self._names[key]

    def pairs(self, address: int, most: int = _MOST_ENTRIES) -> list[tuple[int, int]]:
        """The addresses of the key and the value of a dict's first `most` entries."""
        self._expect(address, _DICT)
        keys = self._objects.pointer(address + _KEYS)
        return self.pairs_in(keys, self._objects.pointer(address + _VALUES), most)

    def pairs_in(self, keys: int, values: int, most: int = _MOST_ENTRIES) -> list[tuple[int, int]]:
        """As `pairs`, for a table of keys.

        The instances of a class share one table, and each has its own array of `values`. Any other
        table holds its values itself, and `values` is 0.
        """
        # The entries follow a header and a table of indices. Each is a hash, a key and a value.
        entry_words = 3
        if self.version >= (3, 11):
            index_bits, kind, count = struct.unpack("<9xBB13xq", self._objects.read(keys, 32))
            start = keys + 32 + (1 << index_bits)
            if kind:  # A dict whose keys are all strings keeps no hashes.
                entry_words = 2
        else:
            slots, count = struct.unpack("<8xq16xq", self._objects.read(keys, 40))
            start = keys + 40 + slots * _index_size(slots)
        count = min(count, most)
        words = list(self.words(start, 8 * entry_words * count))
        held = words[entry_words - 1 :: entry_words]
        if values and self.version >= (3, 13):  # The array has a header, with its capacity first.
            count = min(count, self._objects.number("B", values))
            held = list(self.words(values + 8, 8 * count))
        elif values:
            held = list(self.words(values, 8 * count))
        every_pair = zip(words[entry_words - 2 :: entry_words], held)
        return [(key, value) for key, value in every_pair if key and value]  # Others are deleted.


def _index_size(slots: int) -> int:
    """The bytes of each index in a dict's hash table, before Python 3.11."""
    if slots <= 128:
        return 1
    return 2 if slots <= 1 << 15 else 4

"""Reading C++ and Python objects from bytes alone: no symbols, no debug info, no calls."""

from __future__ import annotations

import re
import struct
from typing import Callable

from ..errors import Unavailable

_PAGE = 4096
_LONGEST_NAME, _MOST_CLASSES = 1024, 32


class Objects:
    """Typed reads over host memory. Every method raises Unavailable for unreadable memory."""

    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        self.read = read

    def number(self, code: str, address: int) -> int:
        """The integer at `address`, whose type is given as a `struct` code."""
        return int(struct.unpack("<" + code, self.read(address, struct.calcsize(code)))[0])

    def pointer(self, address: int) -> int:
        return self.number("Q", address)

    def text(self, address: int, most: int) -> str:
        """A C string, cut off at about `most` bytes."""
        raw = b""
        while b"\0" not in raw and len(raw) < most:
            at = address + len(raw)
            raw += self.read(at, min(128, _PAGE - at % _PAGE))
        return raw.partition(b"\0")[0].decode(errors="replace")

    def string(self, address: int) -> str:
        """A C string that is a name. Raises Unavailable if it is empty or not printable."""
        text = self.text(address, _LONGEST_NAME)
        if not text or not text.isprintable():
            raise Unavailable(f"there is no name at {address:#x}")
        return text

    def type_info(self, address: int) -> int:
        """The std::type_info of the polymorphic object at `address` (Itanium C++ ABI)."""
        vtable = self.pointer(address)
        offset_to_top, type_info = struct.unpack("<qQ", self.read(vtable - 16, 16))
        if offset_to_top or vtable % 8 or type_info % 8:
            raise Unavailable(f"there is no C++ object at {address:#x}")
        self.pointer(type_info + 8)  # This raises Unavailable unless the type_info is readable.
        return int(type_info)

    def type_name(self, type_info: int) -> str:
        """The mangled name in a std::type_info."""
        return self.string(self.pointer(type_info + 8)).lstrip("*")

    def classes(self, type_info: int) -> dict[str, int]:
        """A class and its non-virtual bases, each with its offset in the object."""
        found: dict[str, int] = {}
        waiting = [(type_info, 0)]
        for _ in range(_MOST_CLASSES):
            if not waiting:
                break
            info, offset = waiting.pop()
            found.setdefault(_class_name(self.type_name(info)), offset)
            kind = self.type_name(self.type_info(info))
            if "__si_class" in kind:
                waiting.append((self.pointer(info + 16), offset))
            elif "__vmi_class" in kind:
                count = min(self.number("I", info + 20), _MOST_CLASSES)
                bases = struct.iter_unpack("<Qq", self.read(info + 24, 16 * count))
                waiting += [(base, offset + (flags >> 8)) for base, flags in bases if not flags & 1]
        return found

    def python_type_name(self, address: int, type_offset: int, name_offset: int) -> str:
        """`type(x).__name__` for the PyObject at `address`."""
        python_type = self.pointer(address + type_offset)
        return self.string(self.pointer(python_type + name_offset)).rpartition(".")[2]


def _class_name(mangled: str) -> str:
    """The qualified name of a class, without template arguments or inline namespaces."""
    parts = name_parts(mangled)
    if "<" in parts:
        parts = parts[: parts.index("<")]
    if mangled.startswith(("St", "NSt")):
        parts.insert(0, "std")
    named = [part for part in parts if not part.startswith(("_GLOBAL__N", "__cxx11"))]
    return "::".join(named) or mangled


def name_parts(mangled: str) -> list[str]:
    """The identifiers in a mangled type name; a "<" marks where template arguments begin."""
    parts = []
    at = 0
    token = re.compile(r"S[0-9A-Z]*_|L[a-z]n?\d+E|(\d+)|(I)")
    while match := token.search(mangled, at):
        at = match.end()
        if match.group(1):
            parts.append(mangled[at : at + int(match.group(1))])
            at += int(match.group(1))
        elif match.group(2):
            parts.append("<")
    return parts

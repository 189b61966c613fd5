"""What a shared library needs and what it offers, from its dynamic tables."""

from __future__ import annotations

import os
import struct
from functools import cached_property
from typing import Iterable, Iterator, NamedTuple

from ..errors import Unavailable
from ..system.binaries import Binary
from .names import Name

_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_GLOBAL = 1
_FILE_SYMBOL = 4
_VERSION_INDEX = 0x7FFF


class _Symbol(NamedTuple):
    name: str
    binding: int
    is_defined: bool


class Version(NamedTuple):
    """A version that one library asks of another, such as GLIBCXX_3.4.32 of libstdc++.so.6."""

    name: str
    library: str


def _text(table: bytes, start: int) -> str:
    return os.fsdecode(table[start : table.find(b"\0", start)])


class Library(Binary):
    """Each table is read when it is first used. A damaged one raises Unavailable."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @cached_property
    def _strings(self) -> bytes:
        return self.content(".dynstr")

    def _rows(self, section: str, layout: str) -> Iterator[tuple[int, ...]]:
        try:
            return struct.iter_unpack(layout, self.content(section))
        except struct.error:
            raise Unavailable(f"{self.path} is damaged") from None

    def _unpack(self, layout: str, table: bytes, start: int) -> tuple[int, ...]:
        try:
            return struct.unpack_from(layout, table, start)
        except struct.error:
            raise Unavailable(f"{self.path} is damaged") from None

    def _dynamic(self, wanted: int) -> list[str]:
        rows = self._rows(".dynamic", "<qQ")
        return [_text(self._strings, value) for tag, value in rows if tag == wanted]

    @cached_property
    def needed(self) -> list[str]:
        """The names of the libraries that it was linked to."""
        return self._dynamic(_NEEDED)

    @cached_property
    def soname(self) -> str:
        """The name by which other libraries ask for it."""
        return next(iter(self._dynamic(_SONAME)), self.name)

    def _folders(self, tag: int) -> list[str]:
        origin = os.path.dirname(self.path)
        listed = ":".join(self._dynamic(tag)).replace("${ORIGIN}", "$ORIGIN")
        return [folder.replace("$ORIGIN", origin) for folder in listed.split(":") if folder]

    @property
    def rpath(self) -> list[str]:
        """The folders that are searched before LD_LIBRARY_PATH, for its dependencies' needs too."""
        return [] if self.runpath else self._folders(_RPATH)

    @property
    def runpath(self) -> list[str]:
        """The folders that are searched after LD_LIBRARY_PATH."""
        return self._folders(_RUNPATH)

    def _symbols(self, section: str, strings: bytes) -> list[_Symbol]:
        return [
            _Symbol(_text(strings, start), info >> 4, place != 0 and info & 15 != _FILE_SYMBOL)
            for start, info, place in self._rows(section, "<IBxH16x")
        ]

    @cached_property
    def _dynamic_symbols(self) -> list[_Symbol]:
        return self._symbols(".dynsym", self._strings)

    @cached_property
    def exported(self) -> set[str]:
        """The symbols that other libraries can use."""
        return {symbol.name for symbol in self._dynamic_symbols if symbol.is_defined}

    @cached_property
    def strong(self) -> set[str]:
        """The exported symbols, without the inline functions and templates that headers bring."""
        defined = (symbol for symbol in self._dynamic_symbols if symbol.is_defined)
        return {symbol.name for symbol in defined if symbol.binding == _GLOBAL}

    @cached_property
    def undefined(self) -> list[str]:
        """The symbols that it cannot be loaded without."""
        wanted = (symbol for symbol in self._dynamic_symbols if not symbol.is_defined)
        return [symbol.name for symbol in wanted if symbol.binding == _GLOBAL]

    @cached_property
    def defined(self) -> set[str]:
        """The exported symbols and, unless it is stripped, the private ones."""
        everything = self._symbols(".symtab", self.content(".strtab"))
        # The compiler's partial copies of a function have suffixes, such as ".cold".
        private = {symbol.name.partition(".")[0] for symbol in everything if symbol.is_defined}
        return self.exported | private

    def exports(self, symbol: str) -> bool:
        """This is quicker than `exported` for a large library that lacks the symbol."""
        return os.fsencode(symbol) + b"\0" in self._strings and symbol in self.exported

    def hides(self, symbol: str) -> bool:
        """Whether it defines the symbol, but does not export it."""
        if self.exports(symbol) or not self.mentions(os.fsencode(symbol) + b"\0", ".strtab"):
            return False
        return symbol in self.defined

    def has_code_in(self, scope: str) -> bool:
        """Whether it exports something of that namespace or class that is not from a header."""
        names = containing(scope.split("::"), self.strong)
        return any(name.scope == scope or name.scope.startswith(f"{scope}::") for name in names)

    @property
    def init_functions(self) -> list[str]:
        """The functions through which Python can import it."""
        if b"PyInit_" not in self._strings:
            return []
        return sorted(symbol for symbol in self.exported if symbol.startswith("PyInit_"))

    @property
    def has_only_new_abi(self) -> bool:
        """Whether it uses the C++11 ABI's types, and shows no sign of the old std::string."""
        has_old = b"_ZNSs" in self._strings or b"_ZNKSs" in self._strings
        return b"cxx11" in self._strings and not has_old

    @cached_property
    def offered_versions(self) -> list[str]:
        """The symbol versions that it defines."""
        table, names, at = self.content(".gnu.version_d"), [], 0
        while at < len(table):
            first, following = self._unpack("<12xII", table, at)
            names.append(_text(self._strings, self._unpack("<I", table, at + first)[0]))
            at += following or len(table)
        return names

    @cached_property
    def needed_versions(self) -> dict[int, Version]:
        """The versions that it asks of other libraries, by their indices."""
        table, versions, at = self.content(".gnu.version_r"), {}, 0
        while at < len(table):
            count, file, first, following = self._unpack("<2xHIII", table, at)
            entry = at + first
            for _ in range(count):
                index, name, step = self._unpack("<6xHII", table, entry)
                versions[index] = Version(_text(self._strings, name), _text(self._strings, file))
                entry += step
            at += following or len(table)
        return versions

    def version_of(self, symbol: str) -> Version | None:
        """The version of an undefined symbol, which tells which library had it at link time."""
        for each, (index,) in zip(self._dynamic_symbols, self._rows(".gnu.version", "<H")):
            if each.name == symbol:
                return self.needed_versions.get(index & _VERSION_INDEX)
        return None


def containing(words: list[str], symbols: Iterable[str]) -> Iterator[Name]:
    """The symbols that contain all the words, in order of their names. Only these are demangled."""
    remaining = list(symbols)
    for word in words:
        remaining = [symbol for symbol in remaining if word in symbol]
    return map(Name, sorted(remaining))


def namesakes(wanted: Name, symbols: Iterable[str]) -> list[Name]:
    """The symbols with the same qualified name, whatever their parameters or template arguments."""
    return [
        name
        for name in containing(wanted.words, symbols)
        if (name.qualified, name.special) == (wanted.qualified, wanted.special)
    ]

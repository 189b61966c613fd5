"""Finds what a loaded library exports, from its image in memory, as the dynamic linker does."""

from __future__ import annotations

import struct

from ..errors import Unavailable
from ..system import elf, log
from ..tensors.objects import Objects
from .regions import Region

_DYNAMIC = 2  # The kind of segment.
_NAMES, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5  # The tags of its entries.
_SYMBOL = struct.Struct("<IxxHQ8x")  # Its name, its section and its value.
_LONGEST_CHAIN = 4096


class Exports:
    def __init__(self, memory: Objects, mappings: list[Region], executable: str) -> None:
        """The executable comes first, because it may have its own copy of a library's variable."""
        self._images = []
        for region in sorted(mappings, key=lambda each: each.path != executable):
            is_code = ".so" in region.path or region.path == executable
            if is_code and region.readable and not region.offset:
                with log.expected(Unavailable):
                    self._images.append(_Image(memory, region.start))

    def address_of(self, name: str) -> int | None:
        for image in self._images:
            with log.expected(Unavailable):
                if address := image.address_of(name):
                    return address
        return None


class _Image:
    def __init__(self, memory: Objects, start: int) -> None:
        segments = elf.segments(lambda at, size: memory.read(start + at, size))
        first = min((each.address for each in segments if each.kind == elf.LOAD), default=0)
        self._memory, self._bias = memory, start - first
        entries = {}
        for segment in segments:
            if segment.kind == _DYNAMIC:
                content = memory.read(self._bias + segment.address, segment.memory_size // 16 * 16)
                entries = dict(struct.iter_unpack("<QQ", content))
        if not entries.keys() >= {_NAMES, _SYMBOLS, _GNU_HASH}:
            raise Unavailable(f"the file at {start:#x} has no table of exports")
        # The dynamic linker has added the bias to these addresses, unless they are read-only.
        tables = (entries[tag] for tag in (_NAMES, _SYMBOLS, _GNU_HASH))
        self._names, self._symbols, self._hashes = (
            address if address >= start else address + self._bias for address in tables
        )

    def address_of(self, name: str) -> int | None:
        memory, wanted = self._memory, _hash(name)
        bucket_count, first, filter_words = struct.unpack("<III", memory.read(self._hashes, 12))
        if not bucket_count:
            return None
        buckets = self._hashes + 16 + 8 * filter_words
        start = memory.number("I", buckets + 4 * (wanted % bucket_count))
        for index in range(start, start + _LONGEST_CHAIN) if start >= first else ():
            link = memory.number("I", buckets + 4 * (bucket_count + index - first))
            if link | 1 == wanted | 1:
                entry = memory.read(self._symbols + _SYMBOL.size * index, _SYMBOL.size)
                name_at, section, value = _SYMBOL.unpack(entry)
                if section and memory.text(self._names + name_at, len(name) + 1) == name:
                    return int(self._bias + value)
            if link & 1:  # This ends the chain.
                break
        return None


def _hash(name: str) -> int:
    value = 5381
    for byte in name.encode():
        value = (33 * value + byte) % 2**32
    return value

"""The few facts about 64-bit little-endian ELF images that the debugger side needs.

It works through a `read(position, size)` function, so that an image in a process's memory is read
like one on disk.
"""

from __future__ import annotations

import hashlib
import os
import struct
from typing import Callable, Iterator, NamedTuple

from ..errors import Unavailable

Read = Callable[[int, int], bytes]

LOAD, NOTE = 1, 4
WRITABLE, READABLE = 2, 4
CORE_FILE = 4
_BUILD_ID_NOTE, _MAPPED_FILES_NOTE = 3, 0x46494C45
_MANY_SEGMENTS = 0xFFFF


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


def file_reader(path: str | os.PathLike[str]) -> Read:
    """A `read` function for a file. It raises Unavailable unless it gets all the bytes."""

    def read(position: int, size: int) -> bytes:
        try:
            with open(path, "rb") as file:
                file.seek(position)
                content = file.read(size)
        except OSError as error:
            raise Unavailable(f"cannot read {path}: {error.strerror}") from None
        if len(content) < size:
            raise Unavailable(f"{path} is truncated")
        return content

    return read


def type_and_machine(read: Read) -> tuple[int, int]:
    """The header's `e_type`, such as CORE_FILE, and its `e_machine`."""
    file_type, machine = struct.unpack("<HH", read(16, 4))
    return file_type, machine


def segments(read: Read) -> list[Segment]:
    """The program headers. Raises Unavailable for anything but a supported ELF image."""
    header = read(0, 64)
    if header[:6] != b"\x7fELF\x02\x01":
        raise Unavailable("not a 64-bit little-endian ELF image")
    table, section_table = struct.unpack_from("<QQ", header, 32)
    (count,) = struct.unpack_from("<H", header, 56)
    if count == _MANY_SEGMENTS:  # The real count is in the first section header.
        (count,) = struct.unpack("<I", read(section_table + 44, 4))
    return [Segment(*row) for row in struct.iter_unpack("<IIQQ8xQQ8x", read(table, 56 * count))]


def identity(read: Read, loaded: bool = False) -> str:
    """The image's build id or, for one linked without an id, a digest of its first page.

    `loaded` says that `read` gives the image as it is mapped in a process, not as it is on disk.
    """
    for segment in segments(read):
        if segment.kind == NOTE:
            position = segment.address if loaded else segment.offset
            for kind, owner, content in _notes(read(position, min(segment.file_size, 4096))):
                if (kind, owner) == (_BUILD_ID_NOTE, b"GNU\0"):
                    return content.hex()
    return hashlib.sha256(read(0, 4096)).hexdigest()[:40]


def _notes(notes: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The kind, the owner's name and the content of each note in a segment."""
    at = 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, at)
        start = at + 12 + (name_size + 3) // 4 * 4
        yield kind, notes[at + 12 : at + 12 + name_size], notes[start : start + size]
        at = start + (size + 3) // 4 * 4


def mapped_files(read: Read) -> list[tuple[int, int, int, str]]:
    """The start, the end, the offset in its file and the path of each mapping that a core lists."""
    for segment in segments(read):
        notes = read(segment.offset, segment.file_size) if segment.kind == NOTE else b""
        for kind, _, content in _notes(notes):
            if kind == _MAPPED_FILES_NOTE and len(content) >= 16:
                count, page = struct.unpack_from("<QQ", content)
                table_end = 16 + 24 * min(count, (len(content) - 16) // 24)
                table = struct.iter_unpack("<QQQ", content[16:table_end])
                names = map(os.fsdecode, content[table_end:].split(b"\0"))
                return [(low, high, at * page, name) for (low, high, at), name in zip(table, names)]
    return []


def sections(read: Read) -> dict[str, range]:
    """Where each section's bytes are in the file."""
    segments(read)  # Checks the header.
    table, count, names_index = struct.unpack("<Q12xHH", read(40, 24))
    rows = list(struct.iter_unpack("<I20xQQ24x", read(table, 64 * count)))
    names = read(*rows[names_index][1:]) if rows else b""
    return {
        names[name : names.index(b"\0", name)].decode(errors="replace"): range(start, start + size)
        for name, start, size in rows
    }

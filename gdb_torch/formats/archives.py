"""The members of a zip file, as torch.save and numpy.savez write them."""

from __future__ import annotations

import struct
import zipfile
import zlib
from contextlib import contextmanager
from functools import lru_cache
from typing import Iterator

from .source import LARGEST_HEADER, Damaged, Source

_MOST_UNPACKED = 256 << 20  # Bytes.
_LARGEST_VERIFIED = 64 << 20  # The checksums of a larger file would take too long.
_MOST_MEMBERS = 20_000

MARK = b"PK\3\4"


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turns the many errors that zipfile raises for a bad file into Damaged."""
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        ValueError,
        RuntimeError,
        struct.error,
    ) as error:
        raise Damaged(f"its zip structure is truncated or damaged ({error})") from None


def open_archive(source: Source) -> Archive:
    """The file as a zip archive. Its directory is read once, however many formats ask."""
    if source.archive is None:
        source.archive = Archive(source)
    archive: Archive = source.archive
    return archive


def member_names(source: Source, suffix: str) -> list[str]:
    """The names that end with the suffix. A file that is not a zip file has none."""
    if not source.head.startswith(MARK):
        return []
    return [name for name in open_archive(source).members if name.endswith(suffix)]


class Archive:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._unpacked = lru_cache(maxsize=None)(self._unpack)
        self.place = lru_cache(maxsize=None)(self._place)
        tail = source.bytes(max(0, source.size - 22), min(22, source.size))
        if (
            tail[:4] == b"PK\5\6"
            and _MOST_MEMBERS * 128 < struct.unpack_from("<I", tail, 12)[0] < 2**32 - 1
        ):
            raise Damaged(f"it has more than the {_MOST_MEMBERS:,} members that are read")
        with _reporting_damage():
            self._zip = zipfile.ZipFile(source.file)
        self.members = {member.filename: member for member in self._zip.infolist()}
        packed = [member for member in self.members.values() if member.compress_type]
        if any(member.compress_type != zipfile.ZIP_DEFLATED for member in packed):
            raise Damaged("it is compressed by a method that torch and NumPy do not use")
        if sum(member.file_size for member in packed) > _MOST_UNPACKED:
            raise Damaged(
                f"it would unpack to more than {_MOST_UNPACKED >> 20} MiB; store it unpacked"
            )

    def content(self, name: str, most: int = LARGEST_HEADER) -> bytes:
        member = self.members[name]
        if member.file_size > most:
            raise Damaged(f"its index is larger than {most >> 20} MiB")
        space, start, size = self.place(name)
        return self._source.reader()(space, start, size)

    def _place(self, name: str) -> tuple[str, int, int]:
        """Where a member's bytes are. A compressed member is unpacked when it is first read."""
        if name not in self.members:
            raise Damaged(f"it lacks its member {name[:60]}")
        member = self.members[name]
        if member.compress_type:
            space = self._source.add_space(lambda at, n: self._unpacked(name)[at : at + n])
            return space, 0, member.file_size
        if member.header_offset < 0:
            raise Damaged("its zip structure is damaged")
        mark, *lengths = struct.unpack("<4s22xHH", self._source.bytes(member.header_offset, 30))
        start = member.header_offset + 30 + sum(lengths)
        self._source.expect(start + member.file_size)
        is_checked = self._source.size <= _LARGEST_VERIFIED and member.CRC  # torch may leave it 0.
        if mark != MARK or (
            is_checked and zlib.crc32(self._source.bytes(start, member.file_size)) != member.CRC
        ):
            raise Damaged(f"its member {name[:60]} fails its checksum")
        return self._source.space, start, member.file_size

    def _unpack(self, name: str) -> bytes:
        member = self.members[name]
        with _reporting_damage(), self._zip.open(member) as file:
            content = file.read(member.file_size)
        if len(content) != member.file_size:
            raise Damaged(f"its member {name[:60]} is shorter than it promises")
        return content

"""How a program's address space is mapped."""

from __future__ import annotations

import bisect
import os
import re
from typing import NamedTuple

_PROC_LINE = re.compile(r"^(\w+)-(\w+) (..)\S+ (\w+) \S+ \d+ *(.*)$", re.MULTILINE)


class Region(NamedTuple):
    """A range of the program's addresses, and the file that is mapped there, if any."""

    start: int
    end: int
    readable: bool  # Whether reading it as host memory gives what the program would see.
    path: str = ""
    offset: int = 0
    writable: bool = False


def parse(maps: bytes) -> list[Region]:
    """The regions in the content of /proc/PID/maps."""
    return [from_words(*row) for row in _PROC_LINE.findall(os.fsdecode(maps))]


def from_words(start: str, end: str, access: str, offset: str, path: str) -> Region:
    """The numbers are hexadecimal, and `access` is such as "rw"."""
    is_readable = not access.startswith("-") and not path.startswith("/dev/nvidia")
    return Region(int(start, 16), int(end, 16), is_readable, path, int(offset, 16), "w" in access)


def holding(regions: list[Region], address: int) -> Region | None:
    """The region that has the address. `regions` must be sorted."""
    following = bisect.bisect(regions, (address + 1,))
    if following and address < regions[following - 1].end:
        return regions[following - 1]
    return None


def covers(regions: list[Region], address: int, size: int) -> bool:
    """Whether neighbouring readable regions cover the whole range. `regions` must be sorted."""
    end = address + size
    first = max(0, bisect.bisect(regions, (address + 1,)) - 1)
    for index in range(first, len(regions)):
        region = regions[index]
        if not (region.readable and region.start <= address < region.end):
            return False
        if end <= region.end:
            return True
        address = region.end
    return False


def library(regions: list[Region], name: str) -> Region | None:
    """The first mapping of the loaded library with this file name."""
    pattern = re.compile(rf"/{re.escape(name)}(\.[\d.]+)?( \(deleted\))?$")
    return next((r for r in regions if not r.offset and pattern.search(r.path)), None)


def with_objects(regions: list[Region]) -> list[Region]:
    """Those that the program's objects can be in."""
    return [r for r in regions if r.readable and r.writable and not r.path.startswith("/")]

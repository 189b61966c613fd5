"""What is being debugged, and how its address space is mapped."""

from __future__ import annotations

import bisect
import os
import re
from contextlib import suppress
from typing import NamedTuple

import gdb

from ...errors import Unavailable
from ...system import elf
from ..gdbapi import caches


class Region(NamedTuple):
    start: int
    end: int
    readable: bool  # Whether reading it as host memory gives what the program would see.
    path: str = ""
    offset: int = 0
    writable: bool = False


def _connection() -> str:
    connection = gdb.selected_inferior().connection
    return connection.type if connection else ""


def is_core() -> bool:
    return "core" in _connection()


def is_live() -> bool:
    return bool(gdb.selected_inferior().pid) and not is_core()


def has_host() -> bool:
    """Whether there are host threads, which a GPU core alone lacks."""
    return is_live() or bool(core_file())


def is_local() -> bool:
    """Whether the program is a running process of this machine."""
    return is_live() and _connection().startswith("native")


def environment() -> dict[str, str]:
    """The environment that the program started with, or else the debugger's."""
    if is_local():
        try:
            with open(f"/proc/{gdb.selected_inferior().pid}/environ", "rb") as file:
                entries = os.fsdecode(file.read()).split("\0")
            return dict(entry.split("=", 1) for entry in entries if "=" in entry[1:])
        except OSError:
            pass
    return dict(os.environ)


def interpreter() -> str | None:
    """The program, if it is Python, by the path that selects its virtual environment."""
    program = gdb.selected_inferior().progspace.filename
    if not program or not os.path.basename(program).startswith("python"):
        return None
    if is_local():  # After an exec the debugger knows only the real path, outside the environment.
        try:
            with open(f"/proc/{gdb.selected_inferior().pid}/cmdline", "rb") as file:
                called = os.fsdecode(file.read().partition(b"\0")[0])
            if os.path.isabs(called) and os.path.samefile(called, program):
                return called
        except OSError:
            pass
    return os.path.abspath(gdb.objfiles()[0].username or program)


_PROC_LINE = re.compile(r"^(\w+)-(\w+) (..)\S+ (\w+) \S+ \d+ *(.*)$", re.MULTILINE)
_GDB_LINE = re.compile(
    r"^ *(0x\w+) +(0x\w+) +0x\w+ +(0x\w+)(?: +([r-][w-])[x-][ps])? *(.*?) *$", re.MULTILINE
)


@caches.per_stop
def mappings() -> list[Region]:
    """The process's mappings in order. A core file lists only those of files."""
    try:
        if is_local():
            with open(f"/proc/{gdb.selected_inferior().pid}/maps", "rb") as file:
                rows = _PROC_LINE.findall(os.fsdecode(file.read()))
        else:
            listed = _GDB_LINE.findall(gdb.execute("info proc mappings", to_string=True))
            rows = [(start, end, access, at, path) for start, end, at, access, path in listed]
    except (OSError, gdb.error):
        return []
    return [
        Region(
            int(start, 16),
            int(end, 16),
            not access.startswith("-") and not path.startswith("/dev/nvidia"),
            path,
            int(offset, 16),
            "w" in access,
        )
        for start, end, access, offset, path in rows
    ]


@caches.per_process
def core_file() -> str | None:
    """The path of the host's core file, if one is open."""
    for path in re.findall(r"`(.*)',\s+file type", gdb.execute("info files", to_string=True)):
        with suppress(Unavailable):
            if elf.file_reader(path)(16, 4) in (b"\4\0\x3e\0", b"\4\0\xb7\0"):  # x86-64, AArch64.
                return str(path)
    return None


@caches.per_process
def _core_regions() -> list[Region]:
    """The parts of a core file that hold memory. gdb reads the other parts as zeros."""
    path = core_file()
    with suppress(Unavailable):
        if path:
            size = os.path.getsize(path)
            return sorted(
                Region(
                    part.address,
                    part.address + max(0, min(part.file_size, size - part.offset)),
                    bool(part.flags & elf.READABLE),
                    writable=bool(part.flags & 2),
                )
                for part in elf.segments(elf.file_reader(path))
                if part.kind == elf.LOAD
            )
    return []


def writable() -> list[Region]:
    """The memory that the program's objects can be in."""
    regions = _core_regions() if is_core() else mappings()
    return [r for r in regions if r.readable and r.writable and not r.path.startswith("/")]


def is_host_memory(address: int, size: int) -> bool:
    """Whether the range holds the program's own bytes.

    The CUDA driver reserves each device address on the host too, with no access rights. The
    debugger can read such a reservation, and gets zeros with no error.
    """
    if is_core():
        return _covers(_core_regions(), address, size)
    if _covers(mappings(), address, size):
        return True
    caches.forget_stop()  # In a breakpoint's condition the program has run with no stop event.
    return _covers(mappings(), address, size)


def _covers(regions: list[Region], address: int, size: int) -> bool:
    end = address + size
    for index in range(max(0, bisect.bisect(regions, (address + 1,)) - 1), len(regions)):
        region = regions[index]
        if not (region.readable and region.start <= address < region.end):
            return False
        if end <= region.end:
            return True
        address = region.end
    return False


def library(name: str) -> Region | None:
    """The first mapping of the loaded library with this file name."""
    pattern = re.compile(rf"/{re.escape(name)}(\.[\d.]+)?( \(deleted\))?$")
    return next((r for r in mappings() if not r.offset and pattern.search(r.path)), None)

"""What is being debugged, and how its address space is mapped."""

from __future__ import annotations

import os
import re

import gdb

from ...errors import Unavailable
from ...program import regions
from ...program.regions import Region
from ...system import elf, log, procfs
from ..gdbapi import caches
from . import x86_64


def _connection() -> str:
    connection = gdb.selected_inferior().connection
    return connection.type if connection else ""


def is_core() -> bool:
    return "core" in _connection()


def is_live() -> bool:
    """Whether there is a running process, here or on a remote machine."""
    return bool(gdb.selected_inferior().pid) and not is_core()


def has_host() -> bool:
    """Whether there are host threads, which a GPU core alone lacks."""
    return is_live() or bool(core_file())


def is_local() -> bool:
    """Whether the program is a running process of this machine."""
    return is_live() and _connection().startswith("native")


def environment() -> dict[str, str]:
    """The environment that the program started with, or else the debugger's."""
    pid = gdb.selected_inferior().pid
    if is_local() and os.access(f"/proc/{pid}/environ", os.R_OK):
        return procfs.environment(pid)
    return dict(os.environ)


def is_deciding_to_stop() -> bool:
    """In a breakpoint's condition, for one. No event tells when the program goes on from there."""
    thread = gdb.selected_thread()
    return bool(thread and thread.is_valid() and thread.is_running())


def launches_block() -> bool:
    return environment().get("CUDA_LAUNCH_BLOCKING") == "1"


def interpreter() -> str | None:
    """The program, if it is Python, by the path that selects its virtual environment."""
    program = gdb.selected_inferior().progspace.filename
    if not program or not os.path.basename(program).startswith("python"):
        return None
    if is_local():  # After an exec the debugger knows only the real path, outside the environment.
        with log.expected(OSError):
            with open(f"/proc/{gdb.selected_inferior().pid}/cmdline", "rb") as file:
                called = os.fsdecode(file.read().partition(b"\0")[0])
            if os.path.isabs(called) and os.path.samefile(called, program):
                return called
    return os.path.abspath(gdb.objfiles()[0].username or program)


_GDB_LINE = re.compile(
    r"^ *(0x\w+) +(0x\w+) +0x\w+ +(0x\w+)(?: +([r-][w-])[x-][ps])? *(.*?) *$", re.MULTILINE
)


@caches.per_stop
def mappings() -> list[Region]:
    """The process's mappings in order. A core file lists only those of files."""
    core = core_file() if is_core() else None
    if core:  # The debugger lists none while a kernel of a GPU core has the focus.
        with log.expected(Unavailable):
            files = elf.mapped_files(elf.file_reader(core))
            return [
                Region(start, end, not path.startswith("/dev/nvidia"), path, offset)
                for start, end, offset, path in sorted(files)
            ]
    try:
        if is_local():
            with open(f"/proc/{gdb.selected_inferior().pid}/maps", "rb") as file:
                return regions.parse(file.read())
        listed = _GDB_LINE.findall(gdb.execute("info proc mappings", to_string=True))
    except (OSError, gdb.error) as error:
        log.logger.debug("the mappings cannot be read: %r", error)
        return []
    return [
        regions.from_words(start, end, access, at, path) for start, end, at, access, path in listed
    ]


@caches.per_process
def core_file() -> str | None:
    """The path of the host's core file, if one is open."""
    for path in re.findall(r"`(.*)',\s+file type", gdb.execute("info files", to_string=True)):
        try:
            file_type, machine = elf.type_and_machine(elf.file_reader(path))
        except Unavailable:
            continue
        if file_type == elf.CORE_FILE and machine in x86_64.ELF_MACHINES:  # It is not a GPU's core.
            return str(path)
    return None


@caches.per_process
def _core_regions() -> list[Region]:
    """The parts of a core file that hold memory. gdb reads the other parts as zeros."""
    path = core_file()
    if path is None:
        return []
    segments = []
    with log.expected(Unavailable):
        segments = elf.segments(elf.file_reader(path))
    file_size = os.path.getsize(path)
    found = []
    for part in segments:
        if part.kind == elf.LOAD:
            saved = max(0, min(part.file_size, file_size - part.offset))  # It may be truncated.
            is_readable = bool(part.flags & elf.READABLE)
            is_writable = bool(part.flags & elf.WRITABLE)
            end = part.address + saved
            found.append(Region(part.address, end, is_readable, writable=is_writable))
    return sorted(found)


def saved_access(address: int) -> tuple[bool, bool] | None:
    """Whether the address was readable and writable, or None if the core file does not say."""
    path = core_file()
    for part in elf.segments(elf.file_reader(path)) if path else ():
        if part.kind == elf.LOAD and 0 <= address - part.address < part.memory_size:
            return bool(part.flags & elf.READABLE), bool(part.flags & elf.WRITABLE)
    return None


def writable() -> list[Region]:
    """The memory that the program's objects can be in."""
    return regions.with_objects(_core_regions() if is_core() else mappings())


def is_host_memory(address: int, size: int) -> bool:
    """Whether the range holds the program's own bytes.

    The CUDA driver reserves each device address on the host too, with no access rights. The
    debugger can read such a reservation, and gets zeros with no error.
    """
    if is_core():
        return regions.covers(_core_regions(), address, size)
    if regions.covers(mappings(), address, size):
        return True
    caches.forget_stop()  # In a breakpoint's condition the program has run with no stop event.
    return regions.covers(mappings(), address, size)


def library(name: str) -> Region | None:
    """The first mapping of the loaded library with this file name."""
    return regions.library(mappings(), name)

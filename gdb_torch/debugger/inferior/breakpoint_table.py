"""Writes the table of the breakpoints that the program looks for itself."""

from __future__ import annotations

import os

import gdb

from ...agent import breakpoints_abi
from ...agent.breakpoints_abi import Breakpoint, Breakpoints, PlaceKind
from ...agent.places import Place
from ...program.exports import Exports
from ...system import log
from . import memory, process

AGENT = "libgdb_torch_agent.so"
LIBRARIES = ("libgdb_torch_agent_early.so", AGENT)  # Each has a table.
_IN_PYTHON = (PlaceKind.LINE, PlaceKind.NEXT_LINE, PlaceKind.MODULE)


def entry_for(place: Place, thread: int = 0, depth: int = 0) -> Breakpoint:
    text = os.fsencode(place.text)
    return Breakpoint(place.kind, place.first_line, place.last_line, 0, thread, depth, text)


def write(entries: dict[int, Breakpoint]) -> None:
    """`entries` has each by its position. A program with no table yet is left alone."""
    for name in LIBRARIES if process.is_live() else ():
        library = process.library(name)
        exports = Exports(memory.objects, [library] if library else [], "")
        if address := exports.address_of(breakpoints_abi.SYMBOL):
            with log.expected(gdb.error):  # The program may have just been killed.
                _write_at(address, entries)


def _write_at(address: int, entries: dict[int, Breakpoint]) -> None:
    old = Breakpoints.read(memory.objects.read, address)
    new = Breakpoints(bool(entries), old.python_version)
    for position, entry in entries.items():
        new.each[position] = entry  # type: ignore[index]
    if _for_python(new) != _for_python(old):
        new.python_version += 1
    if bytes(new) != bytes(old):
        gdb.selected_inferior().write_memory(address, bytes(new))


def _for_python(table: Breakpoints) -> list[object]:
    return [
        (position, each.text, each.first_line)
        for position, each in enumerate(table.each)
        if each.kind in _IN_PYTHON
    ]

"""Breakpoints on all the user's own C++ functions, for a step into whichever is called next."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

import gdb

from ...failures import stacks
from ...system import log
from . import symbols

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")


@contextmanager
def stopping() -> Iterator[list[gdb.Breakpoint]]:
    """They are hidden and silent, and only for the selected thread."""
    made = []
    try:
        for file, line in sorted(_first_lines()):
            with log.expected(gdb.error):
                made.append(gdb.Breakpoint(source=file, line=line, internal=True))
                made[-1].silent, made[-1].thread = True, gdb.selected_thread().global_num
        yield made
    finally:
        for each in made:
            each.delete()


def _first_lines() -> set[tuple[str, int]]:
    """A lambda has no line of its own, so the line of its first instruction stands for it."""
    found = set()
    for source in _users_sources():
        for entry in source.linetable():
            with log.expected(RuntimeError):  # No block has that address.
                block = _function_at(entry.pc)
                function = block.function if block else None
                if block and block.start == entry.pc and function and not function.line:
                    found.add((source.fullname(), entry.line))
                elif function and function.symtab and function.symtab.filename == source.filename:
                    found.add((source.fullname(), function.line))
    return {(file, line) for file, line in found if line}


def _function_at(address: int) -> gdb.Block | None:
    block: gdb.Block | None = gdb.block_for_pc(address)
    while block and not block.function:
        block = block.superblock
    return block


def _users_sources() -> Iterator[gdb.Symtab]:
    built = [each for each in symbols.extensions() if each.has_debug_info]
    for name in {name for each in built for name in each.source_names()}:
        with log.expected(gdb.error):
            lines = gdb.decode_line(f"{name}:1")[1] if name.endswith(_SOURCES) else None
            for source in (each.symtab for each in lines or () if each.symtab):
                library = source.objfile.filename or ""
                if stacks.Frame(stacks.NATIVE, "", source.fullname(), library=library).is_users:
                    yield source

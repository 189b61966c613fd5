"""Adds gdb-torch to the running debugger. Importing other modules registers nothing."""

from __future__ import annotations

from contextlib import suppress

import gdb

from . import commands, printers
from .diagnosis import build_hints, launches, throws
from .functions import convenience, xmethods
from .gdbapi import caches, settings
from .inferior import lazy_symbols, worker
from .session import internal_stops, missed_breakpoints, why

_installed = False


def install() -> None:
    """Safe to repeat. The commands are defined anew, in case another script took their names."""
    global _installed
    if not hasattr(gdb, "with_parameter"):  # New in gdb 12.
        gdb.write(f"gdb-torch needs gdb 12.1 or newer, and this is {gdb.VERSION}\n", gdb.STDERR)
        return
    commands.register()
    convenience.register()
    if not _installed:
        _installed = True
        _allow_any_path()
        settings.register()
        caches.register()
        internal_stops.register()
        printers.register()
        xmethods.register()
        worker.register()
        lazy_symbols.register()
        build_hints.register()
        missed_breakpoints.register()
        throws.register()
        launches.register()
        why.register()


def _allow_any_path() -> None:
    """In the C locale the debugger cannot hand a path with an accent to Python."""
    if "auto; currently ANSI_X3.4" in gdb.execute("show host-charset", to_string=True):
        with suppress(gdb.error):  # It knows the sets that iconv lists.
            gdb.execute("set host-charset UTF-8")

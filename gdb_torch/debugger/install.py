"""Adds gdb-torch to the running debugger. Importing other modules registers nothing."""

from __future__ import annotations

import gdb

from ..diagnosis import investigation, out_of_memory, rasterizers
from ..system import log
from . import commands, printers
from .diagnosis import faults, running_kernels
from .diagnosis.out_of_memory import MemoryGatherer
from .functions import convenience, xmethods
from .gdbapi import caches, settings
from .session.state import Session
from .splats import scopes

# A debugger knows more than the program's memory tells, so it has its own way to gather some.
_GATHERERS: dict[str, investigation.Gatherer] = {
    **investigation.GATHERERS,
    "fault": faults.as_evidence,
    "running_kernel": running_kernels.as_evidence,
    out_of_memory.KEY: MemoryGatherer(),
    rasterizers.KEY: scopes.as_evidence,
}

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
        printers.register()
        xmethods.register()
        Session(_GATHERERS).install()


def _allow_any_path() -> None:
    """In the C locale the debugger cannot hand a path with an accent to Python."""
    if "auto; currently ANSI_X3.4" in gdb.execute("show host-charset", to_string=True):
        with log.expected(gdb.error):  # It knows the sets that iconv lists.
            gdb.execute("set host-charset UTF-8")

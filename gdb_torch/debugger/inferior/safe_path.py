"""Adds to the auto-load safe path the scripts of code that is already running in the program."""

from __future__ import annotations

import os

import gdb

from ...errors import Unavailable
from ...system import log
from ...system.binaries import Binary
from ..gdbapi import settings


def allow_scripts_of(libraries: list[str]) -> None:
    """Trust Python's own gdb script, and each of these libraries that carries our helper."""
    if not settings.safe_path.value:
        return
    for library in map(os.path.realpath, libraries):
        if os.path.basename(library).startswith("libpython"):
            _allow(f"{library}-gdb.py")
        elif _has_helper(library):
            _allow(library)


def _has_helper(library: str) -> bool:
    with log.expected(Unavailable):
        return Binary(library).has_helper
    return False


def _allow(path: str) -> None:
    trusted = str(gdb.parameter("auto-load safe-path")).split(os.pathsep)
    is_plain = not set(path) & set(f"*?[$\n{os.pathsep}")  # The safe path holds patterns.
    if is_plain and path not in trusted and os.path.exists(path):
        gdb.execute(f"add-auto-load-safe-path {path}")

"""Adds to the auto-load safe path the scripts of code that is already running in the program."""

from __future__ import annotations

import os
from contextlib import suppress

import gdb

from ...errors import Unavailable
from ...system.binaries import Binary
from ..gdbapi import settings


def allow_scripts_of(libraries: list[str]) -> None:
    if not settings.safe_path.value:
        return
    for library in map(os.path.realpath, libraries):
        if os.path.basename(library).startswith("libpython"):
            _allow(f"{library}-gdb.py")
        else:
            with suppress(Unavailable):
                if Binary(library).has_helper:
                    _allow(library)


def _allow(path: str) -> None:
    trusted = str(gdb.parameter("auto-load safe-path")).split(os.pathsep)
    is_plain = not set(path) & set(f"*?[$\n{os.pathsep}")  # The safe path holds patterns.
    if is_plain and path not in trusted and os.path.exists(path):
        gdb.execute(f"add-auto-load-safe-path {path}")

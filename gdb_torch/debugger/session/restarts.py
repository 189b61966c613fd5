"""Makes a second `run` start the shell script or shim again, and not what that last executed."""

from __future__ import annotations

import os
import shlex
from contextlib import suppress

import gdb

from ..gdbapi import hooks, parameters

_wrapper = ""


def go_through(wrapper: str) -> None:
    global _wrapper
    _wrapper = wrapper
    hooks.before("run", rewind)


def rewind() -> None:
    program = gdb.selected_inferior().progspace.filename or ""
    if os.path.realpath(program) != os.path.realpath(_wrapper):
        with parameters.changed("confirm", False):
            with suppress(gdb.error):
                gdb.execute("kill", to_string=True)
            gdb.execute(f"file {shlex.quote(_wrapper)}", to_string=True)

"""What the commands that draw share."""

from __future__ import annotations

import os
from typing import Any, Callable

import gdb

from ...errors import Error
from ...system import paths, terminal
from ..gdbapi.command import FORCE, JSON, Call, Option

TERMINAL = Option("--terminal", "draw in the terminal: the default there, if no FILE is given")


def show(call: Call, draw: Callable[..., dict[str, Any]], file: str, default: str) -> None:
    """Draw a picture to `file` or in the terminal, and print the command's answer.

    With no file, and no user at a terminal, it goes to the first free name like `default`. `draw`
    is as for `terminal.show`.
    """
    wants_terminal = TERMINAL.flag in call.options
    if wants_terminal and (file or JSON.flag in call.options):
        raise Error("--terminal takes neither a file nor --json")
    is_watched = call.from_tty and os.isatty(1) and JSON.flag not in call.options
    if not (file or wants_terminal or is_watched):
        file = str(paths.unused(default))
    answer = terminal.show(draw, file, FORCE.flag in call.options)
    gdb.flush()
    with open(1, "wb", closefd=False) as screen:  # The debugger's pager miscounts its colours.
        screen.write(answer["picture"].encode())
    call.answer(answer["json"], answer["text"])

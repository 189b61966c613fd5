from __future__ import annotations

from functools import partial

from ..gdbapi.command import FORCE, JSON, Call, command
from ..splats import questions
from . import pictures


@command(
    "splat-show", "[FILE.png] [FIELD=EXPR]...", JSON, FORCE, pictures.TERMINAL, questions.PROFILE
)
def splat_show(call: Call) -> None:
    """Draw the projected Gaussians with the offenders marked, and the load on each tile.

    With neither a file nor a terminal it writes splats.png, or the next free name.

    Example: splat-show /tmp/frame.png
    """
    file, assignments = questions.file_and_fields(call)
    pictures.show(call, partial(questions.ask, "show", call, assignments), file, "splats.png")

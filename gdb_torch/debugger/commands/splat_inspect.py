from __future__ import annotations

from ...splats.options import QUERIES
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, Option, command
from ..splats import questions


@command(
    "splat-inspect",
    "[FIELD=EXPR]...",
    JSON,
    *(Option(*query) for query in QUERIES),
    questions.PROFILE,
)
def splat_inspect(call: Call) -> None:
    """Check the rasterizer call that the program is stopped in, and name the cause of a failure.

    It finds the inputs and buffers by name in the selected frame and its callers, on the host or
    the device. From a kernel it also looks at the host frames that launched it. FIELD=EXPR names
    one yourself.

    Example: splat-inspect means=xyz scales=s count=n
    """
    answer = questions.ask("inspect", call, call.operand, colour=output.wants_colour(call.from_tty))
    call.answer(answer["json"], answer["text"])

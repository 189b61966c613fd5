from __future__ import annotations

from ...splats.options import QUERIES
from .. import output, splats
from ..command import JSON, Call, Option, command


@command(
    "splat-inspect",
    "[FIELD=EXPR]...",
    JSON,
    *(Option(*query) for query in QUERIES),
    splats.PROFILE,
)
def splat_inspect(call: Call) -> None:
    """Check the rasterizer call that the program is stopped in, and name the cause of a failure.

    It finds the inputs and buffers by name in the selected frame and its callers, on the host or
    the device. From a kernel it also looks at the host frames that launched it. FIELD=EXPR names
    one yourself.

    Example: splat-inspect means=xyz scales=s count=n
    """
    answer = splats.ask("inspect", call, call.operand, colour=output.wants_colour(call.from_tty))
    call.answer(answer["json"], answer["text"])

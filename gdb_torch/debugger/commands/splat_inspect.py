from __future__ import annotations

from .. import output, splats
from ..command import JSON, Call, Option, command


@command(
    "splat-inspect",
    "[FIELD=EXPR]...",
    JSON,
    Option("--id", "tell one Gaussian's story, from its inputs to its gradients", "N"),
    Option("--tile", "list a tile's Gaussians, front to back", "X,Y"),
    Option("--pixel", "list a pixel's contributors, with their weights", "X,Y"),
    Option("--where", 'list the Gaussians that fit, as in "scales>10 and radius>0"', "TEST"),
    Option("--top", "rank the Gaussians by radius or by tiles", "KEY"),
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

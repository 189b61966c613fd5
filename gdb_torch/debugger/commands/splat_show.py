from __future__ import annotations

import os
import re

from ...errors import Error
from .. import splats
from ..command import JSON, Call, Option, command

_FORCE = Option("--force", "replace the file if it exists")


@command("splat-show", "[FILE] [FIELD=EXPR]...", JSON, _FORCE, splats.PROFILE)
def splat_show(call: Call) -> None:
    """Draw the projected Gaussians with the offenders marked, and the load on each tile.

    It writes a PNG: FILE, or else the first free name among splats.png, splats-2.png and so on.

    Example: splat-show /tmp/frame.png
    """
    name, *rest = re.split(r"(?:^|\s+)(?=\w+=[^=])", call.operand, maxsplit=1)
    file = os.path.abspath(os.path.expanduser(name.strip("\"'") or "splats.png"))
    number = 1
    while not name and os.path.exists(file):
        number += 1
        file = os.path.abspath(f"splats-{number}.png")
    if os.path.exists(file) and _FORCE.flag not in call.options:
        raise Error(f"{file} exists; --force replaces it")
    splats.ask(call, "".join(rest), png=file)

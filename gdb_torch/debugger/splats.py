"""What the splat commands share: finding the call, and putting a question to the worker."""

from __future__ import annotations

import json
import re
from typing import Any

from ..errors import Error
from ..splats import profiles
from . import memory, output, scopes, worker
from .command import JSON, Call, Option

PROFILE = Option("--profile", "the rasterizer, or a profile file of your own", "NAME")


def ask(call: Call, assignments: str, **arguments: Any) -> None:
    """Print the worker's answer. `assignments` is like "means=ptr + 3 count=n"."""
    overrides = {}
    for assignment in filter(None, re.split(r"\s+(?=\w+=[^=])", assignments)):
        role, _, expression = assignment.partition("=")
        if not (role.isidentifier() and expression):
            raise Error(f"expected options, then FIELD=EXPR, not: {assignment}")
        overrides[role] = expression
    stack = scopes.collect(profiles.load(call.options.get(PROFILE.flag, "")), overrides)
    with memory.reader() as read:
        answer = worker.call(
            "splats",
            read,
            stack=stack.to_json(),
            options=call.options,
            colour=output.wants_colour(call.from_tty),
            **arguments,
        )
    print(
        json.dumps(answer["json"], allow_nan=False) if JSON.flag in call.options else answer["text"]
    )

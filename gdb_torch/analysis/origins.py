"""How a message names a call of the past."""

from __future__ import annotations

import re
from typing import Any

from ..failures import stacks
from ..failures.context import PastCall

_UNTOLD = ("aten::empty", "aten::lift_fresh")  # The user has written neither.
_LONGEST_SOURCE = 100


def operator(call: PastCall) -> str:
    """Such as "sigmoid"."""
    name = call.name.removeprefix("aten::")
    if is_fsdps(call):
        return "FSDP's conversion" if name == "to" else f"FSDP's {name}"
    return "the conversion" if name == "to" else name


def is_fsdps(call: PastCall) -> bool:
    """FSDP makes each parameter anew from its shards, with the sizes that it had."""
    return "/torch/distributed/fsdp/" in call.file


def place(call: PastCall) -> str:
    """Such as "train.py:7". A library's line comes before the user's that led to it."""
    lines = [each for each in (call.context.library_line, call.context.line) if each]
    return " from ".join(lines) or "an unknown line"


def surroundings(call: PastCall) -> str:
    """Such as ", in model.fc (Linear), step 3", or nothing."""
    described = call.context.describe()
    return f", {described}" if described else ""


def is_direct(call: PastCall) -> bool:
    """Whether the user's line has itself called the operator."""
    return bool(call.source) and stacks.is_users_python(call.file)


def statement(call: PastCall) -> str:
    """The user's line, with no comment, and cut off if it is long."""
    source = re.sub(r"""\s+#[^'"]*$""", "", call.source)
    return source if len(source) <= _LONGEST_SOURCE else f"{source[:_LONGEST_SOURCE]}..."


def described(call: PastCall) -> str:
    """Such as "cat at scene.py:7, step 3: points = torch.cat(parts)"."""
    where = place(call) if call.name in _UNTOLD else f"{operator(call)} at {place(call)}"
    if call.source and not call.context.library_line:
        return f"{where}{surroundings(call)}: {statement(call)}"
    return where + surroundings(call)


def as_origin(*calls: PastCall | None) -> list[dict[str, Any]]:
    """For `Finding.origin`."""
    return [call.to_json() for call in calls if call]

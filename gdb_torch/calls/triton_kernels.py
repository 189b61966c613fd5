"""Finds the Triton kernel behind a call that the agent has heard."""

from __future__ import annotations

import re
from types import FrameType
from typing import Any

from ..failures import calls
from ..formats.saved_call import SavedCall

_KERNEL = "JITFunction"


def launched_by(caller: FrameType | None, saved: SavedCall) -> Any:
    """It is None unless `kernel[grid]` or one of Triton's autotuners has made the call."""
    if saved.kind != calls.TRITON or caller is None or "/triton/" not in caller.f_code.co_filename:
        return None
    kernel = caller.f_locals.get("self")
    while hasattr(kernel, "fn") and type(kernel).__name__ != _KERNEL:
        kernel = kernel.fn  # type: ignore[union-attr]
    return kernel if getattr(kernel, "__name__", "") == saved.name else None


def grid_given_by(caller: FrameType) -> Any:
    variables = caller.f_locals
    # An autotuner keeps the launch's keywords in `current`.
    keywords = variables.get("current") or variables.get("kwargs", {})
    return variables.get("grid") or keywords.get("grid")


def uses_tf32(kernel: Any) -> bool:
    """Whether it, or a kernel that it calls, has a `tl.dot` with the default precision."""
    waiting, sources = [kernel], []
    while waiting:
        each = waiting.pop()
        if type(each).__name__ == _KERNEL and each.src not in sources:
            sources.append(each.src)
            waiting += map(each.fn.__globals__.get, re.findall(r"(\w+)\(", each.src))
    text = "".join(sources)
    return text.count("dot(") > len(re.findall(r"ieee|tf32x3|allow_tf32\s*=\s*False", text))

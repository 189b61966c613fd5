"""The layout of the torch in the debugged program."""

from __future__ import annotations

from pathlib import Path

from ...tensors.layout import Layout
from . import debugged, process


def current() -> Layout:
    """Raises Unavailable, with the way out, if it is unknown."""
    return debugged.current().layout()


def torch_folder() -> Path | None:
    """The folder that holds the loaded torch's `lib` and `include`."""
    mapped = process.library("libc10.so")
    return Path(mapped.path).parent.parent if mapped else None

"""How a module declares a file format for Gaussians, and how the declarations are found.

To add a format, add a module to this package with a `SplatFormat` at its top level. Its `read`
makes the scene with a `SceneBuilder`, as splat_ply.py does.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from ...formats.registry import declared_in
from ...formats.source import Source
from ..scene import Scene


@dataclass(frozen=True)
class SplatFormat:
    """A format that stores Gaussians, rather than the tensors of a call or of a checkpoint."""

    name: str  # As messages list it.
    recognises: Callable[[Source], bool]
    read: Callable[[Source], Scene]  # It raises Damaged if the file is not sound.
    order: int = 100  # Formats are tried from the lowest number up.


def splat_formats() -> list[SplatFormat]:
    return sorted(declared_in(__package__, SplatFormat), key=lambda each: each.order)


def format_of(source: Source) -> SplatFormat | None:
    """The first format that recognises the file, if any does."""
    return next((each for each in splat_formats() if each.recognises(source)), None)

"""One rasterizer call, with each input bound to the role it plays."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tensors.array import Array
from .profiles import Profile

PER_GAUSSIAN = ("means", "scales", "rotations", "opacities", "colors", "sh", "covariances")
PER_CALL: dict[str, tuple[int | str, ...]] = {
    "view": (4, 4),
    "projection": (4, 4),
    "position": (3,),
    "background": (3,),
}


def field_name(role: str) -> str:
    """The `field` of a finding about `role`."""
    return "camera" if role in ("view", "projection", "position") else role


@dataclass(frozen=True)
class Input:
    variable: str  # The user's own name for it.
    array: Array | None  # None if it cannot be located; `problem` says why.
    problem: str = ""


@dataclass
class Scene:
    profile: Profile
    function: str  # Where the program is stopped.
    count: int
    inputs: dict[str, Input] = field(default_factory=dict)

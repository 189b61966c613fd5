"""What the explainers are told about a failure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Evidence:
    """It is plain data, and is the same for a live stop, a late attach and a core file."""

    kind: str  # As in `Failure`.
    type: str
    message: str
    # What only one field of work can use, such as a rasterizer's variables, by its gatherer's name.
    extras: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Evidence:
        return cls(**record)

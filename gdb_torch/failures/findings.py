"""What a check or an explainer has found."""

from __future__ import annotations

import dataclasses
from dataclasses import asdict, dataclass
from typing import Any


@dataclass
class Finding:
    rule: str
    severity: str  # An "error" will crash or corrupt, a "warning" is suspicious, or it is a "note".
    field: str  # What it is about, such as an argument or one of the Gaussians' fields.
    message: str
    fix: str = ""
    count: int = 0  # How many are affected. The splat rules count Gaussians, not elements.
    first: list[int] = dataclasses.field(default_factory=list)  # The first few of them.
    cause: str = ""
    effect: str = ""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

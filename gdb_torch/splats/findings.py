"""What a check finds."""

from __future__ import annotations

import dataclasses
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FIRST = 10


@dataclass
class Finding:
    rule: str
    severity: str  # "error" will crash or corrupt, "warning" is suspicious, or "note".
    field: str
    message: str
    fix: str
    count: int = 0  # Gaussians, not elements.
    first: list[int] = dataclasses.field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Tally:
    """Counts Gaussians over ascending chunks, and keeps the first few."""

    count: int = 0
    first: list[int] = dataclasses.field(default_factory=list)

    def add(self, start: int, mask: NDArray[np.bool_]) -> None:
        self.count += int(np.count_nonzero(mask))
        if len(self.first) < min(FIRST, self.count):
            self.first += (start + np.flatnonzero(mask)[: FIRST - len(self.first)]).tolist()


def gaussians(count: int) -> str:
    return f"{count:,} Gaussian{'s' * (count != 1)}"

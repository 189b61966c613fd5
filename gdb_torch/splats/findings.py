"""What a check finds."""

from __future__ import annotations

import dataclasses
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Iterator

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

FIRST = 10
_STEP = 1 << 14


@dataclass
class Finding:
    rule: str
    severity: str  # "error" will crash or corrupt, "warning" is suspicious, or "note".
    field: str
    message: str
    fix: str = ""
    count: int = 0  # Gaussians, not elements.
    first: list[int] = dataclasses.field(default_factory=list)
    cause: str = ""
    effect: str = ""

    def of(self, mask: Mask) -> Finding:
        """The finding for the Gaussians in `mask`, whose number replaces {them} in the message."""
        self.count = int(np.count_nonzero(mask))
        self.first = list(islice(_indices(mask), min(FIRST, self.count)))
        self.message = self.message.replace("{them}", gaussians(self.count))
        return self

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def _indices(mask: Mask) -> Iterator[int]:
    for start in range(0, len(mask), _STEP):
        yield from (start + np.flatnonzero(mask[start : start + _STEP])).tolist()


def gaussians(count: int) -> str:
    return f"{count:,} Gaussian{'s' * (count != 1)}"

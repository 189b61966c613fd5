"""A limit on the time that a search may take."""

from __future__ import annotations

import math
import time


class Deadline:
    """It remembers whether it has cut the search short."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds
        self.was_reached = False

    def has_passed(self) -> bool:
        """Ask this only while there is work left, and stop if it is true."""
        self.was_reached = time.monotonic() >= self._end
        return self.was_reached

"""A limit on the time that a search may take."""

from __future__ import annotations

import math
import time


class Deadline:
    """It counts processor time, so a busy machine gets the same answers as an idle one."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.process_time() + seconds
        self.was_reached = False  # Whether it has cut the search short.

    def has_passed(self) -> bool:
        """Ask this only while there is work left, and stop if it is true."""
        self.was_reached = time.process_time() >= self._end
        return self.was_reached

"""What a watch can be told to watch."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod

from ..agent.coverage import Coverage


class Subject(ABC):
    """It hears calls, and gives each bad one to the watch's alarm."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self, waits: bool) -> None:
        """If it `waits`, it first judges the calls that a device has yet to finish."""

    @abstractmethod
    def coverage(self) -> Coverage: ...

    def mark_at_call(self, places: list[ctypes.c_void_p]) -> None:
        """Has these bytes set when a call fits the name, however the process then ends."""
        raise NotImplementedError

    @property
    def calls(self) -> int:
        """How many calls it has heard, if it numbers them."""
        return 0

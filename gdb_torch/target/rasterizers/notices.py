"""What the watch says without stopping the program, such as a failure of its own."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Callable, TypeVar

T = TypeVar("T")


class BadCall(RuntimeError):
    """A watched call had bad inputs, outputs or gradients."""

    def __init__(
        self, message: str, call: int, backward: bool, snapshot: str | None, report: Any
    ) -> None:
        super().__init__(message)
        self.call = call  # From 1, among the calls in its direction.
        self.backward = backward
        self.snapshot = snapshot  # The file's path, unless it could not be written.
        self.report = report  # As from `gdb-torch inspect --json`, or None.


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def say(text: str) -> None:
    """One line on standard error. Not a warning, which the program may have made an exception."""
    with suppress(OSError, ValueError):  # The stream may be closed, or its disk full.
        if sys.stderr:
            print(f"gdb-torch: {text}", file=sys.stderr)


class Notices:
    def __init__(self) -> None:
        self._topics: set[object] = set()

    def say_once(self, text: str, topic: object = None) -> None:
        """Once for each topic, which is the text itself unless another is given."""
        topic = topic or text
        if topic not in self._topics:
            self._topics.add(topic)
            say(text)

    def shielded(self, action: Callable[..., T], *arguments: Any) -> T | None:
        """Runs the watch's own code. Only BadCall gets out; any other failure gives None."""
        try:
            return action(*arguments)
        except BadCall:
            raise
        except Exception as error:
            self.say_once(
                f"the watch skipped a check, and the program goes on: "
                f"{type(error).__name__}: {first_line(error)}",
                topic=(action.__name__, type(error)),
            )
            return None

"""Caches that forget when the debugged program changes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import wraps
from typing import Any, Callable, TypeVar

import gdb

T = TypeVar("T")

_until_resumed: dict[Any, Any] = {}
_until_reloaded: dict[Any, Any] = {}
_until_next_command: dict[Any, Any] = {}


@dataclass
class _InferiorCall:
    """Follows the calls that the debugger makes into the program, which also resume it."""

    is_running: bool = False

    def update(self, event: object) -> None:
        self.is_running = type(event).__name__ == "InferiorCallPreEvent"


_inferior_call = _InferiorCall()


def _cached_in(store: dict[Any, Any], function: Callable[[], T]) -> Callable[[], T]:
    @wraps(function)
    def cached() -> T:
        inferior = gdb.selected_inferior()
        key = (function, inferior.num, inferior.pid)
        if key not in store:
            store[key] = function()
        value: T = store[key]
        return value

    return cached


def per_stop(function: Callable[[], T]) -> Callable[[], T]:
    """Keep the result until the program is resumed, or stops again."""
    return _cached_in(_until_resumed, function)


def per_process(function: Callable[[], T]) -> Callable[[], T]:
    """Keep the result until the process ends or its libraries change."""
    return _cached_in(_until_reloaded, function)


def per_command(function: Callable[[], T]) -> Callable[[], T]:
    """Keep the result until another of our commands or functions begins."""
    return _cached_in(_until_next_command, function)


def forget_command() -> None:
    _until_next_command.clear()


def forget_stop(_event: object = None) -> None:
    """Drop the results that `per_stop` keeps."""
    _until_resumed.clear()


def forget_all(_event: object = None) -> None:
    """Drop the results that `per_stop` and `per_process` keep."""
    _until_resumed.clear()
    _until_reloaded.clear()


def on_resume(action: Callable[[], None]) -> None:
    """Run `action` whenever the program goes on, other than for a call that the debugger makes."""

    def resumed(_event: object) -> None:
        if not _inferior_call.is_running:
            action()

    gdb.events.cont.connect(resumed)


def register() -> None:
    gdb.events.inferior_call.connect(_inferior_call.update)
    gdb.events.cont.connect(forget_stop)
    gdb.events.stop.connect(forget_stop)
    gdb.events.exited.connect(forget_all)
    gdb.events.new_objfile.connect(forget_all)
    gdb.events.clear_objfiles.connect(forget_all)

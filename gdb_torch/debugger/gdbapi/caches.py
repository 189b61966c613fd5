"""Caches that forget when the debugged program changes."""

from __future__ import annotations

from functools import wraps
from typing import Any, Callable, TypeVar

import gdb

T = TypeVar("T")

_until_resumed: dict[Any, Any] = {}
_until_reloaded: dict[Any, Any] = {}
_is_calling = False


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
    return _cached_in(_until_resumed, function)


def per_process(function: Callable[[], T]) -> Callable[[], T]:
    """Keep the result until the process ends or its libraries change."""
    return _cached_in(_until_reloaded, function)


def forget_stop(_event: object = None) -> None:
    _until_resumed.clear()


def forget_all(_event: object = None) -> None:
    _until_resumed.clear()
    _until_reloaded.clear()


def on_resume(action: Callable[[], None]) -> None:
    """Run `action` whenever the program goes on, other than for a call that the debugger makes."""
    gdb.events.cont.connect(lambda _: None if _is_calling else action())


def _call_changed(event: object) -> None:
    global _is_calling
    _is_calling = type(event).__name__ == "InferiorCallPreEvent"


def register() -> None:
    gdb.events.inferior_call.connect(_call_changed)
    gdb.events.cont.connect(forget_stop)
    gdb.events.stop.connect(forget_stop)
    gdb.events.exited.connect(forget_all)
    gdb.events.new_objfile.connect(forget_all)
    gdb.events.clear_objfiles.connect(forget_all)

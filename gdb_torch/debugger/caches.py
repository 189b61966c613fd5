"""Caches that forget when the debugged program changes."""

from __future__ import annotations

from functools import wraps
from typing import Any, Callable, TypeVar

import gdb

T = TypeVar("T")

_until_resumed: dict[Any, Any] = {}
_until_reloaded: dict[Any, Any] = {}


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


def register() -> None:
    gdb.events.cont.connect(forget_stop)
    gdb.events.stop.connect(forget_stop)
    gdb.events.exited.connect(forget_all)
    gdb.events.new_objfile.connect(forget_all)
    gdb.events.clear_objfiles.connect(forget_all)

"""Keeps a conditional breakpoint alive between one child that has its code and the next.

Once such a breakpoint has had a place and has none, the debugger complains and disables it.
"""

from __future__ import annotations

import gdb

_parked: list[gdb.Breakpoint] = []


def _is_placed(breakpoint: gdb.Breakpoint) -> bool:
    alive = {inferior.num for inferior in gdb.inferiors() if inferior.pid}
    return any(alive.intersection(place.thread_groups) for place in breakpoint.locations)


def park() -> None:
    """After a child's exit."""
    for breakpoint in gdb.breakpoints():
        has_had_place = getattr(breakpoint, "locations", None)  # New in gdb 13.
        is_at_risk = has_had_place and breakpoint.condition and breakpoint.enabled
        if is_at_risk and not _is_placed(breakpoint):
            breakpoint.enabled = False
            _parked.append(breakpoint)


def restore() -> None:
    """After libraries have been read."""
    for breakpoint in [each for each in _parked if not each.is_valid() or _is_placed(each)]:
        _parked.remove(breakpoint)
        if breakpoint.is_valid():
            breakpoint.enabled = True

"""Gathers who holds the memory, when an allocation has failed."""

from __future__ import annotations

import time
from typing import Any

import gdb

from ...errors import Unavailable
from ...failures import allocations
from ...failures.evidence import Evidence
from ...system import log, memory_limits
from ...tensors import holders
from ..data import census
from ..gdbapi import caches
from ..inferior import heap, lazy_symbols, process

KEY = "memory"  # The name of this evidence, and of its explainer.
_SECONDS_FOR_A_STEP = 4
_MOST_HOLDERS = 32
_NEARLY_ALL = 0.95
# A program that catches these errors is held up for so long, and for this share of its later time.
_FREE_SECONDS, _SHARE_OF_TIME = 1.0, 0.05


class MemoryGatherer:
    """Its evidence has a "census" of the device, or the reason why that is "unavailable"."""

    def __init__(self) -> None:
        self._next_census_due = 0.0
        self._latest: tuple[object, dict[str, Any]] | None = None  # An error, and its census.

    def __call__(self, evidence: Evidence) -> dict[str, Any] | None:
        shortage = allocations.parse(evidence.type, evidence.message)
        if shortage is None:
            return None
        gathered: dict[str, Any] = {}
        if shortage.device == "cpu" and process.is_local():
            with log.expected(OSError):
                gathered["host"] = memory_limits.of_process(gdb.selected_inferior().pid)
        # At a throw the program has not stopped for the user, and may well catch the error.
        is_running = gdb.selected_thread().is_running()
        may_go_on = is_running and evidence.kind == "exception"
        error = (evidence.message, gathered.get("host", {}).get("mapped"))
        latest, self._latest = self._latest, None
        if may_go_on and latest and latest[0] == error and _is_rethrown_by_allocator():
            return latest[1]
        started = time.monotonic()
        if may_go_on and started < self._next_census_due - _FREE_SECONDS / _SHARE_OF_TIME:
            return {**gathered, "unavailable": "the program has run out of memory repeatedly"}
        if is_running:
            caches.forget_stop()  # The program has run, but there has been no stop event.
        try:
            gathered["census"] = _census_once(shortage)
        except Unavailable as error:
            gathered["unavailable"] = str(error)
        if may_go_on:
            pause = (time.monotonic() - started) / _SHARE_OF_TIME
            self._next_census_due = max(self._next_census_due, started) + pause
            self._latest = error, gathered
        return gathered


def _is_rethrown_by_allocator() -> bool:
    """The CPU's allocator catches its own error and throws it again, with nothing in between."""
    thrower = gdb.newest_frame().older()
    return thrower is not None and "DefaultCPUAllocator::allocate" in (thrower.name() or "")


@caches.per_stop
def _censuses() -> dict[str, dict[str, Any]]:
    return {}


def _census_once(shortage: allocations.Shortage) -> dict[str, Any]:
    """At a stop the user may ask again, and the answer cannot have changed."""
    if shortage.device not in _censuses():
        _censuses()[shortage.device] = _census(shortage)
    return _censuses()[shortage.device]


def _census(shortage: allocations.Shortage) -> dict[str, Any]:
    lazy_symbols.enter_host()
    found = census.from_variables(_SECONDS_FOR_A_STEP)
    named = sum(each.size for each in found.storages.by_size() if each.device == shortage.device)
    if shortage.allocated is None or named < _NEARLY_ALL * shortage.allocated:
        found.search_memory(_SECONDS_FOR_A_STEP)
    device = shortage.device
    if device == "cuda":  # The error does not say which, so it is the one with the largest tensor.
        devices = (each.device for each in found.storages.by_size())
        device = next((each for each in devices if each.startswith("cuda")), "cuda:0")
    everyone = holders.on_device(found.storages, device)
    is_unknown = shortage.allocated is None and device != "cpu"
    totals = heap.allocator_totals().get(device, {}) if is_unknown else {}
    return {
        "device": device,
        "bytes": sum(holder.bytes for holder in everyone),
        "allocated": totals.get("allocated"),
        "holders": [holder.to_json() for holder in everyone[:_MOST_HOLDERS]],
        "gaps": found.gaps,
    }

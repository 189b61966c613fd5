"""When the program ends, explains each breakpoint that could not have been hit."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

import gdb

from ...errors import Error
from ...failures import locations
from ..gdbapi import output
from ..inferior import cuda, process, symbols
from ..inferior.hidden_breakpoints import HiddenBreakpoint
from . import family

_faults_at_start = 0
_started_children = False


class _Account(NamedTuple):
    """Among those of several processes, the greatest says the most."""

    is_resolved: bool
    extensions: int
    cause: str


def _faults_of_children() -> int:
    """The kernel's count of page faults in finished children, which only a child can raise."""
    with suppress(OSError), open(f"/proc/{gdb.selected_inferior().pid}/stat") as status:
        return int(status.read().rpartition(")")[2].split()[8])
    return 0


def _exiting() -> bool:
    global _started_children
    _started_children = _faults_of_children() > _faults_at_start
    return False


_watcher = HiddenBreakpoint("_exit", _exiting)


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    global _faults_at_start, _started_children
    is_libc = os.path.basename(event.new_objfile.filename or "").startswith("libc.so")
    if is_libc and process.is_local() and (process.interpreter() or family.plan.shared):
        _faults_at_start, _started_children = _faults_of_children(), False
        _watcher.start()


def _uses_python() -> bool:
    return any("python" in os.path.basename(each.filename or "") for each in gdb.objfiles())


def _is_waiting(breakpoint: gdb.Breakpoint) -> bool:
    is_untried = breakpoint.pending or not breakpoint.condition
    return breakpoint.enabled and not breakpoint.hit_count and is_untried


def _accounts(has_lost_children: bool) -> dict[str, _Account]:
    """Of each place that this process did not stop at."""
    code = (b for b in gdb.breakpoints() if b.visible and b.type == gdb.BP_BREAKPOINT)
    waiting = [b for b in code if b.location and _is_waiting(b)]
    loaded = list(symbols.extensions()) if waiting else []
    can_explain = (loaded or _uses_python() or has_lost_children) and not family.plan.is_worker
    folders = [os.getcwd(), *_site_folders()]
    run = locations.Run(loaded, folders, cuda.is_cuda_gdb(), has_lost_children)
    return {
        str(b.location): _Account(
            not b.pending,
            len(loaded),
            (can_explain and locations.explain(str(b.location), not b.pending, run)) or "",
        )
        for b in waiting
    }


def _exited(event: gdb.ExitedEvent) -> None:
    if family.plan.is_worker and not family.plan.breakpoints:
        return None  # Workers come by the thousand, and each would leave a file.
    if event.inferior.num != 1 or not any(each.visible for each in gdb.breakpoints()):
        return family.tell("breakpoints", {})
    with suppress(gdb.error, Error, OSError):
        if family.plan.is_child:
            return family.tell("breakpoints", _accounts(False))
        told = family.heard("breakpoints")
        is_followed = family.plan.shared and (told or _uses_python())
        has_lost_children = _started_children and not is_followed
        own = _accounts(has_lost_children) if hasattr(event, "exit_code") else {}
        for breakpoint in gdb.breakpoints():
            place = str(breakpoint.location)
            asked = told if place in map(_place_of, family.plan.breakpoints) else []
            if place in own and all(place in each for each in asked):
                best = max([own[place], *(_Account(*each[place]) for each in asked)])
                state = "was never hit" if best.is_resolved else "never resolved"
                if best.cause:
                    output.note(f"breakpoint {breakpoint.number} ({place}) {state}: {best.cause}")


def _place_of(request: str) -> str:
    return request.partition(" if ")[0].strip()


def _site_folders() -> list[str]:
    """Where the program's packages are installed, judging by the libraries that it loaded."""
    files = (objfile.filename or "" for objfile in gdb.objfiles())
    return sorted(
        {file.partition("-packages/")[0] + "-packages" for file in files if "-packages/" in file}
    )


def register() -> None:
    gdb.events.new_objfile.connect(_objfile_added)
    gdb.events.exited.connect(_exited)

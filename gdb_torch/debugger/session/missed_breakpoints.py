"""When the program ends, explains each breakpoint that could not have been hit."""

from __future__ import annotations

import os
from typing import NamedTuple

import gdb

from ...errors import Error
from ...failures import locations
from ...ipc.mailbox import Topic
from ...system import log
from ..gdbapi import output
from ..inferior import cuda, process, symbols
from ..inferior.hidden_breakpoints import HiddenBreakpoint
from .breakpoints import Breakpoints
from .family import Family


class _Account(NamedTuple):
    """One process's account of a breakpoint. Among several, the greatest says the most."""

    is_resolved: bool
    weight: int  # How many extensions the process had loaded, or how often it came to the place.
    cause: str


class MissedBreakpoints:
    def __init__(self, served: Breakpoints) -> None:
        self._served = served
        self._faults_at_start = 0
        self._has_started_children = False
        self._breakpoint = HiddenBreakpoint("_exit", self._look_for_children)

    def on_library(self, name: str, family: Family) -> None:
        is_libc = name.startswith("libc.so")
        if is_libc and process.is_local() and (process.interpreter() or family.plan.shared):
            self._faults_at_start, self._has_started_children = _faults_of_children(), False
            self._breakpoint.start()

    def _look_for_children(self) -> bool:
        self._has_started_children = _faults_of_children() > self._faults_at_start
        return False

    def on_exit(self, family: Family, has_exited_by_itself: bool) -> None:
        """A child's debugger posts its accounts, and the first debugger prints the best ones."""
        if family.plan.is_worker and not family.plan.breakpoints:
            return  # Workers come by the thousand, and each would leave a file.
        if not any(breakpoint.visible for breakpoint in gdb.breakpoints()):
            family.post(Topic.BREAKPOINTS, {})
            return
        with log.expected(gdb.error, Error, OSError):
            if family.plan.is_child:
                family.post(Topic.BREAKPOINTS, _accounts(family, self._served, False))
            elif has_exited_by_itself:
                self._explain(family)

    def _explain(self, family: Family) -> None:
        of_children = family.read(Topic.BREAKPOINTS)
        were_followed = family.plan.shared and (of_children or _uses_python())
        own = _accounts(family, self._served, self._has_started_children and not were_followed)
        # The children had only the breakpoints of the command line.
        shared_places = [each.partition(" if ")[0].strip() for each in family.plan.breakpoints]
        for breakpoint in gdb.breakpoints():
            place = str(breakpoint.location)
            others = of_children if place in shared_places else []
            if place in own and all(place in accounts for accounts in others):
                best = max([own[place], *(_Account(*accounts[place]) for accounts in others)])
                state = "was never hit" if best.is_resolved else "never resolved"
                if best.cause:
                    output.note(f"breakpoint {breakpoint.number} ({place}) {state}: {best.cause}")


def _faults_of_children() -> int:
    """The kernel's count of page faults in finished children, which only a child can raise."""
    with log.expected(OSError), open(f"/proc/{gdb.selected_inferior().pid}/stat") as status:
        return int(status.read().rpartition(")")[2].split()[8])
    return 0


def _uses_python() -> bool:
    return any("python" in os.path.basename(each.filename or "") for each in gdb.objfiles())


def _was_missed(breakpoint: gdb.Breakpoint) -> bool:
    """One with a condition may have been reached many times, and so does not count."""
    if not (breakpoint.visible and breakpoint.type == gdb.BP_BREAKPOINT and breakpoint.location):
        return False
    is_untried = breakpoint.pending or not breakpoint.condition
    return breakpoint.enabled and not breakpoint.hit_count and is_untried


def _accounts(family: Family, served: Breakpoints, has_lost_children: bool) -> dict[str, _Account]:
    """An account of each place that this process did not stop at."""
    missed = [breakpoint for breakpoint in gdb.breakpoints() if _was_missed(breakpoint)]
    loaded = list(symbols.extensions()) if missed else []
    can_explain = (loaded or _uses_python() or has_lost_children) and not family.plan.is_worker
    folders = [os.getcwd(), *_site_folders()]
    run = locations.Run(loaded, folders, cuda.is_cuda_gdb(), has_lost_children)
    accounts = {}
    for breakpoint in missed:
        if served.serves(breakpoint):
            if account := served.account_of(breakpoint):
                accounts[str(breakpoint.location)] = _Account(True, *account)
            continue
        place, is_resolved = str(breakpoint.location), not breakpoint.pending
        cause = locations.explain(place, is_resolved, run) if can_explain else None
        accounts[place] = _Account(is_resolved, len(loaded), cause or "")
    return accounts


def _site_folders() -> list[str]:
    """Where the program's packages are installed, judging by the libraries that it loaded."""
    files = (objfile.filename or "" for objfile in gdb.objfiles())
    return sorted(
        {file.partition("-packages/")[0] + "-packages" for file in files if "-packages/" in file}
    )

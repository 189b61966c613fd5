"""When the program ends, explains each breakpoint that could not have been hit."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Callable

import gdb

from .. import locations
from ..errors import Error
from . import children, cuda, output, process, symbols
from .watchers import Watcher

is_wanted: Callable[[], bool] = lambda: True  # noqa: E731  # Not if other debuggers have a share.

_resolved: set[int] = set()  # In any process.
_faults_at_start = 0
_started_children = False


def _faults_of_children() -> int:
    """The kernel's count of page faults in finished children, which only a child can raise."""
    with suppress(OSError), open(f"/proc/{gdb.selected_inferior().pid}/stat") as status:
        return int(status.read().rpartition(")")[2].split()[8])
    return 0


def _exiting() -> bool:
    global _started_children
    _started_children = _faults_of_children() > _faults_at_start
    return False


_watcher = Watcher("_exit", _exiting)


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    global _faults_at_start, _started_children
    is_libc = os.path.basename(event.new_objfile.filename or "").startswith("libc.so")
    if is_libc and process.is_local() and process.interpreter():
        _faults_at_start, _started_children = _faults_of_children(), False
        _watcher.start()


def _modified(breakpoint: gdb.Breakpoint) -> None:
    if not breakpoint.pending and gdb.selected_inferior().num != 1:
        _resolved.add(breakpoint.number)


def _waiting() -> list[gdb.Breakpoint]:
    code = (
        b for b in gdb.breakpoints() if b.visible and b.type == gdb.BP_BREAKPOINT and b.location
    )
    return [b for b in code if b.enabled and not b.hit_count and (b.pending or not b.condition)]


def _exited(event: gdb.ExitedEvent) -> None:
    waiting = _waiting()
    uses_python = any("python" in os.path.basename(o.filename or "") for o in gdb.objfiles())
    if not (is_wanted() and waiting and hasattr(event, "exit_code") and event.inferior.num == 1):
        return
    with suppress(gdb.error, Error, OSError):
        loaded = list(symbols.extensions())
        if not (loaded or uses_python):
            return
        folders = [os.getcwd(), *_site_folders()]
        has_lost_children = _started_children and not children.is_following
        run = locations.Run(loaded, folders, cuda.is_cuda_gdb(), has_lost_children)
        for breakpoint in waiting:
            location = str(breakpoint.location)
            is_resolved = not breakpoint.pending or breakpoint.number in _resolved
            cause = locations.explain(location, is_resolved, run)
            if cause:
                state = "was never hit" if is_resolved else "never resolved"
                output.note(f"breakpoint {breakpoint.number} ({location}) {state}: {cause}")


def _site_folders() -> list[str]:
    """Where the program's packages are installed, judging by the libraries that it loaded."""
    files = (objfile.filename or "" for objfile in gdb.objfiles())
    return sorted(
        {file.partition("-packages/")[0] + "-packages" for file in files if "-packages/" in file}
    )


def register() -> None:
    gdb.events.new_objfile.connect(_objfile_added)
    gdb.events.exited.connect(_exited)
    gdb.events.breakpoint_modified.connect(_modified)

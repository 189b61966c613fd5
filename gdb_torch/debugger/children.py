"""Follows the program's children in gdb, and lets go of those unrelated to torch."""

from __future__ import annotations

import os
import re
import shlex
import time
from contextlib import suppress

import gdb

from ..binaries import Binary
from ..errors import Unavailable
from . import caches, interludes, parking, watchers

# Programs whose job is to start another.
_STARTERS = re.compile(
    r"python.*|(ba|da|z|k|fi|t?c)?sh|env|timeout|time|nohup|nice|setsid|xargs|taskset|numactl"
    r"|stdbuf|flock|uv|pixi|(micro)?mamba|mpirun|mpiexec.*|prterun|orterun|xvfb-run"
)
_SAME_INTERRUPT_SECONDS = 0.5

is_following = False

_wrapper = ""
_is_running, _resumed_at = False, 0.0
_interrupted: set[int] = set()


def restart_through(wrapper: str) -> None:
    global _wrapper
    _wrapper = wrapper
    gdb.execute(f"define hook-run\npython __import__('sys').modules['{__name__}'].rewind()\nend")


def rewind() -> None:
    """Before `run`: go back to the first process, and to what it was before any exec."""
    first = gdb.inferiors()[0]
    has_executed = os.path.realpath(first.progspace.filename or "") != os.path.realpath(_wrapper)
    if len(gdb.inferiors()) == 1 and not has_executed:
        return
    with gdb.with_parameter("confirm", False):
        kill_all()
        gdb.execute(f"inferior {first.num}", to_string=True)
        if has_executed:
            gdb.execute(f"file {shlex.quote(_wrapper)}", to_string=True)


def kill_all() -> None:
    for inferior in reversed(gdb.inferiors()):
        if inferior.is_valid() and inferior.pid:
            with suppress(gdb.error):
                gdb.execute(f"kill inferiors {inferior.num}", to_string=True)


def follow() -> None:
    global is_following
    is_following = True
    gdb.execute("set detach-on-fork off")
    gdb.execute("set schedule-multiple on")
    gdb.events.new_objfile.connect(_objfile_added)
    gdb.events.exited.connect(_exited)
    gdb.events.stop.connect(_stopped)
    caches.on_resume(_resumed)


def _is_related(program: str) -> bool:
    with suppress(Unavailable):
        binary = Binary(program)
        has_breakpoints = any(breakpoint.visible for breakpoint in gdb.breakpoints())
        if binary.uses_torch or (binary.has_debug_info and has_breakpoints):
            return True
    return bool(_STARTERS.fullmatch(os.path.basename(program)))


def _starting() -> bool:
    """In the dynamic linker, before any code of a newly executed program."""
    inferior = gdb.selected_inferior()
    if inferior.num == 1 or _is_related(inferior.progspace.filename or ""):
        return False
    interludes.begin(lambda: _detach(inferior))
    return True


_watcher = watchers.Watcher("_dl_debug_state", _starting)


def _objfile_added(event: gdb.NewObjFileEvent) -> None:
    if os.path.basename(event.new_objfile.filename or "").startswith("ld-"):
        _watcher.start()


def _detach(inferior: gdb.Inferior) -> None:
    if inferior.is_valid() and inferior.pid:
        with suppress(gdb.error):
            gdb.execute(f"detach inferiors {inferior.num}", to_string=True)


def _detach_all() -> None:
    for inferior in gdb.inferiors():
        _detach(inferior)


def _exited(event: gdb.ExitedEvent) -> None:
    """The debugger halts everything whenever any process exits."""
    global _is_running
    was_running, _is_running = _is_running, False  # Otherwise the user killed or detached it.
    if was_running and event.inferior.num != 1:
        interludes.begin(parking.park)
        interludes.begin(watchers.drop_unplaced)
    elif was_running:  # What outlives the program does so without the debugger.
        interludes.begin(_detach_all)


def _stopped(event: gdb.StopEvent) -> None:
    """Ctrl-C reaches every process, and each would report it in turn."""
    global _is_running
    _is_running = False
    if getattr(event, "stop_signal", "") != "SIGINT" or interludes.is_pending():
        return
    pid = gdb.selected_inferior().pid
    is_prompt = time.monotonic() - _resumed_at < _SAME_INTERRUPT_SECONDS
    if is_prompt and _interrupted and pid not in _interrupted:
        interludes.begin()
    else:
        _interrupted.clear()
    _interrupted.add(pid)


def _resumed() -> None:
    global _is_running, _resumed_at
    _is_running, _resumed_at = True, time.monotonic()

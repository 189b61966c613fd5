"""The debugger of a child: it answers the first debugger, and keeps quiet between its stops."""

from __future__ import annotations

import os
import signal
import time

import gdb

from . import background, family, interludes, output, process, registers, stacks, values, why
from .watchers import Watcher

_HALT, _HALT_NAME = 62, "SIG62"  # A real-time signal that the program never sees.
_POLL_SECONDS, _ELDERS_SECONDS = 0.1, 0.5

_requests: list[str] = []
_output = -1


def _silence() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.close(nowhere)


def _listen() -> None:
    """If the first debugger is killed, its process dies with it, and so must this one."""
    answered: list[object] = []
    while family.is_debugger(family.plan.first_debugger):
        for request in family.heard("request"):
            is_possible = request[0] == family.STACKS or family.plan.attach
            if family.own and family.own.is_running and is_possible and request not in answered:
                answered.append(request)
                _requests.append(request[0])
                _silence()
                family.own.send(_HALT)
        time.sleep(_POLL_SECONDS)
    if family.own and os.path.isdir(family.plan.shared):
        family.own.send(signal.SIGKILL)


def _answer() -> None:
    while _requests:
        if _requests.pop(0) == family.DETACH:
            gdb.execute("detach")
            return
        family.tell("threads", [thread.to_json() for thread in stacks.all_threads([])])
    gdb.flush()
    os.dup2(_output, 1)


def _stopped(event: gdb.StopEvent) -> None:
    name = getattr(event, "stop_signal", "")
    if name == _HALT_NAME:
        return interludes.begin(_answer)
    os.dup2(_output, 1)
    if name == "SIGINT" and family.plan.attach:
        time.sleep(_ELDERS_SECONDS)  # Their debuggers touch the terminal as they pass it over.


def _exiting() -> bool:
    """The debugger would announce each child's normal exit as if it were the program's."""
    frame = gdb.newest_frame()
    if not values.address(frame.read_register(registers.INTEGER[frame.architecture().name()][0])):
        gdb.flush()
        _silence()
    return False


_watcher = Watcher("_exit", _exiting)


def warn_of_leaving() -> None:
    if gdb.selected_inferior().pid and gdb.parameter("confirm"):
        output.note('this is a child. Leaving kills the whole program; "detach" lets it go on')


def serve() -> None:
    """Call this before the session listens for stops."""
    global _output
    _output = os.dup(1)
    with gdb.with_parameter("confirm", False):
        gdb.execute(f"handle {_HALT_NAME} stop nopass", to_string=True)
        if family.plan.is_worker:
            gdb.execute("handle SIGINT nostop noprint nopass", to_string=True)
    call = f"python __import__('sys').modules['{__name__}'].warn_of_leaving()"
    gdb.execute(f"define hook-quit\n{call}\nend")
    why.listeners.append(lambda failure: family.tell("failure", failure.to_json()))
    gdb.events.new_objfile.connect(lambda _: _watcher.start() if process.is_live() else None)
    gdb.events.stop.connect(_stopped)
    background.start(_listen)

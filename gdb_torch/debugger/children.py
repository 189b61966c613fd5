"""What the debuggers of a program and its children do for each other."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from typing import Callable

import gdb

from ..failures.failure import Failure
from ..failures.threads import Thread
from . import background, caches, family, interludes, stacks, why

_STACKS, _STACKS_NAME = 62, "SIG62"  # A real-time signal that the program never sees.
_POLL_SECONDS = 0.5

is_interrupted_on_request: Callable[[], bool] = lambda: False  # noqa: E731


def failures() -> list[Failure]:
    return [Failure.from_json(each) for each in family.heard("failure")]


def threads() -> list[Thread]:
    """Each child's debugger halts it for a moment, and takes its stacks."""
    family.forget("threads")
    asked = family.others()
    for member in asked:
        member.send(_STACKS)
    family.wait_until(lambda: len(family.heard("threads")) >= sum(m.is_held for m in asked))
    found = (Thread.from_json(each) for told in family.heard("threads") for each in told)
    return [replace(thread, number=f"{thread.number} of process {thread.pid}") for thread in found]


def send(number: int) -> None:
    for member in family.others():
        member.send(number)


def end_all(status: int) -> None:
    """End the whole program, and leave its status for the first debugger."""
    family.tell("outcome", status)
    send(signal.SIGKILL)


def end_if_orphaned() -> None:
    """After `kill`, but not after `detach`."""
    if family.own and not os.path.exists(f"/proc/{family.own.pid}"):
        send(signal.SIGKILL)


def _end_with_first_debugger() -> None:
    """If that one is killed, its process dies with it, and so must this one."""
    while family.is_debugger(family.plan.first_debugger):
        time.sleep(_POLL_SECONDS)
    if family.own and os.path.isdir(family.plan.shared):
        family.own.send(signal.SIGKILL)


def outcome() -> int | None:
    return next(iter(family.heard("outcome")), None)


def let_go() -> None:
    """What outlives the program does so without a debugger, if one can detach from it."""
    for member in family.others():
        with suppress(OSError):
            if member.is_attached:
                os.kill(member.debugger, signal.SIGTERM)
    family.wait_until(lambda: not any(member.is_attached for member in family.others()))
    family.heard("process")


def _is_for_another() -> bool:
    """Ctrl-C reaches a whole group of processes. The youngest that is no worker stops for it."""
    own = family.own
    for member in family.others():
        with suppress(OSError):
            is_younger = own and member.since > own.since and not member.is_worker
            if own and is_younger and os.getpgid(member.pid) == os.getpgid(own.pid):
                return True
    return False


def _stopped(event: gdb.StopEvent) -> None:
    name = getattr(event, "stop_signal", "")
    if name == _STACKS_NAME and family.plan.is_childs:
        interludes.begin(
            lambda: family.tell("threads", [each.to_json() for each in stacks.all_threads([])])
        )
    elif name == "SIGINT" and not is_interrupted_on_request() and _is_for_another():
        interludes.begin()


def _resumed() -> None:
    pid = gdb.selected_inferior().pid
    if not family.own or family.own.pid != pid:
        family.join(pid)


def follow() -> None:
    """Call this before anything else listens for stops."""
    if family.plan.is_childs:
        gdb.execute(f"handle {_STACKS_NAME} stop nopass", to_string=True)
        why.listeners.append(lambda failure: family.tell("failure", failure.to_json()))
        background.start(_end_with_first_debugger)
    if family.plan.is_worker:
        with gdb.with_parameter("confirm", False):
            gdb.execute("handle SIGINT nostop noprint nopass", to_string=True)
    gdb.events.stop.connect(_stopped)
    caches.on_resume(_resumed)

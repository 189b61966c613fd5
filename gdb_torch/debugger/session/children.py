"""What one of a program's debuggers asks of the others. serving.py answers."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

import gdb

from ...failures.failure import Failure
from ...failures.threads import Thread
from ..gdbapi import caches, parameters
from . import family


def failures() -> list[Failure]:
    return [Failure.from_json(each) for each in family.heard("failure")]


def threads() -> list[Thread]:
    """Each child's debugger halts it for a moment, and takes its stacks."""
    family.forget("threads")
    asked = family.others()
    family.tell("request", [family.STACKS, time.time()])
    family.wait_until(lambda: len(family.heard("threads")) >= sum(m.is_held for m in asked))
    family.forget("request")
    found = (Thread.from_json(each) for told in family.heard("threads") for each in told)
    return [replace(thread, number=f"{thread.number} of process {thread.pid}") for thread in found]


def let_go() -> None:
    """What outlives the program does so without a debugger, if one can detach from it."""
    family.tell("request", [family.DETACH, time.time()])
    family.wait_until(lambda: not any(member.is_attached for member in family.others()))
    family.await_leavers()


def send(number: int) -> None:
    for member in family.others():
        member.send(number)


def end_all(status: int) -> None:
    """End the whole program, and leave its status for the first debugger."""
    family.tell("outcome", status)
    send(signal.SIGKILL)
    if family.plan.attach:  # Otherwise leaving kills it.
        with suppress(gdb.error), parameters.changed("confirm", False):
            gdb.execute("kill", to_string=True)


def end_if_orphaned() -> None:
    """After `kill`, but not after `detach`."""
    if family.own and not os.path.exists(f"/proc/{family.own.pid}"):
        send(signal.SIGKILL)


def outcome() -> int | None:
    return next(iter(family.heard("outcome")), None)


def _resumed() -> None:
    pid = gdb.selected_inferior().pid
    if not family.own or family.own.pid != pid:
        family.join(pid)


def follow() -> None:
    caches.on_resume(_resumed)

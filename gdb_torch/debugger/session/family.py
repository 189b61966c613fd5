"""The debuggers of one program. Each process has its own, and they write to each other."""

from __future__ import annotations

import os
import signal
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, Callable

import gdb

from ...failures import succession
from ...failures.failure import Failure
from ...failures.threads import Thread
from ...ipc.mailbox import Mailbox, Topic
from ...ipc.plan import Plan
from ...system import log, procfs
from ..gdbapi import parameters

STACKS, DETACH = "stacks", "detach"  # What the first debugger may request of the others.
_PATIENCE_SECONDS, _POLL_SECONDS = 20, 0.01


@dataclass(frozen=True)
class Member:
    """A process of the program, and its debugger."""

    pid: int
    debugger: int
    is_attached: bool  # Otherwise the debugger started it.
    is_worker: bool  # Whether it is a worker of multiprocessing.
    since: float

    @property
    def is_held(self) -> bool:
        """Ids are reused, so a process counts only while its debugger traces it."""
        return procfs.tracer(self.pid) == self.debugger and not procfs.has_ended(self.pid)

    @property
    def is_running(self) -> bool:
        return self.is_held and not procfs.is_halted(self.pid)

    @property
    def is_leaving(self) -> bool:
        """Whether the process has gone, but its debugger may still have something to say."""
        return procfs.is_debugger(self.debugger) and not self.is_held

    @property
    def is_abandoned(self) -> bool:
        """Whether its debugger has died without leaving, so that the breakpoints stayed in it."""
        return self.is_attached and procfs.has_ended(self.debugger)

    def send_signal(self, number: int) -> None:
        if self.is_held:
            with log.expected(OSError):
                os.kill(self.pid, number)


class Family:
    """One debugger's view of the others. Until it has joined, it hears and says nothing."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.own: Member | None = None
        self._mailbox: Mailbox | None = None

    def join(self, pid: int) -> None:
        """Say that this debugger holds the process, which waits for that if it was attached to."""
        if not self.plan.shared or (self.own and self.own.pid == pid):
            return
        self.leave()
        self._mailbox = Mailbox(self.plan.shared, pid)
        if not self.plan.is_child:  # This is a new run.
            for topic in Topic:
                self._mailbox.clear(topic)
        self.own = Member(
            pid, os.getpid(), bool(self.plan.attach), self.plan.is_worker, time.time()
        )
        self.post(Topic.PROCESS, asdict(self.own))

    @property
    def pid(self) -> int:
        """The id of this debugger's process, even after its end. It is 0 before `join`."""
        return self.own.pid if self.own else 0

    def leave(self) -> None:
        if self._mailbox:
            self._mailbox.withdraw(Topic.PROCESS)

    def post(self, topic: Topic, content: Any) -> None:
        if self._mailbox:
            self._mailbox.post(topic, content)

    def read(self, topic: Topic) -> list[Any]:
        """What the others have posted, including those whose processes have only just ended."""
        self._wait_for_leavers()
        return self._mailbox.read(topic) if self._mailbox else []

    def others(self) -> list[Member]:
        """The program's other processes that a debugger holds."""
        return [member for member in self._members() if member.is_held]

    def _members(self) -> list[Member]:
        posted = self._mailbox.read(Topic.PROCESS) if self._mailbox else []
        return [Member(**fields) for fields in posted]

    def _wait_for_leavers(self) -> None:
        """A parent can learn of its child's end before that one's debugger has written."""
        if not self.plan.is_child:
            _wait_until(lambda: not any(member.is_leaving for member in self._members()))

    def failures(self) -> list[Failure]:
        return [Failure.from_json(each) for each in self.read(Topic.FAILURE)]

    def deaths(self) -> list[Failure]:
        """One for each child that a signal has killed, with the signal's name as its type."""
        return [Failure.from_json(each) for each in self.read(Topic.DEATH)]

    def cause_of(self, last: Failure, has_peers: bool = False) -> Failure:
        """The failure to report for a program that `last` has ended. It may be a child's."""
        kills = [death for death in self.deaths() if death.type == "SIGKILL"]
        return succession.cause_of(last, self.failures(), kills, has_peers)

    def abandoned(self) -> list[Member]:
        dead = [member for member in self._members() if member.is_abandoned]
        return [member for member in self._members() if member in dead]  # It may just have left.

    def throws(self) -> list[Failure]:
        return [Failure.from_json(each) for posted in self.read(Topic.THROWS) for each in posted]

    def threads(self) -> list[Thread]:
        """The children's threads. Each child's debugger halts it for a moment to take them."""
        if self._mailbox is None:
            return []
        self._mailbox.clear(Topic.THREADS)
        asked = self.others()
        self.post(Topic.REQUEST, [STACKS, time.time()])
        _wait_until(lambda: len(self.read(Topic.THREADS)) >= sum(each.is_held for each in asked))
        self._mailbox.clear(Topic.REQUEST)
        found = [Thread.from_json(each) for posted in self.read(Topic.THREADS) for each in posted]
        return [replace(each, number=f"{each.number} of process {each.pid}") for each in found]

    def detach_children(self) -> None:
        """What outlives the program does so without a debugger, if that one can detach from it."""
        self.post(Topic.REQUEST, [DETACH, time.time()])
        _wait_until(lambda: not any(member.is_attached for member in self.others()))
        self._wait_for_leavers()

    def signal_others(self, number: int) -> None:
        for member in self.others():
            member.send_signal(number)

    def end_program(self, status: int) -> None:
        """Kill every process, and leave the exit status for the first debugger."""
        self.post(Topic.STATUS, status)
        self.signal_others(signal.SIGKILL)
        if self.plan.shared and self.plan.attach:  # Otherwise leaving the debugger kills it.
            with log.expected(gdb.error), parameters.changed("confirm", False):
                gdb.execute("kill", to_string=True)

    def end_orphans(self) -> None:
        """Kill the children if the user has killed this process, but not after a `detach`."""
        if self.own and not os.path.exists(f"/proc/{self.own.pid}"):
            self.signal_others(signal.SIGKILL)

    def posted_status(self) -> int | None:
        """The exit status that a child's debugger chose as it ended the program, if one did."""
        return next(iter(self.read(Topic.STATUS)), None)


def _wait_until(is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)

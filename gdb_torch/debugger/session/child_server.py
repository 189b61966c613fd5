"""The debugger of a child: it answers the first debugger, and is quiet until it has news."""

from __future__ import annotations

import os
import signal
import time

import gdb

from ...ipc.mailbox import Topic
from ...system import procfs
from ..diagnosis import stacks
from ..gdbapi import background, hooks, output
from . import signals
from .family import DETACH, STACKS, Family
from .internal_stops import InternalStops
from .streams import Stream

_POLL_SECONDS = 0.1
_PARENTS_SECONDS = 0.5  # The time that the parents' debuggers need to pass over a Ctrl-C.


class ChildServer:
    def __init__(self, family: Family, internal_stops: InternalStops, stdout: Stream) -> None:
        self._family, self._internal_stops = family, internal_stops
        self._requests: list[str] = []
        self._stdout, self._stderr = stdout, Stream(2)
        self._stderr.is_quiet = True
        if family.plan.attach:  # What it says of a child would read as if of the whole program.
            self._stdout.is_quiet = True
            self._stdout.hold()
            self._stderr.hold()
        hooks.before("quit", warn_of_leaving)
        background.start(self._listen)

    def on_attached(self) -> None:
        """Until now the child could die at any point, which draws warnings of all kinds."""
        self._stderr.release()

    def on_prompt_taken(self) -> None:
        """The child is at a stop for the user, so its debugger may speak."""
        self._stdout.is_quiet = False
        self._stdout.release()
        self._stderr.release()

    def on_signal(self, name: str) -> None:
        if name == signals.HALT_NAME:
            self._internal_stops.begin(self._answer)
        elif name == "SIGINT" and self._family.plan.attach and not self._internal_stops.is_pending:
            time.sleep(_PARENTS_SECONDS)  # They touch the terminal as they do so.

    def _listen(self) -> None:
        """In a thread: halt the child for each request, and kill it if the first debugger dies."""
        family = self._family
        answered: list[object] = []
        while procfs.is_debugger(family.plan.first_debugger):
            for request in family.read(Topic.REQUEST):
                is_possible = request[0] == STACKS or family.plan.attach
                if family.own and family.own.is_running and is_possible and request not in answered:
                    answered.append(request)
                    self._requests.append(request[0])
                    self._stdout.hold()
                    self._stderr.hold()
                    family.own.send_signal(signals.HALT)
            time.sleep(_POLL_SECONDS)
        if family.own and os.path.isdir(family.plan.shared):
            family.own.send_signal(signal.SIGKILL)

    def _answer(self) -> None:
        while self._requests:
            if self._requests.pop(0) == DETACH:
                gdb.execute("detach", to_string=True)
                return
            threads = stacks.all_threads(notes=[])
            self._family.post(Topic.THREADS, [thread.to_json() for thread in threads])
        self._stderr.release()
        if not self._stdout.is_quiet:
            self._stdout.release()


def warn_of_leaving() -> None:
    if gdb.selected_inferior().pid and gdb.parameter("confirm"):
        output.note('this is a child. Leaving kills the whole program; "detach" lets it go on')

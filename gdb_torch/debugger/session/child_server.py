"""The debugger of a child: it answers the first debugger, and is quiet until it has news."""

from __future__ import annotations

import os
import signal
import time

import gdb

from ...failures.failure import Failure
from ..diagnosis import stacks
from ..gdbapi import background, hooks, output
from . import family, internal_stops, signals, streams, why

_POLL_SECONDS, _ELDERS_SECONDS = 0.1, 0.5


class Server:
    """Make it before the session listens for stops."""

    def __init__(self, stdout: streams.Stream) -> None:
        self._requests: list[str] = []
        self._output, self._errors = stdout, streams.Stream(2)
        self._errors.is_quiet = True
        if family.plan.attach:  # What it says of a child would read as if of the whole program.
            self._output.is_quiet = True
            self._output.hold()
            self._errors.hold()
        hooks.before("quit", warn_of_leaving)
        why.listeners.append(self._failed)
        gdb.events.stop.connect(self._stopped)
        background.start(self._listen)

    def attached(self) -> None:
        """Until now the child could die at any point, which draws warnings of all kinds."""
        self._errors.release()

    def speak(self) -> None:
        """At a stop, once it is this debugger's turn."""
        self._output.is_quiet = False
        self._output.release()
        self._errors.release()

    def _failed(self, failure: Failure) -> None:
        family.tell("failure", failure.to_json())

    def _listen(self) -> None:
        """If the first debugger is killed, its process dies with it, and so must this one."""
        answered: list[object] = []
        while family.is_debugger(family.plan.first_debugger):
            for request in family.heard("request"):
                is_possible = request[0] == family.STACKS or family.plan.attach
                if family.own and family.own.is_running and is_possible and request not in answered:
                    answered.append(request)
                    self._requests.append(request[0])
                    self._output.hold()
                    self._errors.hold()
                    family.own.send(signals.HALT)
            time.sleep(_POLL_SECONDS)
        if family.own and os.path.isdir(family.plan.shared):
            family.own.send(signal.SIGKILL)

    def _answer(self) -> None:
        while self._requests:
            if self._requests.pop(0) == family.DETACH:
                gdb.execute("detach", to_string=True)
                return
            family.tell("threads", [thread.to_json() for thread in stacks.all_threads([])])
        self._errors.release()
        if not self._output.is_quiet:
            self._output.release()

    def _stopped(self, event: gdb.StopEvent) -> None:
        name = getattr(event, "stop_signal", "")
        if name == signals.HALT_NAME:
            internal_stops.begin(self._answer)
        elif name == "SIGINT" and family.plan.attach and not internal_stops.is_pending():
            time.sleep(_ELDERS_SECONDS)  # Their debuggers touch the terminal as they pass it over.


def warn_of_leaving() -> None:
    if gdb.selected_inferior().pid and gdb.parameter("confirm"):
        output.note('this is a child. Leaving kills the whole program; "detach" lets it go on')

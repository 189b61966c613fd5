"""The debugger of a child: it answers the first debugger, and is quiet until it has news."""

from __future__ import annotations

import os
import signal
import tempfile
import time

import gdb

from ..failures.failure import Failure
from . import background, family, hooks, interludes, output, parameters, stacks, why

_HALT, _HALT_NAME = 62, "SIG62"  # A real-time signal that the program never sees.
_POLL_SECONDS, _ELDERS_SECONDS = 0.1, 0.5


class _Stream:
    """Output that can be held back: what the debugger says of a child reads as if of the whole."""

    def __init__(self, number: int) -> None:
        self._number, self._real = number, os.dup(number)
        self._held = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def hold(self) -> None:
        os.dup2(self._held.fileno(), self._number)

    def release(self, replay: bool = False) -> None:
        gdb.flush()
        os.dup2(self._real, self._number)
        self._held.seek(0)
        if replay:
            os.write(self._number, self._held.readall())
        self._held.seek(0)
        self._held.truncate()


class Server:
    """Make it before the session listens for stops."""

    def __init__(self) -> None:
        self._requests: list[str] = []
        self._output, self._errors = _Stream(1), _Stream(2)
        self._is_quiet = bool(family.plan.attach)
        if self._is_quiet:
            self._output.hold()
        with parameters.changed("confirm", False):
            gdb.execute(f"handle {_HALT_NAME} stop nopass", to_string=True)
            if family.plan.is_worker:
                gdb.execute("handle SIGINT nostop noprint nopass", to_string=True)
        hooks.before("quit", warn_of_leaving)
        why.listeners.append(self._failed)
        gdb.events.stop.connect(self._stopped)
        background.start(self._listen)

    def speak(self) -> None:
        """At a stop, once it is this debugger's turn."""
        self._is_quiet = False
        self._output.release(replay=True)
        self._errors.release(replay=True)

    def _failed(self, failure: Failure) -> None:
        family.tell("failure", failure.to_json())
        self._output.release()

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
                    family.own.send(_HALT)
            time.sleep(_POLL_SECONDS)
        if family.own and os.path.isdir(family.plan.shared):
            family.own.send(signal.SIGKILL)

    def _answer(self) -> None:
        while self._requests:
            if self._requests.pop(0) == family.DETACH:
                gdb.execute("detach")
                return
            family.tell("threads", [thread.to_json() for thread in stacks.all_threads([])])
        self._errors.release()
        self._output.release()
        if self._is_quiet:
            self._output.hold()

    def _stopped(self, event: gdb.StopEvent) -> None:
        name = getattr(event, "stop_signal", "")
        if name == _HALT_NAME:
            interludes.begin(self._answer)
        elif name == "SIGINT" and family.plan.attach:
            time.sleep(_ELDERS_SECONDS)  # Their debuggers touch the terminal as they pass it over.


def warn_of_leaving() -> None:
    if gdb.selected_inferior().pid and gdb.parameter("confirm"):
        output.note('this is a child. Leaving kills the whole program; "detach" lets it go on')

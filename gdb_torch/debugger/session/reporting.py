"""Keeps this rank's report, and takes the stacks of a job that is stuck or told to end."""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

import gdb

from ...errors import Error
from ...failures import reports, threads
from ...failures.failure import Failure
from ...failures.threads import Thread
from ...ipc.plan import Plan
from ...ipc.protocol import STUCK
from ...system import paths, procfs, ranks
from ..diagnosis import stacks
from ..gdbapi import background, output
from ..inferior import python
from . import children, internal_stops, signals, streams, why
from .forwarding import Forwarder

_GRACE_SECONDS = 3
_HALTING_SECONDS, _STACKS_SECONDS = 2, 25


class Reporter:
    def __init__(self, plan: Plan, forwarder: Forwarder) -> None:
        self._plan, self._forwarder = plan, forwarder
        self._pid = 0
        self._requests: list[int] = []
        self._watcher: subprocess.Popen[bytes] | None = None
        self._has_halted, self._has_stacks = threading.Event(), threading.Event()
        rank, world_size = ranks.current() or (0, 1)
        self.report = reports.Report(rank, world_size, socket.gethostname(), time.time())
        self._write()
        why.listeners.append(self.failed)
        if plan.report:
            forwarder.before_delivery = self._before_delivery
        gdb.events.cont.connect(self._resumed)
        gdb.events.stop.connect(self._stopped)
        gdb.events.exited.connect(self._exited)
        gdb.events.gdb_exiting.connect(lambda _: self._stop_watching())
        self._listen()

    @property
    def has_interrupted(self) -> bool:
        """Whether a SIGINT is the reporter's own."""
        return bool(self._requests)

    def _listen(self) -> None:
        """While the program runs the debugger runs no Python, so a thread waits for requests."""
        incoming, self._outgoing = os.pipe()

        def relay() -> None:
            while request := os.read(incoming, 1)[0]:
                if self._pid:
                    self._requests.append(request)
                    with suppress(ProcessLookupError):
                        os.kill(self._pid, signal.SIGINT)

        background.start(relay)

    def _before_delivery(self, number: int) -> None:
        """In the forwarder's thread: SIGTERM waits until the stacks have been taken."""
        if number == signal.SIGTERM and self._pid and self.report.state == reports.RUNNING:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signals.HALT)
                if self._has_halted.wait(_HALTING_SECONDS):
                    self._has_stacks.wait(_STACKS_SECONDS)

    def _resumed(self, _event: object) -> None:
        self._pid = gdb.inferiors()[0].pid
        if self._plan.hang_after and not self._watcher:
            command = [
                str(paths.LOADER),
                "worker.hang_watch",
                str(os.getpid()),
                str(self._plan.hang_after),
            ]
            with background.signals_blocked():  # Slurm sends its signals to every process.
                self._watcher = subprocess.Popen(
                    [self._plan.python, *command],
                    stdin=subprocess.DEVNULL,
                    stdout=self._outgoing,
                    start_new_session=True,
                )

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.kill()
            self._watcher.wait()

    def _stopped(self, event: gdb.StopEvent) -> None:
        name = getattr(event, "stop_signal", "")
        if name == signals.HALT_NAME:
            internal_stops.begin(self._told_to_end)
        elif name == "SIGINT" and self._requests:
            requests, self._requests = self._requests, []
            if STUCK in requests:
                self._stuck()
            else:
                internal_stops.begin(_let_watcher_read)

    def _stuck(self) -> None:
        self._take_stacks(reports.HUNG, stacks.all_threads)
        seconds = f"{self._plan.hang_after:g}"
        with streams.speaking():
            gdb.write(
                f"\nerror: no progress for {seconds} s\n{threads.text(self.report.threads)}\n"
            )
        if self._plan.batch and self.report.world_size > 1:
            time.sleep(_GRACE_SECONDS)  # Ending first would fail the others' collectives.

    def _told_to_end(self) -> None:
        """A handler has little time to save its work, so it does not wait for torch's symbols."""
        self._has_halted.set()
        has_handler = procfs.handles(self._pid, signal.SIGTERM) and python.is_present()
        try:
            self._take_stacks(
                reports.TERMINATED, stacks.python_threads if has_handler else stacks.all_threads
            )
        finally:
            self._has_stacks.set()

    def _take_stacks(self, state: str, collect: Callable[[list[str]], list[Thread]]) -> None:
        if self.report.state in (reports.RUNNING, reports.HUNG):
            self._set(state)  # Reading symbols can take longer than torchrun waits.
            notes: list[str] = []
            self.report.threads = collect(notes)
            self._write()
            self.report.threads += children.threads()
            self._write()
            for note in notes:
                output.note(note)

    def failed(self, failure: Failure) -> None:
        if self.report.state == reports.RUNNING:
            failure = min([failure, *children.failures()], key=lambda each: each.time or math.inf)
            self.report.failure = failure
            self._set(reports.FAILED, failure.time)

    def _exited(self, event: gdb.ExitedEvent) -> None:
        if event.inferior.num != 1:
            return
        self._pid, self.report.exit_status = 0, getattr(event, "exit_code", None)
        killer = gdb.convenience_variable("_exitsignal")
        if signals.ending_signal() in self._forwarder.received:  # It was the job that was told.
            if self.report.state == reports.RUNNING:
                self._set(reports.TERMINATED)
        elif self.report.exit_status is None and killer is not None and children.outcome() != 0:
            names = {known.value: known.name for known in signal.Signals}
            name = names.get(int(killer), f"signal {killer}")
            how = "the usual sender is the kernel, when memory runs out" * (name == "SIGKILL")
            self.failed(Failure("signal", name, "the process was killed", how, time.time()))
        elif self.report.exit_status:
            self.failed(Failure("exit", f"exit status {self.report.exit_status}", time=time.time()))
        elif self.report.exit_status == 0:  # It has survived whatever went before.
            self.report.failure = None
            self._set(reports.EXITED)
        self._write()

    def _set(self, state: str, when: float = 0) -> None:
        self.report.state, self.report.time = state, when or time.time()
        self._write()

    def _write(self) -> None:
        if self._plan.report:
            file = Path(self._plan.report, f"rank-{self.report.rank}.json")
            try:
                paths.write_atomically(file, json.dumps(self.report.to_json()).encode())
            except OSError as error:
                output.note(f"cannot write {file}: {error.strerror}")


def _let_watcher_read() -> None:
    with suppress(Error):
        python.let_helpers_read()

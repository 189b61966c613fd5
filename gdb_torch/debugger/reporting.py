"""Keeps this rank's report, and takes the stacks of a job that is stuck or told to end."""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import gdb

from .. import paths
from ..errors import Error
from ..failures import reports, threads
from ..failures.failure import Failure
from ..plan import Plan
from ..protocol import BLIND, STUCK
from . import background, children, interludes, output, python, stacks, why

_GRACE_SECONDS = 3


class Reporter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._pid = 0
        self._requests: list[int] = []
        self._watcher: subprocess.Popen[bytes] | None = None
        rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or "0"
        size = os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or "1"
        self.report = reports.Report(int(rank), int(size), socket.gethostname(), time.time())
        self._write()
        why.listeners.append(self.failed)
        children.is_interrupted_on_request = lambda: bool(self._requests)
        gdb.events.cont.connect(self._resumed)
        gdb.events.stop.connect(self._stopped)
        gdb.events.exited.connect(self._exited)
        gdb.events.gdb_exiting.connect(lambda _: self._stop_watching())
        self._listen()

    def _listen(self) -> None:
        """While the program runs the debugger runs no Python, so a thread waits for requests."""
        incoming, self._outgoing = os.pipe()
        if self._plan.report:
            os.set_blocking(self._outgoing, False)
            signal.signal(signal.SIGTERM, lambda *_: None)
            signal.set_wakeup_fd(self._outgoing)

        def relay() -> None:
            while request := os.read(incoming, 1)[0]:
                if self._pid and request in (signal.SIGTERM, STUCK, BLIND):
                    self._requests.append(request)
                    with suppress(OSError):
                        os.kill(self._pid, signal.SIGINT)

        background.start(relay)

    def _resumed(self, _event: object) -> None:
        self._pid = gdb.inferiors()[0].pid
        if self._plan.hang_after and not self._watcher:
            command = [
                str(paths.LOADER),
                "analysis.hang",
                str(os.getpid()),
                str(self._plan.hang_after),
            ]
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
        if getattr(event, "stop_signal", "") != "SIGINT" or not self._requests:
            return
        requests, self._requests = self._requests, []
        if STUCK in requests:
            self._take_stacks(reports.HUNG)
            seconds = f"{self._plan.hang_after:g}"
            gdb.write(
                f"\nerror: no progress for {seconds} s\n{threads.text(self.report.threads)}\n"
            )
            if self._plan.batch and self.report.world_size > 1:
                time.sleep(_GRACE_SECONDS)  # Ending first would fail the others' collectives.
        elif signal.SIGTERM in requests:
            self._take_stacks(reports.TERMINATED)
            interludes.begin(self._pass_on)
        else:
            interludes.begin(_let_watcher_read)

    def _pass_on(self) -> None:
        os.kill(self._pid, signal.SIGTERM)
        children.send(signal.SIGTERM)

    def _take_stacks(self, state: str) -> None:
        if self.report.state in (reports.RUNNING, reports.HUNG):
            self._set(state)  # Reading symbols can take longer than torchrun waits.
            notes: list[str] = []
            self.report.threads = stacks.all_threads(notes)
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
        if self.report.exit_status is None and killer is not None and children.outcome() != 0:
            name = signal.Signals(int(killer)).name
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
            restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            folder = Path(self._plan.report, f"restart-{restarts}" * (restarts != "0"))
            file = folder / f"rank-{self.report.rank}.json"
            try:
                paths.write_atomically(file, json.dumps(self.report.to_json()).encode())
            except OSError as error:
                output.note(f"cannot write {file}: {error.strerror}")


def _let_watcher_read() -> None:
    with suppress(Error):
        python.let_helpers_read()

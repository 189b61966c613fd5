"""The debugger's side of `--hang-after`. A separate process watches the program's progress."""

from __future__ import annotations

import os
import signal
import subprocess

from ...errors import Error
from ...ipc.alerts import STUCK
from ...ipc.plan import Plan
from ...system import log, paths
from ..gdbapi import background
from ..inferior import python
from .internal_stops import InternalStops


class HangWatch:
    """The debugger runs no Python while the program runs, so a thread waits for the alerts.

    At each one it interrupts the program with SIGINT.
    """

    def __init__(self, plan: Plan) -> None:
        self.is_stuck = False  # Whether the program is stopped for a hang.
        self._plan = plan
        self._pid = 0
        self._alerts: list[int] = []
        self._watcher: subprocess.Popen[bytes] | None = None

    def on_resume(self, pid: int) -> None:
        self._pid, self.is_stuck = pid, False
        if self._watcher is None:
            arguments = ["worker.hang_watch", str(os.getpid()), str(self._plan.hang_after)]
            with background.signals_blocked():  # Slurm sends its signals to every process.
                self._watcher = subprocess.Popen(
                    [self._plan.python, str(paths.LOADER), *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    start_new_session=True,
                )
            background.start(self._relay)

    def _relay(self) -> None:
        assert self._watcher and self._watcher.stdout
        while alert := os.read(self._watcher.stdout.fileno(), 1):
            if self._pid:
                self._alerts.append(alert[0])
                with log.expected(ProcessLookupError):
                    os.kill(self._pid, signal.SIGINT)

    def claims_signal(self, name: str, internal_stops: InternalStops) -> bool:
        """Whether the signal is this watch's own. If so, it decides what the stop is for."""
        if name != "SIGINT" or not self._alerts:
            return False
        alerts, self._alerts = self._alerts, []
        if STUCK in alerts:
            self.is_stuck = True
        else:
            internal_stops.begin(_let_watcher_read)
        return True

    def on_exit(self) -> None:
        self._pid = 0

    def stop(self) -> None:
        if self._watcher:
            self._watcher.kill()
            self._watcher.wait()


def _let_watcher_read() -> None:
    with log.expected(Error):
        python.let_helpers_read()

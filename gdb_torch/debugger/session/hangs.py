"""Tells whether the program is stuck: for `--hang-after`, and when Ctrl-C finds a kernel."""

from __future__ import annotations

import os
import signal
import subprocess
import time

import gdb

from ...errors import Error
from ...ipc.alerts import STUCK
from ...ipc.plan import Plan
from ...system import log, paths
from ..gdbapi import background
from ..inferior import frames, kernels, python
from .internal_stops import InternalStops

_KERNEL_SECONDS = 10


class HangWatch:
    """A separate process watches the program's progress, and a thread waits for its alerts.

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


class KernelProbe:
    """For a run with no prompt, where Ctrl-C belongs to the program.

    A program that waits for a stuck kernel never gets to its handler. So it is given the signal,
    and is interrupted again a little later. That is a stop only if the same kernel still runs.
    """

    def __init__(self) -> None:
        self._grids: set[int] = set()
        self._has_interrupted = False

    def claims_signal(self, name: str, internal_stops: InternalStops) -> bool:
        if name != "SIGINT":
            return False
        grids = {launch.grid_id for launch in kernels.active()}
        if self._has_interrupted:
            self._has_interrupted = False
            if not grids & self._grids:
                internal_stops.begin()
            return True
        if not grids:
            return False
        self._grids, pid = grids, gdb.selected_inferior().pid
        internal_stops.begin(_select_main_thread, resume="signal SIGINT")
        background.start(lambda: self._interrupt_later(pid))
        return True

    def _interrupt_later(self, pid: int) -> None:
        time.sleep(_KERNEL_SECONDS)
        self._has_interrupted = True
        with log.expected(ProcessLookupError):
            os.kill(pid, signal.SIGINT)


def _select_main_thread() -> None:
    frames.select_host_thread(min(gdb.selected_inferior().threads(), key=lambda each: each.num))


def _let_watcher_read() -> None:
    with log.expected(Error):
        python.let_helpers_read()

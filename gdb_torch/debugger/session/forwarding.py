"""Passes a signal sent to `gdb-torch run` on to the program, which the sender took it for.

The debugger has the process id that the sender knows, and the program has a process group of its
own. Left alone, the debugger would quit and kill the program.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import threading
import time
from typing import Callable

from ...ipc.alerts import FORWARDED_SIGNALS, SENT_TO_ALL, SENT_TO_GROUP
from ...ipc.plan import Plan
from ...system import log, paths
from ..gdbapi import background

_GATHERING_SECONDS = 0.2  # For the witnesses to report a signal that the debugger got.


def ignore_signals() -> None:
    """Keep the debugger alive through the signals that are meant for the program."""
    for number in FORWARDED_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)


class Forwarder:
    """Its work is done by a thread, because the debugger runs no Python while the program runs.

    That thread calls `before(pid, signal)` and `after(signal)` around the delivery of each signal.
    """

    def __init__(
        self, plan: Plan, before: Callable[[int, int], None], after: Callable[[int], None]
    ) -> None:
        self._before, self._after = before, after
        self.received: set[int] = set()
        self.sent_to_one: set[int] = set()  # The signals that the program's children did not get.
        self._pid = 0
        self._has_started = threading.Event()
        self._incoming, outgoing = os.pipe()
        os.set_blocking(outgoing, False)
        signal.set_wakeup_fd(outgoing)
        ignore_signals()
        with background.signals_blocked():
            self._witnesses = subprocess.Popen(
                [plan.python, "-I", "-S", str(paths.LOADER), "launcher.witness", plan.command_line],
                stdin=subprocess.PIPE,
                stdout=outgoing,
                stderr=subprocess.DEVNULL,
            )
        background.start(self._relay)

    def on_resume(self, pid: int) -> None:
        self._pid = pid
        self._has_started.set()

    def on_exit(self) -> None:
        self._pid = 0

    def _relay(self) -> None:
        while True:
            reports = self._gather()
            self._has_started.wait()
            for number in sorted(reports.intersection(FORWARDED_SIGNALS)):
                self._before(self._pid, number)
                if SENT_TO_ALL | number not in reports:  # Otherwise the program has its own copy.
                    self._deliver(number, to_group=SENT_TO_GROUP | number in reports)
                self._after(number)

    def _gather(self) -> set[int]:
        """Wait for a signal, and return what the debugger and the witnesses got at that time."""
        reports: set[int] = set()
        deadline = None
        while True:
            timeout = None if deadline is None else max(0.0, deadline - time.monotonic())
            if not select.select([self._incoming], [], [], timeout)[0]:
                return reports
            reports.update(os.read(self._incoming, 256))
            self.received |= reports.intersection(FORWARDED_SIGNALS)
            deadline = deadline or time.monotonic() + _GATHERING_SECONDS

    def _deliver(self, number: int, to_group: bool) -> None:
        pid = self._pid
        if not pid:
            return
        with log.expected(ProcessLookupError):
            if to_group and os.getpgid(pid) != os.getpgrp():
                os.killpg(os.getpgid(pid), number)
            else:
                self.sent_to_one.add(number)
                os.kill(pid, number)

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
from contextlib import suppress
from typing import Callable

import gdb

from ...ipc.plan import Plan
from ...ipc.protocol import FORWARDED_SIGNALS, SENT_TO_ALL, SENT_TO_GROUP
from ...system import paths
from ..gdbapi import background, caches

_GATHERING_SECONDS = 0.2  # For the witnesses to report a signal that the debugger got.


def ignore_signals() -> None:
    """Keep the debugger alive through the signals that are meant for the program."""
    for number in FORWARDED_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)


class Forwarder:
    """Its work is done by a thread, because the debugger runs no Python while the program runs."""

    def __init__(self, plan: Plan) -> None:
        self.received: set[int] = set()
        # These are called in that thread, around the delivery of each signal.
        self.before_delivery: Callable[[int], None] = lambda _: None
        self.after_delivery: Callable[[int], None] = lambda _: None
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
        caches.on_resume(self._resumed)
        gdb.events.exited.connect(self._exited)
        background.start(self._relay)

    def _resumed(self) -> None:
        self._pid = gdb.inferiors()[0].pid
        self._has_started.set()

    def _exited(self, event: gdb.ExitedEvent) -> None:
        if event.inferior.num == 1:
            self._pid = 0

    def _relay(self) -> None:
        while True:
            reports = self._gather()
            self._has_started.wait()
            for number in sorted(reports.intersection(FORWARDED_SIGNALS)):
                self.before_delivery(number)
                if SENT_TO_ALL | number not in reports:  # Otherwise the program has its own copy.
                    self._deliver(number, to_group=SENT_TO_GROUP | number in reports)
                self.after_delivery(number)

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
        with suppress(ProcessLookupError):
            if to_group and os.getpgid(pid) != os.getpgrp():
                os.killpg(os.getpgid(pid), number)
            else:
                self.sent_to_one.add(number)
                os.kill(pid, number)

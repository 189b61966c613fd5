"""Keeps this rank's report, and takes the stacks of a job that is stuck or told to end."""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import threading
import time
from pathlib import Path
from typing import Callable

import gdb

from ...failures import reports
from ...failures.failure import Failure
from ...failures.threads import Thread
from ...system import log, paths, procfs, ranks
from ..diagnosis import stacks
from ..gdbapi import output
from ..inferior import python
from . import signals
from .family import Family

_HALTING_SECONDS, _STACKS_SECONDS = 2, 25


class Reporter:
    """It writes the report only if the plan names a folder for it."""

    def __init__(self, family: Family) -> None:
        self._family, self._folder = family, family.plan.report
        self._has_halted, self._has_stacks = threading.Event(), threading.Event()
        rank, world_size = ranks.current() or (0, 1)
        self.report = reports.Report(rank, world_size, socket.gethostname(), time.time())
        self._write()

    def before_signal(self, pid: int, number: int) -> None:
        """In the forwarder's thread: SIGTERM waits until `on_halted` has taken the stacks."""
        if number == signal.SIGTERM and self._folder and self.report.state == reports.RUNNING:
            with log.expected(ProcessLookupError):
                os.kill(pid, signals.HALT)
                if self._has_halted.wait(_HALTING_SECONDS):
                    self._has_stacks.wait(_STACKS_SECONDS)

    def on_halted(self) -> None:
        """A handler has little time to save its work, so it does not wait for torch's symbols."""
        self._has_halted.set()
        pid = gdb.inferiors()[0].pid
        has_handler = procfs.handles(pid, signal.SIGTERM) and python.is_present()
        collect = stacks.python_threads if has_handler else stacks.all_threads
        try:
            self._take_stacks(reports.TERMINATED, collect)
        finally:
            self._has_stacks.set()

    def on_hang(self) -> None:
        """Record it at once, because explaining it takes time that torchrun may not give."""
        if self.report.state == reports.RUNNING:
            self._set_state(reports.HUNG)

    def take_hung_stacks(self) -> list[Thread]:
        """Record the threads of all the program's processes, and return them."""
        self._take_stacks(reports.HUNG, stacks.all_threads)
        return self.report.threads

    def _take_stacks(self, state: str, collect: Callable[[list[str]], list[Thread]]) -> None:
        """Each step is written at once, because torchrun may not wait for the next."""
        if self.report.state not in (reports.RUNNING, reports.HUNG):
            return
        self._set_state(state)
        notes: list[str] = []
        self.report.threads = collect(notes)
        self._write()
        self.report.threads += self._family.threads()
        self._write()
        for note in notes:
            output.note(note)

    def on_failure(self, failure: Failure) -> None:
        """The report keeps the earliest failure, which may be a child's."""
        if failure.kind == "hang":
            self.report.failure = failure
            self._write()
        elif self.report.state == reports.RUNNING:
            known = [failure, *self._family.failures()]
            self.report.failure = min(known, key=lambda each: each.time or math.inf)
            self._set_state(reports.FAILED, self.report.failure.time)

    def on_exit(self, status: int | None, was_told_to_end: bool) -> None:
        """`status` is None if a signal or the user ended the program."""
        self.report.exit_status = status
        killer = signals.exit_signal()
        if was_told_to_end:
            if self.report.state == reports.RUNNING:
                self._set_state(reports.TERMINATED)
        elif status is None and killer is not None and self._family.posted_status() != 0:
            self.on_failure(_killed_by(killer))
        elif status:
            self.on_failure(Failure("exit", f"exit status {status}", time=time.time()))
        elif status == 0:  # It has survived whatever went before.
            self.report.failure = None
            self._set_state(reports.EXITED)
        self._write()

    def _set_state(self, state: str, when: float = 0) -> None:
        self.report.state, self.report.time = state, when or time.time()
        self._write()

    def _write(self) -> None:
        if self._folder:
            file = Path(self._folder, f"rank-{self.report.rank}.json")
            try:
                paths.write_atomically(file, json.dumps(self.report.to_json()).encode())
            except OSError as error:
                output.note(f"cannot write {file}: {error.strerror}")


def _killed_by(number: int) -> Failure:
    names = {known.value: known.name for known in signal.Signals}
    name = names.get(number, f"signal {number}")
    failure = Failure("signal", name, "the process was killed", time=time.time())
    if number == signal.SIGKILL:
        failure.how = "the usual sender is the kernel, when memory runs out"
    return failure

"""Keeps this rank's report, and takes the stacks of a job that is stuck or told to end."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from typing import Callable, Iterator

import gdb

from ...failures import reports, succession
from ...failures.failure import Failure
from ...failures.rank_file import RankFile
from ...failures.threads import Thread
from ...system import log, procfs, ranks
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
        self._file = RankFile(self._folder, rank, world_size, time.time())
        self.report = self._file.new_report()
        if self._folder:
            with self._complaining():
                self._file.begin(job_started=self.report.started)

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
        """If the failure only follows that of a child, the report gets the child's."""
        if failure.kind == "hang":
            notes = [*failure.notes, *succession.notes_on(self._family.failures())]
            self.report.failure = replace(failure, notes=notes)
            self._write()
        elif self.report.state == reports.RUNNING:
            self.report.failure = self._family.cause_of(failure, self.report.world_size > 1)
            self._set_state(reports.FAILED, self.report.failure.time)

    def on_exit(self, status: int | None, was_told_to_end: bool) -> None:
        """`status` is None if a signal or the user ended the program."""
        self.report.exit_status = status
        killer, posted = signals.exit_signal(), self._family.posted_status()
        if was_told_to_end:
            if self.report.state == reports.RUNNING:
                self._set_state(reports.TERMINATED)
        elif status is None and killer is not None and posted is None:
            self.on_failure(succession.killed_by(killer, self._family.pid))
        elif status or posted:
            self.on_failure(succession.exited_with(status or posted))
        elif status == 0:  # It has survived whatever went before.
            self.report.failure = None
            self._set_state(reports.EXITED)
        self._write()

    def _set_state(self, state: str, when: float = 0) -> None:
        self.report.state, self.report.time = state, when or time.time()
        self._write()

    def _write(self) -> None:
        if self._folder:
            with self._complaining():
                self._file.write(self.report)

    @contextmanager
    def _complaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            output.note(f"cannot write {self._file.path}: {error.strerror}")

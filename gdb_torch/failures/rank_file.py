"""One rank's report under standby, which several processes take turns to write."""

from __future__ import annotations

import json
import socket
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from ..errors import Error
from ..system import log, paths
from . import hints, reports
from .failure import Failure
from .reports import Report
from .threads import Thread


@dataclass(frozen=True)
class RankFile:
    """Each method raises OSError if the report cannot be written."""

    folder: str
    rank: int
    world_size: int
    started: float  # When the rank began. It tells this rank's report from any other.

    @property
    def path(self) -> Path:
        return Path(self.folder, f"rank-{self.rank}.json")

    @contextmanager
    def complaining(self) -> Iterator[None]:
        """A report that cannot be written in the block costs one line, and nothing else."""
        try:
            yield
        except OSError as error:
            print(f"gdb-torch: cannot write {self.path}: {error.strerror}", file=sys.stderr)

    def begin(self, job_started: float) -> None:
        """A failure of an earlier program of the same job, as in a shell script, is kept."""
        earlier = self._read()
        if not (earlier and earlier.failure and earlier.started >= job_started):
            self._write(Report(self.rank, self.world_size, socket.gethostname(), self.started))

    def own(self) -> Report | None:
        """None if the file is now another's, as when this process has launched the real ranks."""
        report = self._read()
        return report if report and report.started == self.started else None

    def record_failure(self, failure: Failure, threads: list[Thread], is_final: bool) -> None:
        """The earliest failure stays. A later account of the same one replaces it."""
        report = self.own()
        if report is None or (report.failure and report.failure.time != failure.time):
            return
        report.state = reports.HUNG if failure.kind == "hang" else reports.FAILED
        report.time, report.failure = failure.time, failure
        report.threads = threads or report.threads
        report.is_being_explained = not is_final
        self._write(report)

    def record_end(self, status: int | None, threads: list[Thread]) -> None:
        """`status` is None for a rank that is told to end."""
        report = self.own()
        if report is None:
            return
        report.exit_status = status
        if status == 0:  # It has survived whatever went before.
            report.state, report.time, report.failure = reports.EXITED, time.time(), None
        elif report.state == reports.RUNNING and status is None:
            report.state, report.time, report.threads = reports.TERMINATED, time.time(), threads
        elif report.state == reports.RUNNING:
            report.state, report.time = reports.FAILED, time.time()
            report.failure = Failure("exit", f"exit status {status}", time=report.time)
        self._write(report)

    def first_being_explained(self, since: float) -> Report | None:
        """The rank that failed first, if it is another one and a debugger is at work on it."""
        failed = []
        for file in Path(self.folder).glob("rank-*.json"):
            with log.expected(Error):
                report = reports.read(file)
                if report.failure and report.world_size == self.world_size and report.time > since:
                    failed.append((hints.is_echo(report.failure.message), report.time, report))
        first = min(failed, key=lambda each: each[:2])[2] if failed else None
        return first if first and first.rank != self.rank and first.is_being_explained else None

    def _read(self) -> Report | None:
        with log.expected(Error):
            return reports.read(self.path)
        return None

    def _write(self, report: Report) -> None:
        paths.write_atomically(self.path, json.dumps(report.to_json()).encode())

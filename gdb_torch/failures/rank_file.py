"""The file of one rank's report. Under standby, several processes take turns to write it."""

from __future__ import annotations

import json
import signal
import socket
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator

from ..errors import Error
from ..system import log, paths
from . import earlier_jobs, reports, succession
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
    leader: int = 0  # Under standby, the id of the rank's own process. The others are its children.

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
        if self.path.exists():
            earlier_jobs.set_aside(self.path, job_started)
        earlier = _read(self.path)
        if not (earlier and earlier.failure and earlier.started >= job_started):
            _write(self.path, self.new_report())

    def new_report(self) -> Report:
        return Report(self.rank, self.world_size, socket.gethostname(), self.started)

    def own(self) -> Report | None:
        """None if the file is now another's, as when this process has launched the real ranks."""
        return self._find()[1]

    def write(self, report: Report) -> None:
        _write(self._find()[0], report)

    def _find(self) -> tuple[Path, Report | None]:
        """A later job may have set this rank's report aside while the rank still ran."""
        for folder in (Path(self.folder), *reversed(earlier_jobs.folders(Path(self.folder)))):
            report = _read(folder / self.path.name)
            if report and report.started == self.started:
                return folder / self.path.name, report
        return self.path, None

    def record_failure(self, failure: Failure, threads: list[Thread], is_final: bool) -> None:
        """A later account of the same failure replaces it.

        A child's failure stands only until another's, or the rank's own end, shows it survived.
        """
        report = self.own()
        if report is None:
            return
        earlier, account_time = report.failure, failure.time
        if earlier and earlier.time == failure.time:
            notes = dict.fromkeys([*failure.notes, *succession.notes_in(earlier)])
            failure = replace(failure, notes=list(notes))
        elif earlier and (failure.time < earlier.time or not succession.is_undecided(earlier)):
            return
        elif failure.pid == self.leader:
            failure = self._cause_of(failure, earlier)
        elif earlier and (earlier.pid == failure.pid or succession.follows_another(failure)):
            return
        else:
            failure = succession.as_undecided(self._cause_of(failure, earlier))
        report.state = reports.HUNG if failure.kind == "hang" else reports.FAILED
        report.time, report.failure = failure.time, failure
        report.threads = threads or report.threads
        if failure.time == account_time:
            report.is_being_explained = not is_final
        self.write(report)

    def _cause_of(self, last: Failure, earlier: Failure | None) -> Failure:
        if earlier is None:
            return last
        return succession.cause_of(last, [earlier], has_peers=self.world_size > 1)

    def record_end(self, status: int | None, threads: list[Thread]) -> None:
        """`status` is None for a rank that is told to end."""
        report = self.own()
        if report is None:
            return
        report.exit_status, earlier = status, report.failure
        is_open = earlier is None or succession.is_undecided(earlier)
        if status == 0:  # It has survived whatever went before.
            report.state, report.time, report.failure = reports.EXITED, time.time(), None
        elif is_open and status is None:
            report.state, report.time, report.threads = reports.TERMINATED, time.time(), threads
            if earlier:
                killed = succession.killed_by(signal.SIGTERM, self.leader)
                report.failure = self._cause_of(killed, earlier)
        elif is_open:
            report.failure = self._cause_of(succession.exited_with(status), earlier)
            report.state, report.time = reports.FAILED, report.failure.time
        if earlier and not (report.failure and report.failure.time == earlier.time):
            report.is_being_explained = False  # A child's attendant may still be at work.
        self.write(report)

    def first_being_explained(self, since: float) -> Report | None:
        """The rank that failed first, if it is another one and a debugger is at work on it."""
        failed = [
            report
            for report in earlier_jobs.readable_reports(Path(self.folder)).values()
            if report.failure and report.world_size == self.world_size and report.time > since
        ]
        first = min(failed, key=lambda each: (bool(each.lost_peer), each.time), default=None)
        return first if first and first.rank != self.rank and first.is_being_explained else None


def _read(file: Path) -> Report | None:
    with log.expected(Error):
        return reports.read(file)
    return None


def _write(file: Path, report: Report) -> None:
    paths.write_atomically(file, json.dumps(report.to_json()).encode())

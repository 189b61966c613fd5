"""Keeps the reports of a job that did not end well, when another job uses the same folder."""

from __future__ import annotations

from pathlib import Path

from ..errors import Error
from ..system import log, paths
from . import reports
from .reports import Report

_PREFIX = "earlier-"


def folders(folder: Path) -> list[Path]:
    """The folders with the reports of earlier jobs, oldest first."""
    found = [each for each in folder.glob(f"{_PREFIX}*") if each.name[len(_PREFIX) :].isdecimal()]
    return sorted(found, key=_number)


def readable_reports(folder: Path) -> dict[Path, Report]:
    found = {}
    for file in folder.glob("rank-*.json"):
        with log.expected(Error):
            found[file] = reports.read(file)
    return found


def set_aside(file: Path, job_started: float) -> None:
    """If the report in `file` is an earlier job's, take all of that job's out of the way.

    They go to a new folder, unless every one of its ranks exited normally. The first rank to come
    does this for all.
    """
    with paths.locked(file.parent):
        found = readable_reports(file.parent) if file.exists() else {}
        own = found.get(file)
        if own is None or own.started >= job_started:
            return
        ended = own.time or job_started  # What started after that is the new job's.
        of_job = {
            path: report
            for path, report in found.items()
            if report.world_size == own.world_size and report.started <= ended
        }
        if all(report.is_clean for report in of_job.values()):
            for path in of_job:
                path.unlink(missing_ok=True)
            return
        latest = max(map(_number, folders(file.parent)), default=0)
        kept = file.with_name(f"{_PREFIX}{latest + 1}")
        kept.mkdir(exist_ok=True)
        for path in of_job:
            with log.expected(FileNotFoundError):  # Some shared disks have no locks.
                path.replace(kept / path.name)


def _number(folder: Path) -> int:
    return int(folder.name[len(_PREFIX) :])

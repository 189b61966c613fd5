"""The folder where standby leaves each failure for a plugin, which shows it in its own way.

Each process that fails gets a rank's report there, as if it were a job of its own. A notebook also
keeps its cells there, since those who examine it could not otherwise read their source.
"""

from __future__ import annotations

import json
import linecache
import shutil
from dataclasses import replace
from os import listdir  # A test may replace `os.listdir`.
from pathlib import Path

from ..errors import Error
from ..failures import reports, stacks
from ..failures.failure import Failure
from ..system import log, procfs
from .settings import Standby


class Inbox:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self._cells = self.folder / "cells.jsonl"
        self._taken: set[tuple[int, float]] = set()

    def settings_for(self, settings: Standby, pid: int) -> Standby:
        """Those with which an attendant leaves that process's failure here."""
        report = str(self.folder / str(pid))
        return replace(settings, report=report, rank_folder="", leader=0, rank=[], batch=True)

    def take(self) -> list[Failure]:
        """The failures that have come since the last call, oldest first."""
        names: list[str] = []
        with log.expected(OSError):
            names = listdir(self.folder)
        found = []
        for pid in map(int, filter(str.isdecimal, names)):
            with log.expected(Error):
                report = reports.read(self.folder / str(pid) / "rank-0.json")
                if report.failure and (not report.is_being_explained or procfs.has_ended(pid)):
                    shutil.rmtree(self.folder / str(pid), ignore_errors=True)
                    # The attendant may outlast the process, and write its report once more.
                    if (pid, report.failure.time) not in self._taken:
                        self._taken.add((pid, report.failure.time))
                        found.append(replace(report.failure, pid=pid))
        return sorted(found, key=lambda each: each.time)

    def keep_cell(self, file: str, name: str) -> None:
        """`file` is what the cell's code objects call it, and `name` what the user does."""
        stacks.cell_names[file] = name
        with log.expected(OSError), self._cells.open("a") as cells:
            print(json.dumps([file, name, linecache.getlines(file)]), file=cells)

    def learn_cells(self) -> None:
        """From now on this process has the names and the lines of the cells that were kept."""
        with log.expected(OSError, ValueError), self._cells.open() as cells:
            for file, name, lines in map(json.loads, cells):
                stacks.cell_names[file] = name
                linecache.cache[file] = (sum(map(len, lines)), None, lines, file)


def learn_cells(settings: Standby) -> None:
    """For each process that examines a held one."""
    if settings.inbox:
        Inbox(settings.inbox).learn_cells()

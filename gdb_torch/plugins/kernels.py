"""The folder of each notebook's kernel. One that dies leaves it, and its successor reads it."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Iterator, NamedTuple

from ..failures import stacks
from ..failures.failure import Failure
from ..ipc.inbox import Inbox
from ..system import log, procfs

_PREFIX = "gdb-torch-kernel-"
_KEPT_SECONDS = 7 * 24 * 3600


class Death(NamedTuple):
    pid: int
    time: float  # That of the failure or, with none, that at which the cell began.
    failure: Failure | None
    cell: str  # The source of the cell that was running, if one was.


class KernelFolder:
    def __init__(self, path: Path) -> None:
        """Raises OSError or ValueError if it is no such folder."""
        self.inbox = Inbox(path)
        self._path, self._running = path, path / "running"
        self.pid, self.marks = json.loads((path / "owner").read_bytes())

    @classmethod
    def create(cls, marks: list[str]) -> KernelFolder:
        """A later kernel with any of the same `marks` is this one's successor."""
        path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        (path / "owner").write_text(json.dumps([os.getpid(), marks]))
        return cls(path)

    def note_running(self, cell: str) -> None:
        with log.expected(OSError):
            self._running.write_text(json.dumps([time.time(), cell]))

    def death(self) -> Death | None:
        """None if the kernel was killed while it was idle, which is no failure of the notebook."""
        self.inbox.learn_cells()
        for failure in self.inbox.take():
            if failure.pid == self.pid:
                return Death(self.pid, failure.time, failure, "")
        with log.expected(OSError, ValueError):
            began, cell = json.loads(self._running.read_bytes())
            if cell:
                return Death(self.pid, began, None, cell)
        return None

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)

    def remove_own(self) -> None:
        """A forked child may run its parent's exit functions."""
        if os.getpid() == self.pid:
            self.remove()


def take_deaths(marks: list[str]) -> Iterator[Death]:
    """Those of this kernel's predecessors, each only once. Meanwhile cells have their old names."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with log.expected(OSError, ValueError):
            facts = path.lstat()
            if facts.st_uid != os.getuid():
                continue
            folder = KernelFolder(path)
            if not procfs.has_ended(folder.pid):
                continue
            if set(marks) & set(folder.marks):
                names = dict(stacks.cell_names)
                if death := folder.death():
                    yield death
                stacks.cell_names = names
                folder.remove()
            elif time.time() > facts.st_mtime + _KEPT_SECONDS or not folder.marks:
                folder.remove()

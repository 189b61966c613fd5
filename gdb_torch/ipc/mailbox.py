"""How the debuggers of one program write to each other: as files in a folder that they share."""

from __future__ import annotations

import json
from enum import Enum
from pathlib import Path
from typing import Any

from ..system import log, paths


class Topic(Enum):
    PROCESS = "process"  # That a debugger holds the process, and how.
    REQUEST = "request"  # What the first debugger asks of the others.
    THREADS = "threads"  # A child's stacks, in answer to such a request.
    THROWS = "throws"  # A child's latest C++ exceptions.
    FAILURE = "failure"  # A child's failure.
    DEATH = "death"  # The signal that has killed a child.
    BREAKPOINTS = "breakpoints"  # Why a child did not stop at each breakpoint.
    STATUS = "status"  # The exit status of a debugger that the user has left.


class Mailbox:
    """The mailbox of the process `pid`. It has at most one message on each topic."""

    def __init__(self, folder: str, pid: int) -> None:
        self._folder, self._pid = Path(folder), pid

    def _file(self, topic: Topic) -> Path:
        return self._folder / f"mail-{topic.value}-{self._pid}"

    def post(self, topic: Topic, content: Any) -> None:
        """Replace this process's message. It is lost if the program has ended meanwhile."""
        with log.expected(OSError):
            if self._folder.is_dir():
                paths.write_atomically(self._file(topic), json.dumps(content).encode())

    def has_posted(self, topic: Topic) -> bool:
        return self._file(topic).exists()

    def withdraw(self, topic: Topic) -> None:
        self._file(topic).unlink(missing_ok=True)

    def read(self, topic: Topic) -> list[Any]:
        """The messages of all the other processes."""
        found = []
        for file in self._files(topic):
            if file != self._file(topic):
                with log.expected(FileNotFoundError):  # Its sender has just withdrawn it.
                    found.append(json.loads(file.read_bytes()))
        return found

    def clear(self, topic: Topic) -> None:
        """Remove the messages of every process."""
        for file in self._files(topic):
            file.unlink(missing_ok=True)

    def _files(self, topic: Topic) -> list[Path]:
        with log.expected(FileNotFoundError):  # The folder goes when the program ends.
            return sorted(self._folder.glob(f"mail-{topic.value}-*[0-9]"))
        return []

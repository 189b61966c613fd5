"""What a worker and the controller leave for each other, in a folder that outlasts the worker.

A test may have replaced functions of `os` or `json`, so what runs for every test has its own names.
"""

from __future__ import annotations

import json
import mmap
from hashlib import sha256
from os import F_OK, access, getpid
from pathlib import Path
from typing import NamedTuple

from ...system import log, paths

COLLECT = "collect"
_ROOM = 1 << 8


class Step(NamedTuple):
    """What a worker is doing."""

    pid: int = 0
    phase: str = ""  # COLLECT, a phase of a test, or nothing between those.
    key: str = ""  # That of the collector or the test.
    fixture: str = ""  # The key of a fixture that is being set up, if tests share it.


def key_of(*names: object) -> str:
    """A test's id may have any length and any characters."""
    return sha256(ascii(names).encode()).hexdigest()[:32]


class Progress:
    """A worker's step. It is mapped, so a test that replaces `open` does not disturb it."""

    def __init__(self, inbox: Path) -> None:
        with open(inbox / "step", "w+b") as file:
            file.truncate(_ROOM)
            self._shared = mmap.mmap(file.fileno(), _ROOM)
        self._pid = getpid()
        # It stands for a worker's terminal, which leads nowhere.
        self.terminal = open(inbox / "terminal", "w", errors="replace")  # noqa: SIM115
        self.note()

    def note(self, phase: str = "", key: str = "", fixture: str = "") -> None:
        self.step = Step(self._pid, phase, key, fixture)
        if getpid() == self._pid:
            self._shared[:] = f"{self._pid},{phase},{key},{fixture}".encode().ljust(_ROOM)

    def clear_terminal(self) -> None:
        if self.terminal.tell():
            self.terminal.seek(0)
            self.terminal.truncate()


def last_on_terminal(inbox: Path) -> str:
    """What pytest or a plugin has written since the latest phase of a test began."""
    with log.expected(OSError):
        return (inbox / "terminal").read_text(errors="replace").strip()
    return ""


def last_step(inbox: Path) -> Step:
    with log.expected(OSError, ValueError):
        pid, *rest = (inbox / "step").read_text().strip().split(",")
        return Step(int(pid), *rest)
    return Step()


class LastWords(NamedTuple):
    """A worker leaves these as it ends after a kernel's fault, or at once if it has no standby."""

    cause: str
    sections: list[tuple[str, str]]  # The test's captured output.

    def leave(self, inbox: Path) -> None:
        paths.write_atomically(inbox / "last-words", json.dumps(self).encode())

    @classmethod
    def find(cls, inbox: Path) -> LastWords | None:
        with log.expected(OSError):
            cause, sections = json.loads((inbox / "last-words").read_bytes())
            return cls(cause, [(title, content) for title, content in sections])
        return None


class FatalSteps:
    """The collectors, fixtures and tests that have ended a worker, which no other tries again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, key: str, cause: str) -> None:
        paths.write_atomically(self._folder / key, json.dumps(cause).encode())

    def cause_of(self, key: str) -> str:
        """It is empty for one that is not among them."""
        if not access(f"{self._folder}/{key}", F_OK):
            return ""
        return str(json.loads((self._folder / key).read_bytes()))

"""Standby's settings, and the messages between a held process and its attendant.

The held process runs csrc/agent/hold.h. It sends a `Notice`, and then answers requests of three
words: one to read its memory, and one that says how it is to end.
"""

from __future__ import annotations

import json
import socket
import struct
from dataclasses import asdict, dataclass, field
from enum import IntEnum
from typing import NamedTuple

from ..errors import Unavailable
from ..failures.rank_file import RankFile
from ..system import paths

SETTINGS = "GDB_TORCH_STANDBY"  # This variable has the settings, as JSON.
PRELOAD = "GDB_TORCH_PRELOAD"  # This one has the orders for a program that is not Python.
HOLD_SECONDS = 600
AS_IT_WOULD = -1  # In place of an exit status.
END_SIGNAL = 61  # It makes a held process end at once, as it was told to.

_READ, _END_WITH = 1, 2
_PAGE = 4096


class Reason(IntEnum):
    SIGNAL = 1
    EXCEPTION = 2  # One that Python has printed, as it gives up.
    DEVICE_FAULT = 3
    HANG = 4
    TERMINATED = 5  # This and the next are no failures, but they belong in a rank's report.
    EXIT = 6


@dataclass(frozen=True)
class Settings:
    """How a job stands by. Each of its processes gets these from its parent."""

    python: str  # The interpreter that gdb-torch is installed in.
    started: float  # When the job began.
    command_line: str = ""
    report: str = ""  # The folder for the ranks' reports.
    hang_after: float = 0
    hold: float = HOLD_SECONDS  # The longest wait for an explanation, or at an idle prompt.
    keeps_log: bool = True
    debugger: str = ""
    commands: list[str] = field(default_factory=list)
    batch: bool = False
    interactive_rank: int | None = None

    # The rest describe the leader, which is the first process of a rank, or of a job without ranks.
    leader: int = 0  # Its id, or 0 before there is one.
    leader_started: float = 0
    rank: list[int] = field(default_factory=list)  # Its number and the job's size, if it has them.
    rank_folder: str = ""  # The folder of its report, which differs after a restart.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Settings:
        return cls(**json.loads(text))

    def rank_file(self) -> RankFile:
        rank, world_size = self.rank or (0, 1)
        return RankFile(self.rank_folder or self.report, rank, world_size, self.leader_started)

    def orders(self, is_leader: bool, catches_device_faults: bool) -> str:
        """What `stand_by` in csrc/agent/standby.cpp takes."""
        keeps_report = is_leader and bool(self.report)
        words = [int(self.hold) + 1, int(keeps_report), int(catches_device_faults)]
        attendant = [self.python, "-I", "-S", paths.LOADER, "launcher.attendant", self.to_json()]
        watch = [self.python, "-E", paths.LOADER, "worker.hang_watch", "parent", self.hang_after]
        if not (is_leader and self.hang_after):
            watch = []
        return "".join(f"{word}\x1f" for word in (*words, *attendant, "", *watch, ""))


class Notice(NamedTuple):
    reason: int
    signal: int
    address: int  # That of a faulting access.
    status: int  # The exit status.
    tid: int
    pthread: int
    log: int  # This and the rest are addresses, or 0.
    python_runtime: int
    python_version: int
    abort_message: int
    release: int  # The debugger writes 1 there when the held thread is to go on.


class HeldProcess:
    """The attendant's end of the socket. Each method raises Unavailable if the process has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pages: dict[int, bytes | None] = {}
        count = len(Notice._fields)
        self.notice = Notice(*struct.unpack(f"<{count}Q", self._exchange(b"", 8 * count)))

    def _exchange(self, request: bytes, size: int) -> bytes:
        try:
            self._connection.sendall(request)
            answer = self._connection.recv(size, socket.MSG_WAITALL) if size else b""
        except OSError:
            answer = b""
        if len(answer) < size:
            raise Unavailable("the process has ended")
        return answer

    def read(self, address: int, size: int) -> bytes:
        """This needs no debugger, and no right to trace the process."""
        first = address - address % _PAGE
        content = b"".join(map(self._page, range(first, address + size, _PAGE)))
        return content[address - first :][:size]

    def _page(self, address: int) -> bytes:
        if address not in self._pages and 0 <= address < 1 << 63:
            answer = self._exchange(struct.pack("<3Q", _READ, address, _PAGE), _PAGE + 1)
            self._pages[address] = answer[:_PAGE] if answer[_PAGE] else None
        page = self._pages.get(address)
        if page is None:
            raise Unavailable(f"cannot read the memory at {address:#x}")
        return page

    def end_with(self, status: int) -> None:
        """Say how the process is to end after a signal. This also renews its patience."""
        self._exchange(struct.pack("<3q", _END_WITH, status, 0), 0)
